// Quantised weights with a few columns, where the time goes into reading and expanding the codes. Lanes run along A's
// rows, and codes go from the packed cells through registers to the multiplier. With 2:4, each lane picks the values of
// B that its row keeps, as in sparse_permute.hpp.
#pragma once

#include "cpu/matmul/quantized_tile.hpp"

namespace halftile::detail::cpu {

template <class Arch>
class QuantizedNarrow {
  using Floats = typename Arch::Floats;
  using Words = typename Arch::Words;
  static constexpr int kChunkCols = Arch::kNarrowTileCols;
  static constexpr int kCellWords = kCellCols / Arch::kValuesPerWord;
  static constexpr int kGroupWords = kCellWords / kCellGroups;
  static constexpr int kPicks = 2 / Arch::kValuesPerWord;  // For each group of four
  static constexpr int kMaxDepth = 16384;

 public:
  static constexpr Method method() {
    return {.name = "quantized narrow",
            .a_block_rows = kQuantizedBlockRows,
            .row_unit = Arch::narrow_vectors(1) * Arch::kLanes,
            .col_unit = kChunkCols,
            .max_rows = 2048,
            .max_cols = 128,
            .max_depth = kMaxDepth,
            .max_b_values = Arch::kBlockWords * Arch::kValuesPerWord,
            .b_value_bytes = 4 / Arch::kValuesPerWord,
            .scratch_words = 0,
            .acc_is_column_major = true,
            .pack_b = CellsOfB<Arch, kChunkCols>::pack,
            .multiply = multiply,
            .pack_codes = CellsOfB<Arch, kChunkCols>::pack_codes};
  }

 private:
  static void multiply(const KernelArgs& args) {
    QuantizedTile<Arch, 1>::start_block(args);
    with_cell(args.quantized->cell, [&]<CodeCell kCell>() {
      in_pieces<kChunkCols>(0, args.cols, [&]<int kCols>(int col) {
        constexpr int kVectors = Arch::narrow_vectors(kCols);
        for (int row = 0; row < args.a.rows; row += kVectors * Arch::kLanes)
          multiply_tile<kCell, kCols, kVectors>(args, row, col);
      });
    });
    QuantizedTile<Arch, 1>::end_block(args);
  }

  template <CodeCell kCell, int kCols, int kVectors>
  [[gnu::noinline]] static void multiply_tile(const KernelArgs& args, int first_row, int col) {
    const QuantizedTile<Arch, kVectors> tile(args, first_row);
    // A small tile keeps two accumulators for each result, to hide the latency of the FMA.
    constexpr int kChains = kVectors * kCols <= 4 ? 2 : 1;
    const float* const b = args.b + std::int64_t{col} * cells_in(args.a.cols) * kCellWords;
    for_each_segment(args, kMaxDepth / kCellCols, [&](Segment segment) HALFTILE_INLINE_LAMBDA {
      CodeReader<Arch, kCell> readers[kVectors];
      HALFTILE_UNROLL_FULLY
      for (int v = 0; v < kVectors; ++v) readers[v] = tile.template reader<kCell>(v, segment);
      tile.prefetch_records(segment);
      Accumulators<Arch, kCols, kVectors> sums[kChains]{};
      for (std::int64_t cell = segment.first; cell < segment.end; ++cell)
        add_cell(sums, tile, readers, cell * kCell.bytes(), b + cell * kCols * kCellWords);
      if constexpr (kChains > 1) sums[0].add(sums[1]);
      Floats scales[kVectors];
      tile.load_scales(segment, scales);
      tile.add(sums[0], scales, segment, col);
    });
  }

  /// `offset` is that of the cell in its panel.
  template <CodeCell kCell, int kChains, int kCols, int kVectors>
  HALFTILE_INLINE static void add_cell(Accumulators<Arch, kCols, kVectors> (&sums)[kChains],
                                       const QuantizedTile<Arch, kVectors>& tile,
                                       const CodeReader<Arch, kCell> (&readers)[kVectors], std::int64_t offset,
                                       const float* b) {
    constexpr int kLineWords = kCell.line_codes() / Arch::kValuesPerWord;
    [[maybe_unused]] const float* next_b = b + kCols * kCellWords;
    [[maybe_unused]] Words metadata[kVectors];
    if constexpr (kCell.sparse) {
      HALFTILE_UNROLL_FULLY
      for (int v = 0; v < kVectors; ++v) metadata[v] = load<Words>(tile.cells(v) + offset + 4 * tile.row(v));
      prefetch(tile, offset);
    }
    const std::int64_t end = offset + kCell.bytes();
#pragma GCC unroll 1
    for (std::int64_t line = offset + kCell.line_offset(0); line < end; line += kCodeLineBytes) {
      prefetch(tile, line);
      if constexpr (kCols >= 4) {
        // A cell's first line touches all its part of B at once, so each fetches a share of the next cell's.
        constexpr int kShare = kCols * kCellWords / kCell.lines();
        HALFTILE_UNROLL_FULLY
        for (int word = 0; word < kShare; word += kCacheLineWords) __builtin_prefetch(next_b + word);
        next_b += kShare;
      }
      HALFTILE_UNROLL_FULLY
      for (int i = 0; i < kLineWords; ++i) {
        HALFTILE_UNROLL_FULLY
        for (int v = 0; v < kVectors; ++v) {
          const Floats codes = readers[v].word(tile.cells(v) + line, tile.row(v), i);
          HALFTILE_UNROLL_FULLY
          for (int col = 0; col < kCols; ++col) {
            const float* const column = b + col * kCellWords;
            Floats& sum = sums[i % kChains].at[col][v];
            if constexpr (kCell.sparse) {
              const float* const group = column + i / kPicks * kGroupWords;
              sum = Arch::multiply_add(codes, Arch::template pick<kCols>(group, metadata[v], i % kPicks), sum);
            } else {
              sum = Arch::multiply_add(codes, Arch::broadcast(column + i), sum);
            }
          }
          if constexpr (kCell.sparse) metadata[v] >>= (i + 1) % kPicks == 0 ? 2 : 0;
        }
      }
      b += kCellWords / kCell.lines();
    }
  }

  template <int kVectors>
  HALFTILE_INLINE static void prefetch(const QuantizedTile<Arch, kVectors>& tile, std::int64_t offset) {
    constexpr int kAheadBytes = 2048;
    HALFTILE_UNROLL_FULLY
    for (int v = 0; v < kVectors; v += kPanelRows / Arch::kLanes)
      prefetch_far(reinterpret_cast<std::uintptr_t>(tile.cells(v)) + offset + kAheadBytes);
  }
};

}  // namespace halftile::detail::cpu
