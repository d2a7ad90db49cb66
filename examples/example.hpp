// What the examples share: their arguments, test matrices, a check and a timer.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include <halftile/buffer.hpp>
#include <halftile/kernel/targets.hpp>
#include <halftile/matrix.hpp>

namespace example {

/// A is m x k and B is k x n.
struct Options {
  halftile::Device device;
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
};

/// Each example defines this, and is built once for each target. It throws if its result is wrong.
template <halftile::kernel::Target>
void run(const Options& options);

/// A row-major f16 or f32 matrix on a device, with each row aligned to 16 bytes. It starts as small random integers,
/// whose products and sums are exact.
class Matrix {
 public:
  Matrix(halftile::DType dtype, std::int64_t rows, std::int64_t cols, halftile::Device device);

  [[nodiscard]] const halftile::MatrixView& view() const { return view_; }
  /// Its elements as they are now, row after row.
  [[nodiscard]] std::vector<float> download() const;

 private:
  halftile::Buffer memory_;
  halftile::MatrixView view_;
};

/// Throws unless each element of d is exactly `finish(element of a·b, its index)`. A large product is sampled.
void check(const Matrix& a, const Matrix& b, const Matrix& d,
           const std::function<float(float sum, std::int64_t index)>& finish = {});

/// Times a product that moves this many bytes, and prints its speed.
void report_speed(const std::string& label, const Options& options, double bytes, const std::function<void()>& launch);

/// Reads `[DEVICE [M N K]]` and calls `run`. Returns the exit status.
int run_with_arguments(int argc, char** argv, std::int64_t default_size, void (*run)(const Options&));

}  // namespace example
