#include "example.hpp"

#include <charconv>
#include <chrono>
#include <cstring>
#include <iomanip>
#include <iostream>
#include <random>
#include <stdexcept>

#include <halftile/kernel/element.hpp>

namespace example {
namespace {

using namespace halftile;

bool parse_size(const char* text, std::int64_t& size) {
  const char* end = text + std::strlen(text);
  const auto parsed = std::from_chars(text, end, size);
  return parsed.ec == std::errc{} && parsed.ptr == end && size >= 1 && size <= 65'536;
}

}  // namespace

Matrix::Matrix(DType dtype, std::int64_t rows, std::int64_t cols, Device device)
    : memory_(rows * kernel::round_up(cols, 8) * size_of(dtype), device),
      view_{memory_.data(), dtype, rows, cols, kernel::round_up(cols, 8), 1, device} {
  static std::minstd_rand random;
  std::vector<std::byte> bytes(memory_.size());
  const MatrixView host{bytes.data(), dtype, rows, cols, view_.row_stride};
  for (std::int64_t i = 0; i < rows * cols; ++i) {
    kernel::store_float(host, i / cols, i % cols, static_cast<float>(random() % 9) - 4);
  }
  memory_.copy_from(bytes);
}

std::vector<float> Matrix::download() const {
  std::vector<std::byte> bytes(memory_.size());
  memory_.copy_to(bytes);
  const ConstMatrixView host{bytes.data(), view_.dtype, view_.rows, view_.cols, view_.row_stride};
  std::vector<float> values(host.rows * host.cols);
  for (std::int64_t i = 0; i < std::ssize(values); ++i)
    values[i] = kernel::load_float(host, i / host.cols, i % host.cols);
  return values;
}

void check(const Matrix& a, const Matrix& b, const Matrix& d, const std::function<float(float, std::int64_t)>& finish) {
  const std::vector<float> left = a.download();
  const std::vector<float> right = b.download();
  const std::vector<float> got = d.download();
  const std::int64_t depth = b.view().rows;
  const std::int64_t cols = b.view().cols;
  const std::int64_t step = (std::ssize(got) * depth >> 27) | 1;
  for (std::int64_t i = std::ssize(got) - 1; i >= 0; i -= step) {
    float sum = 0;
    for (std::int64_t k = 0; k < depth; ++k) sum += left[i / cols * depth + k] * right[k * cols + i % cols];
    const float want = finish ? finish(sum, i) : sum;
    if (got[i] == want) continue;
    throw std::runtime_error("row " + std::to_string(i / cols) + ", column " + std::to_string(i % cols) + " is " +
                             std::to_string(got[i]) + ", not " + std::to_string(want));
  }
}

void report_speed(const std::string& label, const Options& options, double bytes, const std::function<void()>& launch) {
  const bool emulated = options.device.kind == Device::Kind::emulator;
  const int calls = emulated ? 1 : 100;
  synchronize(options.device);
  const auto start = std::chrono::steady_clock::now();
  for (int call = 0; call < calls; ++call) launch();
  synchronize(options.device);
  const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;
  const auto flops = static_cast<double>(2 * options.m * options.n * options.k);
  std::cout << label << ": " << std::setprecision(3) << seconds * 1e3 << " ms, " << bytes / seconds / 1e9 << " GB/s, "
            << flops / seconds / 1e12 << " TFLOP/s" << (emulated ? " (the emulator's speed, not a GPU's)\n" : "\n");
}

int run_with_arguments(int argc, char** argv, std::int64_t default_size, void (*run)(const Options&)) {
  Options options{{}, default_size, default_size, default_size};
  const bool has_sizes =
      argc == 5 && parse_size(argv[2], options.m) && parse_size(argv[3], options.n) && parse_size(argv[4], options.k);
  if ((argc > 2 && !has_sizes) || (argc > 1 && argv[1][0] == '-')) {
    std::cerr << "usage: " << argv[0] << " [DEVICE [M N K]]\n"
              << "The default device is emulator:cdna3. Sizes go from 1 to 65536; the default is " << default_size
              << ".\n";
    return 2;
  }
  try {
    options.device = find_device(argc > 1 ? argv[1] : "emulator:cdna3");
    std::cout << options.m << 'x' << options.n << 'x' << options.k << " on " << describe(options.device) << '\n';
    run(options);
    std::cout << "passed\n";
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "failed: " << error.what() << '\n';
    return 1;
  }
}

}  // namespace example
