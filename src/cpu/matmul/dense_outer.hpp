// Dense products with many columns: a column of A's values, broadcast, times a few vectors of a row of B.
// A is read where it lies if its rows already are words and serve few tiles, and else from a copy. B lies in panels as
// wide as a tile, of which the last may be narrower.
#pragma once

#include "cpu/matmul/copy.hpp"

namespace halftile::detail::cpu {

template <class Arch>
class DenseOuter {
  using Floats = typename Arch::Floats;
  // Rows that lie a multiple of 4 KB apart share a set of the level 1 cache, which holds only eight.
  static constexpr int kRows = Arch::kOuterRows;
  static constexpr int kPanelCols = Arch::kOuterVectors * Arch::kLanes;
  static constexpr int kMinWords = 512;  // Along K, in the widest block
  static constexpr int kMaxWords = 1024;
  static constexpr int kMaxCols = Arch::kOuterBlockWords / kMinWords;
  static constexpr int kBlockAndSumsWords = 656 * 1024;
  static constexpr int kRowUnit = 48;
  static constexpr int kWordsPerStep = kCacheLineWords;  // Between prefetches
  /// A column-major A needs tall strips, to be read in runs of several cache lines. A step then prefetches one run.
  static constexpr int kTallRows = kRows * kWordsPerStep * Arch::kValuesPerWord;

  /// Rows of A, as words.
  struct Rows {
    const std::byte* data;
    std::int64_t stride_bytes;
  };

  /// What a tile prefetches: `kRows` cache lines in each step.
  struct Ahead {
    HALFTILE_INLINE void fetch(std::int64_t step) const {
      HALFTILE_UNROLL_FULLY
      for (int line = 0; line < kRows; ++line) prefetch_far(address + step * step_bytes + line * line_stride_bytes);
    }

    std::uintptr_t address;
    std::int64_t line_stride_bytes;
    std::int64_t step_bytes;
  };

 public:
  static constexpr Method for_rows() { return method(kRowUnit, kRows, kMaxWords); }
  static constexpr Method for_columns() { return method(kTallRows, kTallRows, 256 / Arch::kValuesPerWord); }

 private:
  static constexpr Method method(int strip_rows, int copied_rows, int max_words) {
    return {.name = "dense outer",
            .strip_rows = strip_rows,
            .row_unit = kRowUnit,
            .col_unit = kPanelCols,
            .max_rows = (kBlockAndSumsWords - Arch::kOuterBlockWords) / kMaxCols / kRowUnit * kRowUnit,
            .max_cols = kMaxCols,
            .max_depth = max_words * Arch::kValuesPerWord,
            .max_b_values = Arch::kOuterBlockWords * Arch::kValuesPerWord,
            .b_value_bytes = 4 / Arch::kValuesPerWord,
            .scratch_words = round_up(copied_rows, kCacheLineWords) * copy_stride(max_words),
            .sums_are_column_major = false,
            .pack = pack,
            .multiply = multiply};
  }

  static int words_in(std::int64_t depth) { return static_cast<int>(ceil_div(depth, Arch::kValuesPerWord)); }
  static constexpr int copy_stride(int words) { return round_up(words, kCacheLineWords) | kCacheLineWords; }
  static std::int64_t panel_stride(int words) { return std::int64_t{words} * kPanelCols + kCacheLineWords; }

  static void pack(const ConstMatrixView& b, float* packed) {
    const int words = words_in(b.rows);
    const int panels = static_cast<int>(b.cols) / kPanelCols;
    const int cols = panels * kPanelCols;
    const int rest = static_cast<int>(b.cols) - cols;
    if (cols > 0) {
      copy<Arch, kDepthAlongColumns<Arch>>(
          slice(b, 0, 0, b.rows, cols),
          {packed, words, cols, kPanelCols, __builtin_ctz(kPanelCols), panel_stride(words)});
    }
    if (rest > 0) {
      copy<Arch, kDepthAlongColumns<Arch>>(
          slice(b, 0, cols, b.rows, rest),
          {packed + panels * panel_stride(words), words, rest, round_up(rest, Arch::kLanes)});
    }
  }

  static void multiply(const Strip& strip) {
    const int words = words_in(strip.a.cols);
    const std::int64_t steps =
        ceil_div(strip.a.rows, kRows) * ceil_div(strip.cols, kPanelCols) * (words / kWordsPerStep);
    Prefetcher epilogue[]{{strip.addend, steps}, {strip.result, steps}};
    for (int row = 0; row < strip.a.rows; row += kRows) {
      const Rows a = rows_at(strip, row);
      const Ahead ahead = ahead_of(strip.a, row);
      in_pieces<Arch::kOuterVectors>(0, ceil_div(strip.cols, Arch::kLanes), [&]<int kVectors>(int vector) {
        const float* const b = strip.b + vector / Arch::kOuterVectors * panel_stride(words);
        multiply_tile<kVectors>(strip, a, b, strip.sums + row * strip.sums_stride + vector * Arch::kLanes,
                                vector == 0 ? &ahead : nullptr, epilogue);
      });
    }
  }

  static int element_bytes(const ConstMatrixView& a) { return a.dtype == DType::f32 ? 4 : 2; }

  static Rows rows_at(const Strip& strip, int row) {
    const ConstMatrixView& a = strip.a;
    const bool are_words = a.col_stride == 1 && element_bytes(a) * Arch::kValuesPerWord == sizeof(float) &&
                           a.cols % Arch::kValuesPerWord == 0;
    constexpr int kTilesThatRepayACopy = 16;
    if (are_words && strip.cols < kTilesThatRepayACopy * kPanelCols && row + kRows <= a.rows) {
      const std::int64_t stride_bytes = a.row_stride * element_bytes(a);
      return {static_cast<const std::byte*>(a.data) + row * stride_bytes, stride_bytes};
    }
    // Rows are copied just before their use, into the level 1 cache. Columns are too short for that.
    const int rows = is_column_major(a) ? round_up(static_cast<int>(a.rows), kRows) : kRows;
    const int words = words_in(a.cols);
    const std::int64_t stride = copy_stride(words);
    if (row % rows == 0)
      copy<Arch, kDepthAlongRows<Arch>>(slice(a, row, 0, rows, a.cols), {strip.scratch, rows, words, stride});
    return {reinterpret_cast<const std::byte*>(strip.scratch + row % rows * stride), stride * 4};
  }

  /// The rows of the next tile, or this tile's share of the columns of the next strip.
  static Ahead ahead_of(const ConstMatrixView& a, int row) {
    const auto start = reinterpret_cast<std::uintptr_t>(a.data);
    const std::int64_t bytes = element_bytes(a);
    if (is_column_major(a)) {
      const std::int64_t col = row / kRows * (words_in(a.cols) / kWordsPerStep);
      return {start + (kTallRows + col * a.col_stride) * bytes + kCacheLineBytes - 1, kTallRows / kRows * bytes,
              a.col_stride * bytes};
    }
    return {start + (row + kRows) * a.row_stride * bytes, a.row_stride * bytes,
            kWordsPerStep * Arch::kValuesPerWord * bytes};
  }

  /// One tile of a row of tiles gets `ahead`. A tile with nothing to fetch is up to a tenth faster.
  template <int kVectors>
  [[gnu::noinline]] static void multiply_tile(const Strip& strip, Rows a, const float* b, float* to, const Ahead* ahead,
                                              Prefetcher (&epilogue)[2]) {
    // A narrow tile keeps two sums for each result, so that it need not wait for the last addition.
    constexpr int kChains = kVectors == 1 ? 2 : 1;
    constexpr int kUnrolled = 4;
    Sums<Arch, kRows, kVectors> sums[kChains]{};
    const auto add_words = [&](int count) __attribute__((always_inline)) {
#pragma GCC unroll 1
      for (; count > 0; count -= kUnrolled) {
        HALFTILE_UNROLL_FULLY
        for (int word = 0; word < kUnrolled; ++word) add_outer_product(sums[word % kChains], a, b);
      }
    };
    if (!strip.first) sums[0].prefetch(to, strip.sums_stride);
    int words = words_in(strip.a.cols);
    if (ahead != nullptr || strip.result.runs + strip.addend.runs > 0) {
      for (std::int64_t step = 0; words >= kWordsPerStep; words -= kWordsPerStep, ++step) {
        if (ahead != nullptr) ahead->fetch(step);
        epilogue[0].step();
        epilogue[1].step();
        add_words(kWordsPerStep);
      }
    }
    add_words(words - words % kUnrolled);
    for (words %= kUnrolled; words > 0; --words) add_outer_product(sums[0], a, b);
    if constexpr (kChains > 1) sums[0].add(sums[1]);
    sums[0].add_to(to, strip.sums_stride, strip.first);
  }

  /// Moves `a` and `b` on to the next word.
  template <int kVectors>
  HALFTILE_INLINE static void add_outer_product(Sums<Arch, kRows, kVectors>& sums, Rows& a, const float*& b) {
    Floats b_row[kVectors];
    HALFTILE_UNROLL_FULLY
    for (int v = 0; v < kVectors; ++v) b_row[v] = load<Floats>(b + v * Arch::kLanes);
    HALFTILE_UNROLL_FULLY
    for (int row = 0; row < kRows; ++row) {
      const auto word = load<float>(a.data + row * a.stride_bytes);
      const Floats value = Arch::broadcast(&word);
      HALFTILE_UNROLL_FULLY
      for (int v = 0; v < kVectors; ++v) sums.at[row][v] = Arch::multiply_add(value, b_row[v], sums.at[row][v]);
    }
    a.data += sizeof(float);
    b += kVectors * Arch::kLanes;
  }
};

}  // namespace halftile::detail::cpu
