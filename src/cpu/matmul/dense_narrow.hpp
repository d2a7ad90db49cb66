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

  static void pack_b(const ConstMatrixView& b, float* packed_b) {
    const int words = static_cast<int>(ceil_div(b.rows, Arch::kValuesPerWord));
    copy<Arch, kDepthAlongRows<Arch>>(transpose(b), {packed_b, static_cast<int>(b.cols), words, stride(b.rows)});
  }
};

/// For a row-major A. Lanes run along K, and are added up at the end of each block.
///
/// The rows of a tile lie far apart, and the next tile takes the rows just below them. Each then continues a long
/// stream through memory, which the hardware fetches up to 1.5 times as fast as it does adjacent rows side by side.
template <class Arch>
class DenseDot {
  using Floats = typename Arch::Floats;
  static constexpr int kRows = Arch::kDotRows;
  static constexpr int kTileCols = 4;
  static constexpr int kABlockRows = 198;  // Streams that lie a large power of two apart are slower.
  static constexpr int kAheadBytes = 1024;

 public:
  static constexpr Method method() {
    return {.name = "dense dot",
            .a_block_rows = kABlockRows,
            .row_unit = 16,
            .col_unit = kNarrowCols,
            .max_rows = 6 * kABlockRows,
            .max_cols = kNarrowCols,
            .max_depth = 16384,
            .max_b_values = Arch::kBlockWords * Arch::kValuesPerWord,
            .b_value_bytes = 4 / Arch::kValuesPerWord,
            .scratch_words = 0,
            .acc_is_column_major = true,
            .pack_b = NarrowB<Arch>::pack_b,
            .multiply = multiply};
  }

 private:
  static void multiply(const KernelArgs& args) {
    with_type<Arch>(args.a.dtype, [&]<class T>(T) {
      const int gap = static_cast<int>(ceil_div(args.a.rows, kRows));
      for (int row = 0; row < gap; ++row) {
        in_pieces<kTileCols>(0, args.cols, [&]<int kCols>(int col) { multiply_tile<T, kCols>(args, row, gap, col); });
      }
    });
  }

  template <class T, int kCols>
  [[gnu::noinline]] static void multiply_tile(const KernelArgs& args, int first_row, int gap, int first_col) {
    constexpr int kVectorBytes = Arch::kLanes * Arch::kValuesPerWord * sizeof(T);
    const Reader<Arch, T, kDepthAlongRows<Arch>> a(args.a);
    const std::int64_t b_stride = NarrowB<Arch>::stride(args.a.cols);
    const float* const b = args.b + first_col * b_stride;
    int rows[kRows];  // The last row stands in for those past it.
    HALFTILE_UNROLL_FULLY
    for (int i = 0; i < kRows; ++i) rows[i] = smaller(first_row + i * gap, args.a.rows - 1);

    Accumulators<Arch, kRows, kCols> acc;
    const auto add = [&](int word, const auto& read) __attribute__((always_inline)) {
      Floats a_rows[kRows];
      HALFTILE_UNROLL_FULLY
      for (int i = 0; i < kRows; ++i) a_rows[i] = read(rows[i]);
      HALFTILE_UNROLL_FULLY
      for (int col = 0; col < kCols; ++col) {
        const auto b_col = load<Floats>(b + col * b_stride + word);
        HALFTILE_UNROLL_FULLY
        for (int i = 0; i < kRows; ++i) acc.at[i][col] = Arch::multiply_add(a_rows[i], b_col, acc.at[i][col]);
      }
    };
    // Several tiles that pass over the same rows share the fetching of the next ones.
    const int passes = ceil_div(args.cols, kTileCols);
    const std::int64_t share = args.a.row_stride + first_col / kTileCols * args.a.cols / passes;
    std::int64_t ahead = passes == 1 ? kAheadBytes : share * sizeof(T);
    const int advance = ceil_div(kVectorBytes, passes);
    const bool prefetch = args.prefetch;
    int word = 0;
    for (; word + Arch::kLanes <= a.whole_cols(); word += Arch::kLanes, ahead += advance) {
      add(word, [&](int row) {
        if (prefetch) a.prefetch_past(row, ahead);
        return a.whole(row, word);
      });
    }
    for (; word * Arch::kValuesPerWord < args.a.cols; word += Arch::kLanes) {
      add(word, [&](int row) { return a.partial(row, word); });
    }
    acc.each([&](Floats lanes, int i, int col) {
      float& sum = args.acc[(first_col + col) * args.acc_stride + first_row + i * gap];
      sum = (args.first ? 0 : sum) + Arch::add_lanes(lanes);
    });
  }
};

/// For a column-major A. Lanes run down its columns, several of which are added to the accumulators at a time.
template <class Arch>
class DenseAxpy {
  using Floats = typename Arch::Floats;
  static constexpr int kABlockRows = 2048;
  static constexpr int kWords = Arch::kLanes < 8 ? Arch::kLanes : 8;

 public:
  static constexpr Method method() {
    return {.name = "dense axpy",
            .a_block_rows = kABlockRows,
            .row_unit = 32,
            .col_unit = kNarrowCols,
            .max_rows = kABlockRows,
            .max_cols = kNarrowCols,
            .max_depth = 1024,
            .max_b_values = 1024 * kNarrowCols,
            .b_value_bytes = 4 / Arch::kValuesPerWord,
            .scratch_words = 0,
            .acc_is_column_major = true,
            .pack_b = NarrowB<Arch>::pack_b,
            .multiply = multiply};
  }

 private:
  static void multiply(const KernelArgs& args) {
    with_type<Arch>(args.a.dtype, [&]<class T>(T) {
      const Reader<Arch, T, kDepthAlongColumns<Arch>> a(transpose(args.a));
      for (int word = 0; word * Arch::kValuesPerWord < args.a.cols; word += kWords) {
        const int whole_rows = word + kWords <= a.whole_rows() ? a.whole_cols() : 0;
        int row = 0;
        for (; row + Arch::kLanes <= whole_rows; row += Arch::kLanes) {
          add_columns(args, row, word, [&](int i) { return a.whole(word + i, row); });
        }
        for (; row < args.a.rows; row += Arch::kLanes)
          add_columns(args, row, word, [&](int i) { return a.any(word + i, row); });
      }
    });
  }

  template <class Read>
  HALFTILE_INLINE static void add_columns(const KernelArgs args, int row, int word, const Read& read) {
    Floats columns[kWords];
    HALFTILE_UNROLL_FULLY
    for (int i = 0; i < kWords; ++i) columns[i] = read(i);
    for (std::int64_t col = 0; col < args.cols; ++col) {
      const float* const b = args.b + col * NarrowB<Arch>::stride(args.a.cols) + word;
      float* const to = args.acc + col * args.acc_stride + row;
      Floats sum = args.first && word == 0 ? Floats{} : load<Floats>(to);
      HALFTILE_UNROLL_FULLY
      for (int i = 0; i < kWords; ++i) sum = Arch::multiply_add(columns[i], Arch::broadcast(b + i), sum);
      store(to, sum);
    }
  }
};

}  // namespace halftile::detail::cpu
