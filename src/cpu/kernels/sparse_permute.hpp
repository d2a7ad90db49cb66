// 2:4 products with lanes along A's rows, straight from the packed cells. A group's four values of one column of B are
// broadcast, and each lane picks the ones that its row keeps, with one permutation for each multiplication.
// B is packed in chunks of columns, and within a chunk as [cell][column][32 values].
#pragma once

#include "cpu/kernels/cell.hpp"
#include "cpu/kernels/copy.hpp"

namespace halftile::detail::cpu {

template <class Arch>
class SparsePermute {
  using Floats = typename Arch::Floats;
  using Words = typename Arch::Words;
  static constexpr int kChunkCols = Arch::kPermuteCols;
  static constexpr int kCellWords = kCellCols / Arch::kValuesPerWord;
  static constexpr int kGroupWords = kCellWords / kCellGroups;
  static constexpr int kStripRows = 32;

 public:
  static constexpr Method method() {
    return {.name = "sparse permute",
            .strip_rows = kStripRows,
            .row_unit = kStripRows,
            .col_unit = kChunkCols,
            .max_rows = 1024,
            .max_cols = 128,
            .max_depth = 16384,
            .max_b_values = Arch::kBlockWords * Arch::kValuesPerWord,
            .scratch_words = 0,
            .sums_are_column_major = true,
            .pack = pack,
            .multiply = multiply};
  }

 private:
  static int cells_in(std::int64_t depth) { return static_cast<int>(ceil_div(depth, kCellCols)); }

  static void pack(const ConstMatrixView& b, float* packed) {
    const int words = cells_in(b.rows) * kCellWords;
    in_halving_pieces<kChunkCols>(0, static_cast<int>(b.cols), [&]<int kCols>(std::int64_t col) {
      copy<Arch, kDepthAlongRows<Arch>>(
          transpose(slice(b, 0, col, b.rows, kCols)),
          {packed + col * words, kCols, words, kCellWords, __builtin_ctz(kCellWords), kCols * kCellWords});
    });
  }

  static void multiply(const Strip& strip) {
    with_type<Arch>(strip.a.dtype, [&]<class T>(T) {
      in_halving_pieces<kChunkCols>(0, strip.cols, [&]<int kCols>(int col) {
        constexpr int kVectors = Arch::permute_vectors(kCols);
        for (int row = 0; row < strip.a.rows; row += kVectors * Arch::kLanes)
          multiply_tile<T, kVectors, kCols>(strip, row, col);
      });
    });
  }

  template <class T, int kVectors, int kCols>
  [[gnu::noinline]] static void multiply_tile(const Strip& strip, int first_row, std::int64_t col) {
    const int cells = cells_in(strip.a.cols);
    const float* b = strip.b + col * cells * kCellWords;
    float* const to = strip.sums + col * strip.sums_stride + first_row;
    Sums<Arch, kCols, kVectors> sums(to, strip.sums_stride, strip.first);
    const Cell<T>* panels[kVectors];
    int rows[kVectors];
    HALFTILE_UNROLL_FULLY
    for (int v = 0; v < kVectors; ++v) {
      const int row = first_row + v * Arch::kLanes;
      // Where the matrix ends, the tile's first panel stands in for the next.
      panels[v] = panel_of<T>(strip.a, v * Arch::kLanes >= kPanelRows && row < strip.a.rows ? row : first_row);
      rows[v] = (kVectors * Arch::kLanes < kPanelRows ? row : v * Arch::kLanes) % kPanelRows;
    }
    for (int cell = 0; cell < cells; ++cell) {
      Words positions[kVectors];
      HALFTILE_UNROLL_FULLY
      for (int v = 0; v < kVectors; ++v) positions[v] = load<Words>(&panels[v][cell].positions[rows[v]]);
#pragma GCC unroll 1
      for (int group = 0; group < kCellGroups; ++group, b += kGroupWords) {
        HALFTILE_UNROLL_FULLY
        for (int v = 0; v < kVectors; ++v) {
          if (kCols > 4) __builtin_prefetch(reinterpret_cast<const char*>(&panels[v][cell].values[group]) + 2048);
          add_group(sums, v, panels[v][cell], group, rows[v], positions[v], b);
          positions[v] >>= 2;
        }
      }
      b += (kCols - 1) * kCellWords;
    }
    sums.save(to, strip.sums_stride);
  }

  /// The permutations read only the lowest two bits of each position, so the later groups' need no mask.
  template <class T, int kVectors, int kCols>
  HALFTILE_INLINE static void add_group(Sums<Arch, kCols, kVectors>& sums, int v, const Cell<T>& cell, int group,
                                        int row, Words positions, const float* b) {
    HALFTILE_UNROLL_FULLY
    for (int kept = 0; kept < kGroupWords / 2; ++kept) {
      const Floats values =
          Arch::kValuesPerWord == 2 ? load<Floats>(cell.values[group]) : kept_values<Arch>(cell, group, row, kept);
      const Words picks = positions >> (kept * kSecondPositionShift);
      HALFTILE_UNROLL_FULLY
      for (int col = 0; col < kCols; ++col) {
        sums.at[col][v] = Arch::multiply_add(values, Arch::pick(b + col * kCellWords, picks), sums.at[col][v]);
      }
    }
  }
};

}  // namespace halftile::detail::cpu
