// Dense products with many columns: a column of A's values, broadcast, times two vectors of a row of B.
// A strip of A is copied into rows of words; B lies in panels two vectors wide. Each sum runs along K in order.
#pragma once

#include "cpu/kernels/copy.hpp"

namespace halftile::detail::cpu {

template <class Arch>
class DenseOuter {
  using Floats = typename Arch::Floats;
  static constexpr int kRows = Arch::kOuterRows;
  static constexpr int kPanelCols = 2 * Arch::kLanes;
  static constexpr int kMinWords = 256;  // Along K, in the widest block
  static constexpr int kMaxWords = 512;
  static constexpr int kAStride = kMaxWords + kCacheLineWords;
  static constexpr int kWordsPerStep = 16;  // Between prefetches

 public:
  static constexpr Method for_rows() { return method(24, kMaxWords); }
  /// A column-major A needs taller strips, to be read in runs of several cache lines.
  static constexpr Method for_columns() { return method(96, 128); }

 private:
  static constexpr Method method(int strip_rows, int max_words) {
    return {.name = "dense outer",
            .strip_rows = strip_rows,
            .row_unit = 24,
            .col_unit = kPanelCols,
            .max_rows = 1056,
            .max_cols = Arch::kBlockWords / kMinWords,
            .max_depth = max_words * Arch::kValuesPerWord,
            .max_b_values = Arch::kBlockWords * Arch::kValuesPerWord,
            .scratch_words = strip_rows * kAStride,
            .sums_are_column_major = false,
            .pack = pack,
            .multiply = multiply};
  }

  static int words_in(std::int64_t depth) { return static_cast<int>(ceil_div(depth, Arch::kValuesPerWord)); }
  static std::int64_t panel_stride(int words) { return std::int64_t{words} * kPanelCols + kCacheLineWords; }

  static void pack(const ConstMatrixView& b, float* packed) {
    const int words = words_in(b.rows);
    copy<Arch, kDepthAlongColumns<Arch>>(
        b, {packed, words, static_cast<int>(b.cols), kPanelCols, __builtin_ctz(kPanelCols), panel_stride(words)});
  }

  static void multiply(const Strip& strip) {
    const int words = words_in(strip.a.cols);
    const int rows = round_up(static_cast<int>(strip.a.rows), kRows);
    // Rows of A are copied just before their use, into the level 1 cache. Columns are too short for that.
    const int copy_rows = strip.a.col_stride == 1 ? kRows : rows;
    Prefetcher next(strip.next, rows / kRows * ceil_div(strip.cols, kPanelCols) * ceil_div(words, kWordsPerStep));
    for (std::int64_t row = 0; row < rows; row += kRows) {
      if (row % copy_rows == 0) {
        copy<Arch, kDepthAlongRows<Arch>>(slice(strip.a, row, 0, copy_rows, strip.a.cols),
                                          {strip.scratch, copy_rows, words, kAStride});
      }
      const float* const a = strip.scratch + row % copy_rows * kAStride;
      const float* b = strip.b;
      for (int col = 0; col < strip.cols; col += kPanelCols, b += panel_stride(words)) {
        float* const sums = strip.sums + row * strip.sums_stride + col;
        if (strip.cols - col > Arch::kLanes) {
          multiply_tile<2>(strip, a, b, words, sums, next);
        } else {
          multiply_tile<1>(strip, a, b, words, sums, next);
        }
      }
    }
  }

  template <int kVectors>
  HALFTILE_INLINE static void multiply_tile(const Strip& strip, const float* a, const float* b, int words, float* to,
                                            Prefetcher& next) {
    Sums<Arch, kRows, kVectors> sums;
    sums.prefetch(to, strip.sums_stride);
    for (; words >= kWordsPerStep; words -= kWordsPerStep) {
      next.step();
#pragma GCC unroll 4
      for (int i = 0; i < kWordsPerStep; ++i, ++a, b += kPanelCols) add_outer_product(sums, a, b);
    }
    for (; words > 0; --words, ++a, b += kPanelCols) add_outer_product(sums, a, b);
    sums.add_to(to, strip.sums_stride, strip.first);
  }

  template <int kVectors>
  HALFTILE_INLINE static void add_outer_product(Sums<Arch, kRows, kVectors>& sums, const float* a, const float* b) {
    Floats b_row[kVectors];
    HALFTILE_UNROLL_FULLY
    for (int v = 0; v < kVectors; ++v) b_row[v] = load<Floats>(b + v * Arch::kLanes);
    HALFTILE_UNROLL_FULLY
    for (int row = 0; row < kRows; ++row) {
      const Floats value = Arch::broadcast(a + row * kAStride);
      HALFTILE_UNROLL_FULLY
      for (int v = 0; v < kVectors; ++v) sums.at[row][v] = Arch::multiply_add(value, b_row[v], sums.at[row][v]);
    }
  }
};

}  // namespace halftile::detail::cpu
