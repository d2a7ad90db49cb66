#include "measure/reference.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <span>

#include <halftile/kernel/element.hpp>

#include "core/fail.hpp"
#include "core/types.hpp"
#include "measure/random.hpp"

namespace halftile::measure {
namespace {

using kernel::load_float;
using Indices = std::vector<std::int64_t>;

constexpr std::int64_t kInnerLines = 4;
constexpr std::int64_t kGridStep = 64;
constexpr std::int64_t kMaxGridLines = 256;
constexpr std::int64_t kPanelCols = 16;
constexpr std::int64_t kPanelDepth = 256;

/// Both ends of a side, and a random index from each stretch of `step`.
Indices spread_over(std::int64_t size, std::int64_t step) {
  Indices chosen{0};
  for (std::int64_t start = 0; start < size; start += step) {
    chosen.push_back(start + static_cast<std::int64_t>(random_word(size, start) % std::min(step, size - start)));
  }
  chosen.push_back(size - 1);
  chosen.erase(std::unique(chosen.begin(), chosen.end()), chosen.end());
  return chosen;
}

Indices all_of(std::int64_t size) { return spread_over(size, 1); }
Indices lines_of(std::int64_t size) { return spread_over(size, kernel::ceil_div(size, kInnerLines)); }
Indices grid_of(std::int64_t size) {
  return spread_over(size, kGridStep * kernel::ceil_div(size, kGridStep * kMaxGridLines));
}

/// The sums, over k, of a row's products with each column of a panel, of their magnitudes and of their squares.
struct PanelSums {
  std::array<double, kPanelCols> value{};
  std::array<double, kPanelCols> magnitude{};
  std::array<double, kPanelCols> squares{};
};

/// `rows` holds whole rows of a, one after another. Each element of b is converted once for all of them.
void multiply_panel(const std::vector<float>& rows, const ConstMatrixView& b, std::span<const std::int64_t> cols,
                    std::vector<PanelSums>& sums) {
  std::array<std::array<double, kPanelCols>, kPanelDepth> panel{};
  for (std::int64_t start = 0; start < b.rows; start += kPanelDepth) {
    const std::int64_t depth = std::min(kPanelDepth, b.rows - start);
    for (std::size_t j = 0; j < cols.size(); ++j) {
      for (std::int64_t k = 0; k < depth; ++k) panel[k][j] = load_float(b, start + k, cols[j]);
    }
    for (std::size_t i = 0; i < sums.size(); ++i) {
      PanelSums sum = sums[i];
      for (std::int64_t k = 0; k < depth; ++k) {
        const double left = rows[i * b.rows + start + k];
#pragma omp simd
        for (int j = 0; j < kPanelCols; ++j) {
          const double product = left * panel[k][j];
          sum.value[j] += product;
          sum.magnitude[j] += std::abs(product);
          sum.squares[j] += product * product;
        }
      }
      sums[i] = sum;
    }
  }
}

struct Dot {
  std::int64_t row;
  std::int64_t col;
  double value;
  double magnitude;
  double squares;
};

/// a·b where some rows cross any number of columns.
std::vector<Dot> multiply(const ConstMatrixView& a, const Indices& rows, const ConstMatrixView& b,
                          const Indices& cols) {
  std::vector<float> left(rows.size() * a.cols);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    for (std::int64_t k = 0; k < a.cols; ++k) left[i * a.cols + k] = load_float(a, rows[i], k);
  }
  std::vector<Dot> dots(rows.size() * cols.size());
#pragma omp parallel for
  for (std::size_t first = 0; first < cols.size(); first += kPanelCols) {
    const auto panel = std::span(cols).subspan(first, std::min<std::size_t>(kPanelCols, cols.size() - first));
    std::vector<PanelSums> sums(rows.size());
    multiply_panel(left, b, panel, sums);
    for (std::size_t i = 0; i < rows.size(); ++i) {
      for (std::size_t j = 0; j < panel.size(); ++j) {
        dots[i * cols.size() + first + j] = {rows[i], panel[j], sums[i].value[j], sums[i].magnitude[j],
                                             sums[i].squares[j]};
      }
    }
  }
  return dots;
}

std::vector<Dot> sample_product(const ConstMatrixView& a, const ConstMatrixView& b) {
  if (a.rows == 0 || b.cols == 0) return {};
  std::vector<Dot> dots = multiply(a, lines_of(a.rows), b, all_of(b.cols));
  for (const Dot& dot : multiply(b.transposed(), lines_of(b.cols), a.transposed(), all_of(a.rows))) {
    dots.push_back({dot.col, dot.row, dot.value, dot.magnitude, dot.squares});
  }
  const std::vector<Dot> grid = multiply(a, grid_of(a.rows), b, grid_of(b.cols));
  dots.insert(dots.end(), grid.begin(), grid.end());
  return dots;
}

/// In any order, no partial sum passes the larger of the positive and the negative terms' totals, and each of the k
/// additions loses at most 2^-23 of that (matrix units truncate). Past 256 terms the losses are taken to add up like a
/// random walk, with a margin of 16, as the worst case would hide a dropped step.
double summation_bound(const Dot& dot, std::int64_t k) {
  const auto terms = static_cast<double>(k);
  return std::min(terms, 16 * std::sqrt(terms)) * 0x1p-23 * (dot.magnitude + std::abs(dot.value)) / 2;
}

/// Errors of random sign pass 7 times the root of their squares' sum in fewer than 1 in 10^10 samples (Hoeffding).
double products_bound(const Dot& dot, double product_error) {
  return product_error * std::min(dot.magnitude, 7 * std::sqrt(dot.squares));
}

double activate(Activation activation, double x) {
  switch (activation) {
    case Activation::none:
      return x;
    case Activation::relu:
      return x < 0 ? 0 : x;
    case Activation::gelu:
      return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    case Activation::gelu_tanh:
      return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
    case Activation::silu:
      return x / (1 + std::exp(-x));
  }
  detail::fail(Error::Kind::value, "unknown activation ", static_cast<int>(activation));
}

/// The smooth activations have slopes below 1.13, and are computed to within 1e-6 * max(1, |x|).
double activated_bound(Activation activation, double x, double bound) {
  if (activation == Activation::none || activation == Activation::relu) return bound;
  return 1.13 * bound + 1e-6 * std::max(1.0, std::abs(x));
}

double load_broadcast(const ConstMatrixView& view, const Dot& at) {
  return load_float(view, view.rows == 1 ? 0 : at.row, view.cols == 1 ? 0 : at.col);
}

template <class Bits>
std::int64_t count_all_set(const ConstMatrixView& view, Bits mask) {
  std::int64_t count = 0;
#pragma omp parallel for reduction(+ : count)
  for (std::int64_t row = 0; row < view.rows; ++row) {
    const Bits* const line = kernel::address<Bits>(view, row, 0);
    for (std::int64_t col = 0; col < view.cols; ++col) count += (line[col * view.col_stride] & mask) == mask ? 1 : 0;
  }
  return count;
}

std::int64_t count_non_finite(ConstMatrixView view) {
  if (std::abs(view.col_stride) > std::abs(view.row_stride)) view = view.transposed();
  return detail::with_float_bits(view.dtype, "the reference", [&]<class Bits>(Bits) {
    return count_all_set(view, static_cast<Bits>(format_of(view.dtype).exponent_mask));
  });
}

void check_host_floats(const char* what, const ConstMatrixView& view) {
  if (view.device != Device{}) detail::fail(Error::Kind::value, what, " is on ", name(view.device), ", not the host");
  if (!detail::is_standard_float(view.dtype)) detail::fail_no_code_for(view.dtype, "the reference");
}

void check_shape(const char* what, const ConstMatrixView& view, std::int64_t rows, std::int64_t cols) {
  if (view.rows == rows && view.cols == cols) return;
  detail::fail(Error::Kind::value, what, " must be ", rows, "x", cols, ", but is ", view.rows, "x", view.cols);
}

}  // namespace

Reference::Reference(ConstMatrixView a, ConstMatrixView b, const Epilogue& epilogue, double product_error)
    : rows_(a.rows), cols_(b.cols) {
  check_host_floats("a", a);
  check_host_floats("b", b);
  check_shape("b", b, a.cols, b.cols);
  if (epilogue.addend) check_host_floats("addend", *epilogue.addend);
  if (epilogue.bias) check_host_floats("bias", *epilogue.bias);

  for (const Dot& dot : sample_product(a, b)) {
    const double product = epilogue.alpha * dot.value;
    const double addend =
        epilogue.addend && epilogue.beta != 0 ? epilogue.beta * load_broadcast(*epilogue.addend, dot) : 0;
    const double bias = epilogue.bias ? load_broadcast(*epilogue.bias, dot) : 0;
    const double sum = product + addend + bias;
    // Each term goes through at most three roundings: its scale and two additions.
    const double bound =
        std::abs(epilogue.alpha) * (summation_bound(dot, a.cols) + products_bound(dot, product_error)) +
        3 * unit_roundoff(DType::f32) * (std::abs(product) + std::abs(addend) + std::abs(bias));
    samples_.push_back(
        {dot.row, dot.col, activate(epilogue.activation, sum), activated_bound(epilogue.activation, sum, bound)});
  }
}

Verdict Reference::check(ConstMatrixView result) const {
  check_host_floats("the result", result);
  check_shape("the result", result, rows_, cols_);
  if (const std::int64_t count = count_non_finite(result); count != 0) {
    return {detail::concat(count, " of ", rows_ * cols_, " elements are unwritten, NaN or infinite"),
            std::numeric_limits<double>::quiet_NaN()};
  }
  const double underflow = format_of(result.dtype).underflow;
  Verdict verdict;
  double squared_error = 0;
  double squared_norm = 0;
  for (const auto& [row, col, want, bound] : samples_) {
    const double got = load_float(result, row, col);
    const double allowed = bound + unit_roundoff(result.dtype) * (std::abs(want) + bound) + underflow;
    const bool close = std::abs(got - want) <= allowed;
    if (!close && verdict.passed()) {
      verdict.failure =
          detail::concat("element (", row, ", ", col, ") is ", got, ", not within ", allowed, " of ", want);
    }
    squared_error += (got - want) * (got - want);
    squared_norm += want * want;
  }
  verdict.relative_error = squared_error == 0 ? 0 : std::sqrt(squared_error / squared_norm);
  return verdict;
}

}  // namespace halftile::measure
