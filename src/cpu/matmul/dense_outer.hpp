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
  static constexpr int kBlockAndAccWords = 656 * 1024;
  static constexpr int kRowUnit = 48;
  static constexpr int kWordsPerStep = kCacheLineWords;  // Between prefetches
  /// A column-major A needs tall blocks, to be read in runs of several cache lines. A step then prefetches one run.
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
  static constexpr Method method(int a_block_rows, int copied_rows, int max_words) {
    return {.name = "dense outer",
            .a_block_rows = a_block_rows,
            .row_unit = kRowUnit,
            .col_unit = kPanelCols,
            .max_rows = (kBlockAndAccWords - Arch::kOuterBlockWords) / kMaxCols / kRowUnit * kRowUnit,
            .max_cols = kMaxCols,
            .max_depth = max_words * Arch::kValuesPerWord,
            .max_b_values = Arch::kOuterBlockWords * Arch::kValuesPerWord,
            .b_value_bytes = 4 / Arch::kValuesPerWord,
            .scratch_words = round_up(copied_rows, kCacheLineWords) * copy_stride(max_words),
            .acc_is_column_major = false,
            .pack_b = pack_b,
            .multiply = multiply};
  }

  static int words_in(std::int64_t depth) { return static_cast<int>(ceil_div(depth, Arch::kValuesPerWord)); }
  static constexpr int copy_stride(int words) { return round_up(words, kCacheLineWords) | kCacheLineWords; }
  static std::int64_t panel_stride(int words) { return std::int64_t{words} * kPanelCols + kCacheLineWords; }

  static void pack_b(const ConstMatrixView& b, float* packed_b) {
    const int words = words_in(b.rows);
    const int panels = static_cast<int>(b.cols) / kPanelCols;
    const int cols = panels * kPanelCols;
    const int rest = static_cast<int>(b.cols) - cols;
    if (cols > 0) {
      copy<Arch, kDepthAlongColumns<Arch>>(
          slice(b, 0, 0, b.rows, cols),
          {packed_b, words, cols, kPanelCols, __builtin_ctz(kPanelCols), panel_stride(words)});
    }
    if (rest > 0) {
      copy<Arch, kDepthAlongColumns<Arch>>(
          slice(b, 0, cols, b.rows, rest),
          {packed_b + panels * panel_stride(words), words, rest, round_up(rest, Arch::kLanes)});
    }
  }

  static void multiply(const KernelArgs& args) {
    const int words = words_in(args.a.cols);
    const std::int64_t steps = ceil_div(args.a.rows, kRows) * ceil_div(args.cols, kPanelCols) * (words / kWordsPerStep);
    Prefetcher epilogue[]{{args.addend, steps}, {args.result, steps}};
    for (int row = 0; row < args.a.rows; row += kRows) {
      const Rows a = rows_at(args, row);
      const Ahead ahead = ahead_of(args.a, row);
      in_pieces<Arch::kOuterVectors>(0, ceil_div(args.cols, Arch::kLanes), [&]<int kVectors>(int vector) {
        const float* const b = args.b + vector / Arch::kOuterVectors * panel_stride(words);
        multiply_tile<kVectors>(args, a, b, args.acc + row * args.acc_stride + vector * Arch::kLanes,
                                vector == 0 ? &ahead : nullptr, epilogue);
      });
    }
  }

  static Rows rows_at(const KernelArgs& args, int row) {
    const ConstMatrixView& a = args.a;
    const bool are_words = a.col_stride == 1 && element_bytes(a.dtype) * Arch::kValuesPerWord == sizeof(float) &&
                           a.cols % Arch::kValuesPerWord == 0;
    constexpr int kTilesThatRepayACopy = 16;
    if (are_words && args.cols < kTilesThatRepayACopy * kPanelCols && row + kRows <= a.rows) {
      const std::int64_t stride_bytes = a.row_stride * element_bytes(a.dtype);
      return {static_cast<const std::byte*>(a.data) + row * stride_bytes, stride_bytes};
    }
    // Rows are copied just before their use, into the level 1 cache. Columns are too short for that.
    const int rows = is_column_major(a) ? round_up(static_cast<int>(a.rows), kRows) : kRows;
    const int words = words_in(a.cols);
    const std::int64_t stride = copy_stride(words);
    if (row % rows == 0)
      copy<Arch, kDepthAlongRows<Arch>>(slice(a, row, 0, rows, a.cols), {args.scratch, rows, words, stride});
    return {reinterpret_cast<const std::byte*>(args.scratch + row % rows * stride), stride * 4};
  }

  /// The rows of the next tile, or this tile's share of the columns of the next block of A.
  static Ahead ahead_of(const ConstMatrixView& a, int row) {
    const auto start = reinterpret_cast<std::uintptr_t>(a.data);
    const std::int64_t bytes = element_bytes(a.dtype);
    if (is_column_major(a)) {
      const std::int64_t col = row / kRows * (words_in(a.cols) / kWordsPerStep);
      return {start + (kTallRows + col * a.col_stride) * bytes + kCacheLineBytes - 1, kTallRows / kRows * bytes,
              a.col_stride * bytes};
    }
    return {start + (row + kRows) * a.row_stride * bytes, a.row_stride * bytes,
            kWordsPerStep * Arch::kValuesPerWord * bytes};
  }

  /// Only the first tile of a row prefetches A, through `ahead`: a tile with nothing to fetch is up to a tenth faster.
  template <int kVectors>
  [[gnu::noinline]] static void multiply_tile(const KernelArgs& args, Rows a, const float* b, float* to,
                                              const Ahead* ahead, Prefetcher (&epilogue)[2]) {
    // A narrow tile keeps two accumulators for each result, to hide the latency of the FMA.
    constexpr int kChains = kVectors == 1 ? 2 : 1;
    constexpr int kUnrolled = 4;
    Accumulators<Arch, kRows, kVectors> acc[kChains]{};
    const auto add_words = [&](int count) __attribute__((always_inline)) {
#pragma GCC unroll 1
      for (; count > 0; count -= kUnrolled) {
        HALFTILE_UNROLL_FULLY
        for (int word = 0; word < kUnrolled; ++word) add_outer_product(acc[word % kChains], a, b);
      }
    };
    if (!args.first) acc[0].prefetch(to, args.acc_stride);
    int words = words_in(args.a.cols);
    if (ahead != nullptr || args.result.runs + args.addend.runs > 0) {
      for (std::int64_t step = 0; words >= kWordsPerStep; words -= kWordsPerStep, ++step) {
        if (ahead != nullptr) ahead->fetch(step);
        epilogue[0].step();
        epilogue[1].step();
        add_words(kWordsPerStep);
      }
    }
    add_words(words - words % kUnrolled);
    for (words %= kUnrolled; words > 0; --words) add_outer_product(acc[0], a, b);
    if constexpr (kChains > 1) acc[0].add(acc[1]);
    acc[0].add_to(to, args.acc_stride, args.first);
  }

  /// Moves `a` and `b` on to the next word.
  template <int kVectors>
  HALFTILE_INLINE static void add_outer_product(Accumulators<Arch, kRows, kVectors>& acc, Rows& a, const float*& b) {
    Floats b_row[kVectors];
    HALFTILE_UNROLL_FULLY
    for (int v = 0; v < kVectors; ++v) b_row[v] = load<Floats>(b + v * Arch::kLanes);
    HALFTILE_UNROLL_FULLY
    for (int row = 0; row < kRows; ++row) {
      const auto word = load<float>(a.data + row * a.stride_bytes);
      const Floats value = Arch::broadcast(&word);
      HALFTILE_UNROLL_FULLY
      for (int v = 0; v < kVectors; ++v) acc.at[row][v] = Arch::multiply_add(value, b_row[v], acc.at[row][v]);
    }
    a.data += sizeof(float);
    b += kVectors * Arch::kLanes;
  }
};

}  // namespace halftile::detail::cpu
