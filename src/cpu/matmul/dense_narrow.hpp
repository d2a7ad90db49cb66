// Dense products with a few columns, where the time goes into reading A. Both kernels read it once, where it lies.
// B is packed as one row of words for each of its columns.
#pragma once

#include "cpu/matmul/copy.hpp"

namespace halftile::detail::cpu {

inline constexpr int kNarrowCols = 24;

template <class Arch>
struct NarrowB {
  static int stride(std::int64_t depth) {
    return static_cast<int>(round_up(depth, kDepthUnit) / Arch::kValuesPerWord) + kCacheLineWords;
  }

  static void pack(const ConstMatrixView& b, float* packed) {
    const int words = static_cast<int>(ceil_div(b.rows, Arch::kValuesPerWord));
    copy<Arch, kDepthAlongRows<Arch>>(transpose(b), {packed, static_cast<int>(b.cols), words, stride(b.rows)});
  }
};

/// For a row-major A. Lanes run along K, and are added up at the end of each block.
///
/// The rows of a tile lie far apart, and the next tile takes the rows just below them. Each then continues a long
/// stream through memory, which the hardware fetches up to half as fast again as it does adjacent rows side by side.
template <class Arch>
class DenseDot {
  using Floats = typename Arch::Floats;
  static constexpr int kRows = Arch::kDotRows;
  static constexpr int kTileCols = 4;
  static constexpr int kStripRows = 192;
  static constexpr int kAheadBytes = 1024;

 public:
  static constexpr Method method() {
    return {.name = "dense dot",
            .strip_rows = kStripRows,
            .row_unit = 16,
            .col_unit = kNarrowCols,
            .max_rows = 6 * kStripRows,
            .max_cols = kNarrowCols,
            .max_depth = 16384,
            .max_b_values = Arch::kBlockWords * Arch::kValuesPerWord,
            .b_value_bytes = 4 / Arch::kValuesPerWord,
            .scratch_words = 0,
            .sums_are_column_major = true,
            .pack = NarrowB<Arch>::pack,
            .multiply = multiply};
  }

 private:
  static void multiply(const Strip& strip) {
    with_type<Arch>(strip.a.dtype, [&]<class T>(T) {
      const int gap = static_cast<int>(ceil_div(strip.a.rows, kRows));
      for (int row = 0; row < gap; ++row) {
        in_pieces<kTileCols>(0, strip.cols, [&]<int kCols>(int col) { multiply_tile<T, kCols>(strip, row, gap, col); });
      }
    });
  }

  template <class T, int kCols>
  [[gnu::noinline]] static void multiply_tile(const Strip& strip, int first_row, int gap, int first_col) {
    constexpr int kVectorBytes = Arch::kLanes * Arch::kValuesPerWord * sizeof(T);
    const Reader<Arch, T, kDepthAlongRows<Arch>> a(strip.a);
    const std::int64_t b_stride = NarrowB<Arch>::stride(strip.a.cols);
    const float* const b = strip.b + first_col * b_stride;
    int rows[kRows];  // The last row stands in for those past it.
    HALFTILE_UNROLL_FULLY
    for (int i = 0; i < kRows; ++i) rows[i] = smaller(first_row + i * gap, strip.a.rows - 1);

    Sums<Arch, kRows, kCols> sums;
    const auto add = [&](int word, const auto& read) __attribute__((always_inline)) {
      Floats a_rows[kRows];
      HALFTILE_UNROLL_FULLY
      for (int i = 0; i < kRows; ++i) a_rows[i] = read(rows[i]);
      HALFTILE_UNROLL_FULLY
      for (int col = 0; col < kCols; ++col) {
        const auto b_col = load<Floats>(b + col * b_stride + word);
        HALFTILE_UNROLL_FULLY
        for (int i = 0; i < kRows; ++i) sums.at[i][col] = Arch::multiply_add(a_rows[i], b_col, sums.at[i][col]);
      }
    };
    // Several tiles that pass over the same rows share the fetching of the next ones.
    const int passes = ceil_div(strip.cols, kTileCols);
    const std::int64_t share = strip.a.row_stride + first_col / kTileCols * strip.a.cols / passes;
    std::int64_t ahead = passes == 1 ? kAheadBytes : share * sizeof(T);
    const int advance = ceil_div(kVectorBytes, passes);
    const bool prefetch = strip.prefetch;
    int word = 0;
    for (; word + Arch::kLanes <= a.whole_cols(); word += Arch::kLanes, ahead += advance) {
      add(word, [&](int row) {
        if (prefetch) a.prefetch_past(row, ahead);
        return a.whole(row, word);
      });
    }
    for (; word * Arch::kValuesPerWord < strip.a.cols; word += Arch::kLanes) {
      add(word, [&](int row) { return a.partial(row, word); });
    }
    sums.each([&](Floats lanes, int i, int col) {
      float& sum = strip.sums[(first_col + col) * strip.sums_stride + first_row + i * gap];
      sum = (strip.first ? 0 : sum) + Arch::add_lanes(lanes);
    });
  }
};

/// For a column-major A. Lanes run down its columns, several of which are added to the sums at a time.
template <class Arch>
class DenseAxpy {
  using Floats = typename Arch::Floats;
  static constexpr int kStripRows = 2048;
  static constexpr int kWords = Arch::kLanes < 8 ? Arch::kLanes : 8;

 public:
  static constexpr Method method() {
    return {.name = "dense axpy",
            .strip_rows = kStripRows,
            .row_unit = 32,
            .col_unit = kNarrowCols,
            .max_rows = kStripRows,
            .max_cols = kNarrowCols,
            .max_depth = 1024,
            .max_b_values = 1024 * kNarrowCols,
            .b_value_bytes = 4 / Arch::kValuesPerWord,
            .scratch_words = 0,
            .sums_are_column_major = true,
            .pack = NarrowB<Arch>::pack,
            .multiply = multiply};
  }

 private:
  static void multiply(const Strip& strip) {
    with_type<Arch>(strip.a.dtype, [&]<class T>(T) {
      const Reader<Arch, T, kDepthAlongColumns<Arch>> a(transpose(strip.a));
      for (int word = 0; word * Arch::kValuesPerWord < strip.a.cols; word += kWords) {
        const int whole_rows = word + kWords <= a.whole_rows() ? a.whole_cols() : 0;
        int row = 0;
        for (; row + Arch::kLanes <= whole_rows; row += Arch::kLanes) {
          add_columns(strip, row, word, [&](int i) { return a.whole(word + i, row); });
        }
        for (; row < strip.a.rows; row += Arch::kLanes)
          add_columns(strip, row, word, [&](int i) { return a.any(word + i, row); });
      }
    });
  }

  template <class Read>
  HALFTILE_INLINE static void add_columns(const Strip strip, int row, int word, const Read& read) {
    Floats columns[kWords];
    HALFTILE_UNROLL_FULLY
    for (int i = 0; i < kWords; ++i) columns[i] = read(i);
    for (std::int64_t col = 0; col < strip.cols; ++col) {
      const float* const b = strip.b + col * NarrowB<Arch>::stride(strip.a.cols) + word;
      float* const to = strip.sums + col * strip.sums_stride + row;
      Floats sum = strip.first && word == 0 ? Floats{} : load<Floats>(to);
      HALFTILE_UNROLL_FULLY
      for (int i = 0; i < kWords; ++i) sum = Arch::multiply_add(columns[i], Arch::broadcast(b + i), sum);
      store(to, sum);
    }
  }
};

}  // namespace halftile::detail::cpu
