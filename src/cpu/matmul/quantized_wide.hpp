// Quantised weights with many columns. A segment of a tile's rows is expanded to dense words in the level 1 cache, and
// then serves every column: outer products of those vectors with B's values, broadcast.
#pragma once

#include "cpu/matmul/quantized_tile.hpp"

namespace halftile::detail::cpu {

template <class Arch>
class QuantizedWide {
  using Floats = typename Arch::Floats;
  using Words = typename Arch::Words;
  static constexpr int kVectors = Arch::kWideVectors;
  static constexpr int kChunkCols = Arch::kWideTileCols;
  using Tile = QuantizedTile<Arch, kVectors>;
  static constexpr int kCellWords = kCellCols / Arch::kValuesPerWord;
  static constexpr int kExpandedWords = Arch::kWideExpandedWords;
  static constexpr int kExpandedCells = kExpandedWords / (Tile::kRows * kCellWords);

 public:
  static constexpr Method method() {
    return {.name = "quantized wide",
            .a_block_rows = kQuantizedBlockRows,
            .row_unit = Tile::kRows > 2 * kPanelRows ? Tile::kRows : 2 * kPanelRows,
            .col_unit = kChunkCols,
            .max_rows = 1536,
            .max_cols = 264,
            .max_depth = 4096,
            .max_b_values = Arch::kBlockWords * Arch::kValuesPerWord,
            .b_value_bytes = 4 / Arch::kValuesPerWord,
            .scratch_words = kExpandedWords,
            .acc_is_column_major = true,
            .pack_b = CellsOfB<Arch, kChunkCols>::pack,
            .multiply = multiply,
            .pack_codes = CellsOfB<Arch, kChunkCols>::pack_codes};
  }

 private:
  static void multiply(const KernelArgs& args) {
    const int segments = ceil_div(cells_in(args.a.cols), smaller(kExpandedCells, args.quantized->segment_cells));
    const std::int64_t steps = ceil_div(args.a.rows, Tile::kRows) * ceil_div(args.cols, kChunkCols) * segments;
    Prefetcher ahead[]{{args.next, steps}, {args.addend, steps}, {args.result, steps}};
    Tile::start_block(args);
    for (int row = 0; row < args.a.rows; row += Tile::kRows) {
      const Tile tile(args, row);
      for_each_segment(args, kExpandedCells, [&](Segment segment) {
        with_cell(args.quantized->cell, [&]<CodeCell kCell>() { expand<kCell>(tile, segment, args.scratch); });
        Floats scales[kVectors];
        tile.load_scales(segment, scales);
        tile.prefetch_records(segment);
        in_pieces<kChunkCols>(0, args.cols, [&]<int kCols>(int col) {
          for (Prefetcher& each : ahead) each.step();
          multiply_tile<kCols>(args, tile, segment, scales, col);
        });
      });
    }
    Tile::end_block(args);
  }

  /// Writes [word][row].
  template <CodeCell kCell>
  [[gnu::noinline]] static void expand(const Tile& tile, Segment segment, float* expanded) {
    for (int v = 0; v < kVectors; ++v) {
      const CodeReader<Arch, kCell> reader = tile.template reader<kCell>(v, segment);
      const int row = tile.row(v);
      const std::byte* cell = tile.cells(v) + std::int64_t{segment.first} * kCell.bytes();
      float* to = expanded + v * Arch::kLanes;
      for (int count = segment.end - segment.first; count > 0; --count, cell += kCell.bytes()) {
        [[maybe_unused]] auto metadata = load<Words>(cell + 4 * row);
        for (int index = 0; index < kCell.lines(); ++index) {
          const std::byte* const line = cell + kCell.line_offset(index);
          constexpr int kLineWords = kCellWords / kCell.lines();
          constexpr int kLineGroups = kCellGroups / kCell.lines();
          Floats words[kLineWords];
          if constexpr (kCell.sparse) {
            HALFTILE_UNROLL_FULLY
            for (int g = 0; g < kLineGroups; ++g, metadata >>= 2) {
              scatter(reader.value(line, row, 2 * g), reader.value(line, row, 2 * g + 1), metadata,
                      words + g * 4 / Arch::kValuesPerWord);
            }
          } else {
            HALFTILE_UNROLL_FULLY
            for (int i = 0; i < kLineWords; ++i) words[i] = reader.word(line, row, i);
          }
          HALFTILE_UNROLL_FULLY
          for (int i = 0; i < kLineWords; ++i, to += Tile::kRows) store(to, words[i]);
        }
      }
    }
  }

  /// The words of a group of four. Its first kept value is never the last, nor its second the first.
  HALFTILE_INLINE static void scatter(Floats first, Floats second, Words metadata, Floats* words) {
    const Words p = metadata & 3;
    const Words q = metadata >> kSecondKeptShift & 3;
    const Floats zero{};
    const Floats values[]{p == 0 ? first : zero, p == 1 ? first : (q == 1 ? second : zero),
                          p == 2 ? first : (q == 2 ? second : zero), q == 3 ? second : zero};
    HALFTILE_UNROLL_FULLY
    for (int i = 0; i < 4 / Arch::kValuesPerWord; ++i) {
      if constexpr (Arch::kValuesPerWord == 1) words[i] = values[i];
      if constexpr (Arch::kValuesPerWord == 2) words[i] = Arch::as_pairs(values[2 * i], values[2 * i + 1]);
    }
  }

  template <int kCols>
  [[gnu::noinline]] static void multiply_tile(const KernelArgs& args, const Tile& tile, Segment segment,
                                              const Floats (&scales)[kVectors], int first_col) {
    constexpr int kUnrolled = 4;
    const std::int64_t words = std::int64_t{cells_in(args.a.cols)} * kCellWords;
    const float* a = args.scratch;
    const float* b = args.b + first_col * words + segment.first * kCols * kCellWords;
    // The next tile's part of B
    const float* next =
        first_col + kCols < args.cols ? b + kCols * words : args.b + segment.end * kChunkCols * kCellWords;
    Accumulators<Arch, kCols, kVectors> sums;
    sums.prefetch(tile.acc(first_col), args.acc_stride);
    for (int cell = segment.first; cell < segment.end; ++cell, b += (kCols - 1) * kCellWords) {
#pragma GCC unroll 1
      for (int word = 0; word < kCellWords; word += kUnrolled, next += kUnrolled * kChunkCols) {
        HALFTILE_UNROLL_FULLY
        for (int i = 0; i < kUnrolled * kChunkCols; i += kCacheLineWords) __builtin_prefetch(next + i);
        HALFTILE_UNROLL_FULLY
        for (int i = 0; i < kUnrolled; ++i, a += Tile::kRows, ++b) {
          sums.each([&](Floats& sum, int col, int v) {
            sum = Arch::multiply_add(load<Floats>(a + v * Arch::kLanes), Arch::broadcast(b + col * kCellWords), sum);
          });
        }
      }
    }
    tile.add(sums, scales, segment, first_col);
  }
};

}  // namespace halftile::detail::cpu
