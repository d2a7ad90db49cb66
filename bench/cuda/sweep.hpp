#pragma once

#include <ostream>
#include <string>

#include "workload.hpp"

namespace halftile::bench {

/// Tests the cost models: times the configurations that they rate best, and compares their choice with the fastest.
/// Results are not checked here; the tests run every configuration.
class Sweep {
 public:
  /// Times up to `width` configurations of each of the device's kernels that `kernel` names (all if empty), and writes
  /// a line of CSV for each to `log`.
  Sweep(DType dtype, int width, std::string kernel, std::ostream& log);

  /// Prints a line, and returns the default's time over the best one's.
  double run(const Family& family, Shape shape);

 private:
  DType dtype_;
  int width_;
  std::string kernel_;
  std::ostream& log_;
  // Repeats of one random matrix, which operands of any shape are cut from. Any run of packed blocks is a valid
  // packing.
  Buffer dense_;
  Buffer packed_;
};

}  // namespace halftile::bench
