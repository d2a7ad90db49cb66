// 2:4 products with lanes along B's columns. Each kept value of A is broadcast, and multiplies the row of B that its
// position selects, from a table of 64 rows that stays in the level 1 cache.
#pragma once

#include "cpu/matmul/cell.hpp"
#include "cpu/matmul/copy.hpp"

namespace halftile::detail::cpu {

template <class Arch>
class SparseLookup {
  using Floats = typename Arch::Floats;
  static constexpr int kTableCols = Arch::kLookupVectors * Arch::kLanes;
  static constexpr int kStripRows = 128;
  static constexpr int kMinDepth = 256;  // Of the widest block

  /// The part of a strip that is decoded at one time.
  struct Chunk {
    int row;
    int rows;
    int k;
    int depth;
  };

 public:
  static constexpr Method method() {
    return {.name = "sparse lookup",
            .strip_rows = kStripRows,
            .row_unit = kPanelRows,
            .col_unit = kTableCols,
            .max_rows = 1024,
            .max_cols = Arch::kBlockWords / kMinDepth,
            .max_depth = 2 * kMinDepth,
            .max_b_values = Arch::kBlockWords,
            .b_value_bytes = 4,
            .scratch_words = kStripRows / kPanelRows * kTableGroups * sizeof(Decoded) / sizeof(float),
            .sums_are_column_major = false,
            .pack = pack,
            .multiply = multiply};
  }

 private:
  static int padded(std::int64_t depth) { return static_cast<int>(round_up(depth, kCellCols)); }
  static std::int64_t panel_stride(int depth) { return std::int64_t{depth} * kTableCols + kCacheLineWords; }

  static void pack(const ConstMatrixView& b, float* packed) {
    const int depth = padded(b.rows);
    copy<Arch>(b,
               {packed, depth, static_cast<int>(b.cols), kTableCols, __builtin_ctz(kTableCols), panel_stride(depth)});
  }

  static void multiply(const Strip& strip) {
    const int depth = padded(strip.a.cols);
    const int vectors = ceil_div(strip.cols, Arch::kLanes);
    Prefetcher next(strip.next, ceil_div(depth, kTableRows) * ceil_div(vectors, Arch::kLookupVectors) *
                                    (strip.a.rows / Arch::lookup_rows(smaller(vectors, Arch::kLookupVectors))));
    // Decoded rows are shared by the tables, but for one table they had better stay in the level 1 cache.
    const int chunk_rows = strip.cols <= kTableCols ? kPanelRows : kStripRows;
    for (int k = 0; k == 0 || k < depth; k += kTableRows) {
      for (int row = 0; row < strip.a.rows; row += chunk_rows) {
        const Chunk chunk{row, smaller(chunk_rows, strip.a.rows - row), k, smaller(kTableRows, depth - k)};
        with_type<Arch>(strip.a.dtype, [&]<class T>(T) { decode_chunk<T>(strip, chunk); });
        in_pieces<Arch::kLookupVectors>(0, vectors, [&]<int kVectors>(int vector) {
          multiply_table<kVectors>(strip, chunk, vector * Arch::kLanes, next);
        });
      }
    }
  }

  static Decoded* decoded_panel(const Strip& strip, int row) {
    return reinterpret_cast<Decoded*>(strip.scratch) + row / kPanelRows * kTableGroups;
  }

  template <class T>
  static void decode_chunk(const Strip strip, Chunk chunk) {
    constexpr std::uint32_t kRowBytes = kTableCols * sizeof(float);
    for (int row = 0; row < chunk.rows; row += Arch::kLanes) {
      decode<Arch, kRowBytes, 4 * kRowBytes>(panel_of<T>(strip.a, chunk.row + row) + chunk.k / kCellCols,
                                             row % kPanelRows, chunk.depth / 4, decoded_panel(strip, row));
    }
  }

  template <int kVectors>
  [[gnu::noinline]] static void multiply_table(const Strip& strip, Chunk chunk, int col, Prefetcher& next) {
    constexpr int kRows = Arch::lookup_rows(kVectors);
    const float* const table =
        strip.b + col / kTableCols * panel_stride(padded(strip.a.cols)) + chunk.k * kTableCols + col % kTableCols;
    const std::int64_t stride = strip.sums_stride;
    const bool first = strip.first && chunk.k == 0;
    float* to = strip.sums + chunk.row * stride + col;
    for (int row = 0; row < chunk.rows; row += kRows, to += kRows * stride) {
      next.step();
      Sums<Arch, kRows, kVectors> sums;
      sums.prefetch(row + 2 * kRows < chunk.rows ? to + 2 * kRows * stride : to, stride);
      const Decoded* const panel = decoded_panel(strip, row);
      for (const Decoded* group = panel; group != panel + chunk.depth / 4; ++group)
        add_group(sums, *group, row % kPanelRows, table);
      sums.add_to(to, stride, first);
    }
  }

  template <int kRows, int kVectors>
  HALFTILE_INLINE static void add_group(Sums<Arch, kRows, kVectors>& sums, const Decoded& group, std::int64_t first_row,
                                        const float* table) {
    HALFTILE_UNROLL_FULLY
    for (int i = 0; i < 2 * kRows; ++i) {
      const int row = i / 2;
      const int kept = i % 2;
      const Floats value = Arch::broadcast(group.values[kept] + first_row + row);
      const std::uint32_t offsets = (group.places + first_row)[row];
      const std::byte* const b = table_row(table, kept == 0 ? offsets & 0xffff : offsets >> kSecondPositionShift);
      HALFTILE_UNROLL_FULLY
      for (int v = 0; v < kVectors; ++v) {
        sums.at[row][v] = Arch::multiply_add(value, load<Floats>(b + v * sizeof(Floats)), sums.at[row][v]);
      }
    }
  }
};

}  // namespace halftile::detail::cpu
