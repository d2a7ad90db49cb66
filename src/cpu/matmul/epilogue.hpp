// Moves the data of the epilogue, whose formula is in kernel/epilogue_formula.hpp. A part of the addend is read before
// that part of d is written, so they may be the same.
#pragma once

#include <halftile/kernel/epilogue_formula.hpp>

#include "cpu/matmul/copy.hpp"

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

  HALFTILE_INLINE static Floats multiply_add(Floats a, Floats b, Floats c) { return Arch::multiply_add(a, b, c); }

  HALFTILE_INLINE static Floats reciprocal(Floats x) { return 1.0F / x; }

  HALFTILE_INLINE static Floats magnitude_up_to(Floats x, float limit) {
    const Floats magnitude = x < 0.0F ? -x : x;
    return magnitude < limit ? magnitude : Floats{} + limit;
  }

  HALFTILE_INLINE static Floats positive_part(Floats x) { return kernel::relu(x); }
};

/// A small part of a view, as rows of f32.
template <class Arch>
class FloatTile {
 public:
  static constexpr int kRows = 16;
  static constexpr int kCols = 128;

  /// Reads f32 rows of whole vectors where they lie, and copies anything else. Null data gives null rows.
  explicit FloatTile(ConstMatrixView view) : data_(static_cast<const float*>(view.data)), stride_(view.row_stride) {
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

/// One row of each term, and what to do with them.
template <class Arch>
struct EpilogueRow {
  using Floats = typename Arch::Floats;

  template <int kVectors, class T>
  HALFTILE_INLINE void write(int col, T* to) const {
    Floats values[kVectors];
    const auto each = [&](const auto& body) __attribute__((always_inline)) {
      HALFTILE_UNROLL_FULLY
      for (int v = 0; v < kVectors; ++v) body(values[v], col + v * Arch::kLanes);
    };
    const auto term = [&](const float* row) HALFTILE_INLINE_LAMBDA {
      return [row, col](const auto& add) HALFTILE_INLINE_LAMBDA {
        if (row == nullptr) return;
        HALFTILE_UNROLL_FULLY
        for (int v = 0; v < kVectors; ++v) add(v, load<Floats>(row + col + v * Arch::kLanes));
      };
    };
    each([&](Floats& value, int at) { value = formula.scale(load<Floats>(acc + at)); });
    formula.finish(values, term(addend), term(bias));
    each([&](Floats& value, int at) { store_floats<Arch>(to + at, value); });
  }

  const float* acc;
  const float* addend;
  const float* bias;
  kernel::detail::EpilogueFormula<Activation, Floats, VectorMath<Arch>> formula;
};

/// Stores that miss the caches wait for one another, and D's rows are too short for the hardware to fetch ahead.
template <class T>
HALFTILE_INLINE void prefetch_row(const MatrixView& d, int row) {
  const auto first = reinterpret_cast<std::uintptr_t>(kernel::address<T>(d, row, 0));
  for (std::uintptr_t line = first & -kCacheLineBytes; line < first + d.cols * sizeof(T); line += kCacheLineBytes)
    prefetch_far(line);
}

/// So many `rows_below` this tile are still to come.
template <class Arch, class T>
void finish_tile(const EpilogueTerms& terms, const MatrixView d, std::int64_t rows_below, const FloatTile<Arch>& acc,
                 const FloatTile<Arch>& addend, const FloatTile<Arch>& bias) {
  const int cols = static_cast<int>(d.cols);
  const bool direct = d.col_stride == 1 && cols % Arch::kLanes == 0;
  for (int row = 0; row < d.rows; ++row) {
    const EpilogueRow<Arch> epilogue{acc.row(row),
                                     addend.row(row),
                                     bias.row(row),
                                     {Arch::broadcast(&terms.alpha), Arch::broadcast(&terms.beta), terms.activation}};
    if (direct && row < rows_below) prefetch_row<T>(d, row + FloatTile<Arch>::kRows);
    T rounded[FloatTile<Arch>::kCols];
    T* const to = direct ? kernel::address<T>(d, row, 0) : rounded;
    int col = 0;
    for (; col + 4 * Arch::kLanes <= cols; col += 4 * Arch::kLanes) epilogue.template write<4>(col, to);
    for (; col < cols; col += Arch::kLanes) epilogue.template write<1>(col, to);
    if (direct) continue;
    for (col = 0; col < cols; ++col) *kernel::address<T>(d, row, col) = rounded[col];
  }
}

template <class Arch>
void finish(const Problem& part, const ConstMatrixView& acc) {
  // Vectors run along the side on which D is contiguous.
  const bool down_columns = part.d.cols == 1 || part.d.row_stride == 1;
  const auto oriented = [&](const auto& view) { return down_columns ? transpose(view) : view; };
  const MatrixView d = oriented(part.d);
  for (int row = 0; row < d.rows; row += FloatTile<Arch>::kRows) {
    for (int col = 0, cols = 0; col < d.cols; col += cols) {
      // The last columns get a tile of their own, as only whole vectors are read and written in place.
      cols = smaller(FloatTile<Arch>::kCols, d.cols - col);
      if (cols > Arch::kLanes) cols -= cols % Arch::kLanes;
      const auto tile_of = [&](const auto& view) {
        return slice(oriented(view), row, col, FloatTile<Arch>::kRows, cols);
      };
      with_type<Arch>(d.dtype, [&]<class T>(T) {
        finish_tile<Arch, T>(part.epilogue, tile_of(part.d), d.rows - row - FloatTile<Arch>::kRows,
                             FloatTile<Arch>(tile_of(acc)), FloatTile<Arch>(tile_of(part.epilogue.addend)),
                             FloatTile<Arch>(tile_of(part.epilogue.bias)));
      });
    }
  }
}

}  // namespace halftile::detail::cpu
