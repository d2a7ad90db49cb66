// 2:4 products with lanes along A's rows, straight from the packed cells. A group's four values of one column of B are
// broadcast, and each lane picks the ones that its row keeps, with one permutation for each multiplication.
#pragma once

#include "cpu/matmul/cell.hpp"
#include "cpu/matmul/cells_of_b.hpp"

namespace halftile::detail::cpu {

template <class Arch>
class SparsePermute {
  using Floats = typename Arch::Floats;
  using Words = typename Arch::Words;
  static constexpr int kChunkCols = Arch::kPermuteTileCols;
  static constexpr int kCellWords = kCellCols / Arch::kValuesPerWord;
  static constexpr int kGroupWords = kCellWords / kCellGroups;
  static constexpr int kPicks = 2 / Arch::kValuesPerWord;  // For each group
  static constexpr int kABlockRows = 64;
  static constexpr int kAheadBytes = 4096;  // Over all the panels of a tile

 public:
  static constexpr Method method() {
    return {.name = "sparse permute",
            .a_block_rows = kABlockRows,
            .row_unit = 2 * kPanelRows,
            .col_unit = kChunkCols,
            .max_rows = 1024,
            .max_cols = 128,
            .max_depth = 16384,
            .max_b_values = Arch::kBlockWords * Arch::kValuesPerWord,
            .b_value_bytes = 4 / Arch::kValuesPerWord,
            .scratch_words = 0,
            .acc_is_column_major = true,
            .pack_b = CellsOfB<Arch, kChunkCols>::pack,
            .multiply = multiply};
  }

 private:
  static void multiply(const KernelArgs& args) {
    with_type<Arch>(args.a.dtype, [&]<class T>(T) {
      in_pieces<kChunkCols>(0, args.cols, [&]<int kCols>(int col) {
        constexpr int kVectors = Arch::permute_vectors(kCols);
        for (int row = 0; row < args.a.rows; row += kVectors * Arch::kLanes) {
          multiply_tile<T, kVectors, kCols>(args, row, col);
        }
      });
    });
  }

  template <class T, int kVectors, int kCols>
  [[gnu::noinline]] static void multiply_tile(const KernelArgs& args, int first_row, std::int64_t col) {
    const int cells = cells_in(args.a.cols);
    const float* b = args.b + col * cells * kCellWords;
    const Cell<T>* panels[kVectors];
    int rows[kVectors];
    HALFTILE_UNROLL_FULLY
    for (int v = 0; v < kVectors; ++v) {
      const int row = first_row + v * Arch::kLanes;
      const int panel_row = first_row + v * Arch::kLanes / kPanelRows * kPanelRows;
      // Where the matrix ends, the tile's first panel stands in for the next.
      panels[v] = panel_of<T>(args.a, panel_row < args.a.rows ? panel_row : first_row);
      rows[v] = (kVectors * Arch::kLanes < kPanelRows ? row : v * Arch::kLanes) % kPanelRows;
    }
    // A small tile keeps two accumulators for each result, to hide the latency of the FMA.
    constexpr int kChains = kVectors * kCols <= 4 ? kPicks : 1;
    Accumulators<Arch, kCols, kVectors> acc[kChains]{};
    const bool prefetch = args.prefetch;
    // Tiles that each take a part of a panel share the fetching of the next one.
    constexpr int kPasses = ceil_div(kPanelRows, kVectors * Arch::kLanes);
    constexpr int kShare = sizeof(Cell<T>) / kPasses;
    constexpr int kPanels = ceil_div(kVectors * Arch::kLanes, kPanelRows);
    std::int64_t ahead =
        kPasses == 1 ? kAheadBytes / kPanels : args.a.row_stride + rows[0] / Arch::kLanes * cells * kShare;
    for (int cell = 0; cell < cells; ++cell, ahead += kShare) {
      const std::int64_t to_fetch = wrapped(ahead, args.a.row_stride, kPanels);
      Words metadata[kVectors];
      HALFTILE_UNROLL_FULLY
      for (int v = 0; v < kVectors; ++v) {
        metadata[v] = load<Words>(&panels[v][cell].metadata[rows[v]]);
        if (prefetch && v * Arch::kLanes % kPanelRows == 0) prefetch_past<kShare>(panels[v], to_fetch);
      }
#pragma GCC unroll 1
      for (int group = 0; group < kCellGroups; ++group, b += kGroupWords) {
        if constexpr (kCols >= 4) prefetch_next_b<kCols>(b, group);
        HALFTILE_UNROLL_FULLY
        for (int v = 0; v < kVectors; ++v) {
          Floats values[kPicks];
          HALFTILE_UNROLL_FULLY
          for (int kept = 0; kept < kPicks; ++kept)
            values[kept] = kept_values<Arch>(panels[v][cell], group, rows[v], kept);
          add_group(acc, v, values, metadata[v], b);
          metadata[v] >>= 2;
        }
      }
      b += (kCols - 1) * kCellWords;
    }
    if constexpr (kChains > 1) acc[0].add(acc[1]);
    acc[0].add_to(args.acc + col * args.acc_stride + first_row, args.acc_stride, args.first);
  }

  template <int kBytes>
  HALFTILE_INLINE static void prefetch_past(const void* panel, std::int64_t bytes) {
    HALFTILE_UNROLL_FULLY
    for (int offset = 0; offset < kBytes; offset += kCacheLineBytes)
      prefetch_far(reinterpret_cast<std::uintptr_t>(panel) + bytes + offset);
  }

  /// A cell's first group touches all its lines of B at once, so each group fetches its share of the next cell's.
  template <int kCols>
  HALFTILE_INLINE static void prefetch_next_b(const float* b, int group) {
    HALFTILE_UNROLL_FULLY
    for (int word = 0; word < kCols * kGroupWords; word += kCacheLineWords)
      __builtin_prefetch(b + kCols * kCellWords + group * (kCols - 1) * kGroupWords + word);
  }

  template <int kChains, int kVectors, int kCols>
  HALFTILE_INLINE static void add_group(Accumulators<Arch, kCols, kVectors> (&acc)[kChains], int vector,
                                        const Floats (&values)[kPicks], Words metadata, const float* b) {
    HALFTILE_UNROLL_FULLY
    for (int i = 0; i < kCols * kPicks; ++i) {
      const int col = i / kPicks;
      const int kept = i % kPicks;
      Floats& sum = acc[kept % kChains].at[col][vector];
      sum = Arch::multiply_add(values[kept], Arch::template pick<kCols>(b + col * kCellWords, metadata, kept), sum);
    }
  }
};

}  // namespace halftile::detail::cpu
