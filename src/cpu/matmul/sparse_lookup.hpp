// 2:4 products with lanes along B's columns. Each kept value of A is broadcast, and multiplies the row of B that its
// metadata selects, from a table of 64 rows that stays in the level 1 cache.
#pragma once

#include "cpu/matmul/cell.hpp"
#include "cpu/matmul/copy.hpp"

namespace halftile::detail::cpu {

template <class Arch>
class SparseLookup {
  using Floats = typename Arch::Floats;
  static constexpr int kTableCols = Arch::kLookupVectors * Arch::kLanes;
  static constexpr int kABlockRows = 128;
  static constexpr int kMinDepth = 256;  // Of the widest block

  /// The part of a block of A that is decoded at one time.
  struct Chunk {
    int row;
    int rows;
    int k;
    int depth;
  };

 public:
  static constexpr Method method() {
    return {.name = "sparse lookup",
            .a_block_rows = kABlockRows,
            .row_unit = kPanelRows,
            .col_unit = kTableCols,
            .max_rows = 1024,
            .max_cols = Arch::kBlockWords / kMinDepth,
            .max_depth = 2 * kMinDepth,
            .max_b_values = Arch::kBlockWords,
            .b_value_bytes = 4,
            .scratch_words = kABlockRows / kPanelRows * kTableGroups * sizeof(Decoded) / sizeof(float),
            .acc_is_column_major = false,
            .pack_b = pack_b,
            .multiply = multiply};
  }

 private:
  static int padded(std::int64_t depth) { return static_cast<int>(round_up(depth, kCellCols)); }
  static std::int64_t panel_stride(int depth) { return std::int64_t{depth} * kTableCols + kCacheLineWords; }

  static void pack_b(const ConstMatrixView& b, float* packed_b) {
    const int depth = padded(b.rows);
    copy<Arch>(b,
               {packed_b, depth, static_cast<int>(b.cols), kTableCols, __builtin_ctz(kTableCols), panel_stride(depth)});
  }

  static void multiply(const KernelArgs& args) {
    const int depth = padded(args.a.cols);
    const int vectors = ceil_div(args.cols, Arch::kLanes);
    Prefetcher next(args.next, ceil_div(depth, kTableRows) * ceil_div(vectors, Arch::kLookupVectors) *
                                   (args.a.rows / Arch::lookup_rows(smaller(vectors, Arch::kLookupVectors))));
    // Decoded rows are shared by the tables, but for one table they had better stay in the level 1 cache.
    const int chunk_rows = args.cols <= kTableCols ? kPanelRows : kABlockRows;
    for (int k = 0; k == 0 || k < depth; k += kTableRows) {
      for (int row = 0; row < args.a.rows; row += chunk_rows) {
        const Chunk chunk{row, smaller(chunk_rows, args.a.rows - row), k, smaller(kTableRows, depth - k)};
        with_type<Arch>(args.a.dtype, [&]<class T>(T) { decode_chunk<T>(args, chunk); });
        in_pieces<Arch::kLookupVectors>(0, vectors, [&]<int kVectors>(int vector) {
          multiply_table<kVectors>(args, chunk, vector * Arch::kLanes, next);
        });
      }
    }
  }

  static Decoded* decoded_panel(const KernelArgs& args, int row) {
    return reinterpret_cast<Decoded*>(args.scratch) + row / kPanelRows * kTableGroups;
  }

  template <class T>
  static void decode_chunk(const KernelArgs args, Chunk chunk) {
    constexpr std::uint32_t kRowBytes = kTableCols * sizeof(float);
    for (int row = 0; row < chunk.rows; row += Arch::kLanes) {
      decode<Arch, kRowBytes, 4 * kRowBytes>(panel_of<T>(args.a, chunk.row + row) + chunk.k / kCellCols,
                                             row % kPanelRows, chunk.depth / 4, decoded_panel(args, row));
    }
  }

  template <int kVectors>
  [[gnu::noinline]] static void multiply_table(const KernelArgs& args, Chunk chunk, int col, Prefetcher& next) {
    constexpr int kRows = Arch::lookup_rows(kVectors);
    const float* const table =
        args.b + col / kTableCols * panel_stride(padded(args.a.cols)) + chunk.k * kTableCols + col % kTableCols;
    const std::int64_t stride = args.acc_stride;
    const bool first = args.first && chunk.k == 0;
    float* to = args.acc + chunk.row * stride + col;
    for (int row = 0; row < chunk.rows; row += kRows, to += kRows * stride) {
      next.step();
      Accumulators<Arch, kRows, kVectors> acc;
      acc.prefetch(row + 2 * kRows < chunk.rows ? to + 2 * kRows * stride : to, stride);
      const Decoded* const panel = decoded_panel(args, row);
      for (const Decoded* group = panel; group != panel + chunk.depth / 4; ++group)
        add_group(acc, *group, row % kPanelRows, table);
      acc.add_to(to, stride, first);
    }
  }

  template <int kRows, int kVectors>
  HALFTILE_INLINE static void add_group(Accumulators<Arch, kRows, kVectors>& acc, const Decoded& group,
                                        std::int64_t first_row, const float* table) {
    HALFTILE_UNROLL_FULLY
    for (int i = 0; i < 2 * kRows; ++i) {
      const int row = i / 2;
      const int kept = i % 2;
      const Floats value = Arch::broadcast(group.values[kept] + first_row + row);
      const std::uint32_t offsets = (group.offsets + first_row)[row];
      const std::byte* const b = table_row(table, kept == 0 ? offsets & 0xffff : offsets >> kSecondKeptShift);
      HALFTILE_UNROLL_FULLY
      for (int v = 0; v < kVectors; ++v) {
        acc.at[row][v] = Arch::multiply_add(value, load<Floats>(b + v * sizeof(Floats)), acc.at[row][v]);
      }
    }
  }
};

}  // namespace halftile::detail::cpu
