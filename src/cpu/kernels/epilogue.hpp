// d = activation(alpha * sums + beta * addend + bias), in f32, rounded once. A patch of the addend is read before that
// patch of d is written, so they may be the same.
#pragma once

#include <halftile/kernel/activation.hpp>

#include "cpu/kernels/copy.hpp"

namespace halftile::detail::cpu {

template <class Arch>
struct VectorMath {
  using Floats = typename Arch::Floats;

  /// 2^n from the exponent's bits, times a Taylor series for the rest. 0 below -126.5.
  HALFTILE_INLINE static Floats exp2(Floats x) {
    constexpr float kRounder = 0x1.8p23F + 127;  // Adding this leaves n + 127 in the lowest bits.
    x = x < -127.0F ? Floats{} - 127.0F : x;
    x = x > 127.0F ? Floats{} + 127.0F : x;
    const Floats rounded = x + kRounder;
    const Floats rest = x - (rounded - kRounder);
    Floats series = rest * 1.54035304e-4F + 1.33335581e-3F;
    series = series * rest + 9.61812911e-3F;
    series = series * rest + 5.55041087e-2F;
    series = series * rest + 0.240226507F;
    series = series * rest + 0.693147181F;
    series = series * rest + 1.0F;
    return series * bit_cast<Floats>(bit_cast<typename Arch::Words>(rounded) << 23);
  }

  HALFTILE_INLINE static Floats reciprocal(Floats x) { return 1.0F / x; }
};

/// A small part of a view, as rows of f32.
template <class Arch>
class Patch {
 public:
  static constexpr int kRows = 16;
  static constexpr int kCols = 128;

  /// Reads f32 rows of whole vectors where they lie, and copies anything else. Null data gives an absent patch.
  explicit Patch(ConstMatrixView view) : data_(static_cast<const float*>(view.data)), stride_(view.row_stride) {
    if (data_ == nullptr || (view.dtype == DType::f32 && view.col_stride == 1 && view.cols % Arch::kLanes == 0)) return;
    if (view.row_stride == 0) view.rows = 1;
    data_ = copy_;
    stride_ = view.rows == 1 ? 0 : kCols;
    copy<Arch>(view, {copy_, static_cast<int>(view.rows), static_cast<int>(view.cols), kCols});
  }

  [[nodiscard]] const float* row(int index) const { return data_ == nullptr ? nullptr : data_ + index * stride_; }

 private:
  alignas(kCacheLineBytes) float copy_[kRows * kCols];
  const float* data_;
  std::int64_t stride_;
};

template <class Arch, class T>
HALFTILE_INLINE void write_vector(const MatrixView& d, int row, int col, typename Arch::Floats values) {
  if (d.col_stride == 1 && col + Arch::kLanes <= d.cols)
    return store_floats<Arch>(kernel::address<T>(d, row, col), values);
  T rounded[Arch::kLanes];
  store_floats<Arch>(rounded, values);
  for (int i = 0; i < smaller(Arch::kLanes, d.cols - col); ++i) *kernel::address<T>(d, row, col + i) = rounded[i];
}

template <class Arch, class T>
void finish_patch(const Problem& problem, const MatrixView d, const Patch<Arch>& sums, const Patch<Arch>& addend,
                  const Patch<Arch>& bias) {
  using Floats = typename Arch::Floats;
  const Floats alpha = Arch::broadcast(&problem.alpha);
  const Floats beta = Arch::broadcast(&problem.beta);
  const Activation activation = problem.activation;
  for (int row = 0; row < d.rows; ++row) {
    const float* const row_sums = sums.row(row);
    const float* const row_addend = addend.row(row);
    const float* const row_bias = bias.row(row);
    for (int col = 0; col < d.cols; col += Arch::kLanes) {
      Floats value[1] = {alpha * load<Floats>(row_sums + col)};
      if (row_addend != nullptr) value[0] = Arch::multiply_add(beta, load<Floats>(row_addend + col), value[0]);
      if (row_bias != nullptr) value[0] += load<Floats>(row_bias + col);
      kernel::activate<VectorMath<Arch>>(activation, value);
      write_vector<Arch, T>(d, row, col, value[0]);
    }
  }
}

template <class Arch>
void finish(const Problem& part, const ConstMatrixView& sums) {
  // Vectors run along the side on which D is contiguous.
  const bool down_columns = part.d.cols == 1 || part.d.row_stride == 1;
  const auto oriented = [&](const auto& view) { return down_columns ? transpose(view) : view; };
  const MatrixView d = oriented(part.d);
  for (int row = 0; row < d.rows; row += Patch<Arch>::kRows) {
    for (int col = 0; col < d.cols; col += Patch<Arch>::kCols) {
      const auto patch = [&](const auto& view) {
        return slice(oriented(view), row, col, Patch<Arch>::kRows, Patch<Arch>::kCols);
      };
      with_type<Arch>(d.dtype, [&]<class T>(T) {
        finish_patch<Arch, T>(part, patch(part.d), Patch<Arch>(patch(sums)), Patch<Arch>(patch(part.addend)),
                              Patch<Arch>(patch(part.bias)));
      });
    }
  }
}

}  // namespace halftile::detail::cpu
