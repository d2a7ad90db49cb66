#pragma once

#include <string>
#include <vector>

#include "implementation.hpp"
#include "report.hpp"

namespace halftile::bench {

struct Method {
  /// Forced beside the default.
  std::vector<std::string> kernels;
  /// If not empty, each configuration whose name matches is timed too.
  std::string sweep;
  Tuning tuning = Tuning::best;
  bool checks = true;
  /// Whether rows with 8-bit tokens are also timed with the kernel that quantises them.
  bool quantizes = false;
  measure::Effort effort = measure::kSustained;
  /// Bare issue rates on random data, as measured on an H100 80GB HBM3. The sparse one counts the zeros.
  double dense_tflops = 800;
  double sparse_tflops = 1400;
};

/// Checks halftile and its baseline, then times those that passed in one interleaved run, and adds them to the row.
/// Throws if one faults, as the GPU can then run nothing more.
void compare(const Workload& workload, const Method& method, Row& row);

}  // namespace halftile::bench
