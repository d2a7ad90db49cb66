// 2:4 products that run both other sparse kernels at once. Lookups are limited by loads and permutations by the
// arithmetic pipes, so of two panels the upper is looked up and the lower permuted, in one loop. A result gets the
// same bits in either.
//
// B is packed in tables of 64 x 64, each followed by its transpose. Until the last step along K, the accumulators of
// an upper panel lie in transposed squares.
#pragma once

#include "cpu/matmul/cell.hpp"
#include "cpu/matmul/copy.hpp"

namespace halftile::detail::cpu {

template <class Arch>
class SparseMixed {
  using Floats = typename Arch::Floats;
  using Words = typename Arch::Words;
  static_assert(Arch::kLanes == kPanelRows);
  static constexpr int kTableSide = kTableRows;
  static constexpr int kTableVectors = kTableSide / Arch::kLanes;
  static constexpr int kTableWords = kTableSide * kTableSide;
  static constexpr int kPairRows = 2 * kPanelRows;
  static constexpr int kABlockRows = 128;

  /// Two panels, as deep as a table.
  struct Pair {
    Decoded upper[kTableGroups];  ///< Its offsets count bytes in the table.
    Decoded lower[kTableGroups];  ///< Its offsets are columns within the group.
  };

 public:
  static constexpr Method method() {
    return {.name = "sparse mixed",
            .a_block_rows = kABlockRows,
            .row_unit = kPairRows,
            .col_unit = kTableSide,
            .max_rows = 2048,
            .max_cols = 256,
            .max_depth = 512,
            .max_b_values = Arch::kBlockWords / 2,
            .b_value_bytes = 8,
            .scratch_words = kABlockRows / kPairRows * sizeof(Pair) / sizeof(float),
            .acc_is_column_major = true,
            .pack_b = pack_b,
            .multiply = multiply,
            .spare_cols = kTableSide};
  }

 private:
  static std::int64_t table_offset(std::int64_t depth, int k, int col) {
    return (col / kTableSide * ceil_div(depth, kTableSide) + k / kTableSide) * 2 * kTableWords;
  }

  static void pack_b(const ConstMatrixView& b, float* packed_b) {
    for (int col = 0; col < b.cols; col += kTableSide) {
      const int cols = round_up(smaller(kTableSide, b.cols - col), Arch::kLanes);
      for (int k = 0; k < b.rows; k += kTableSide) {
        const ConstMatrixView part = slice(b, k, col, kTableSide, kTableSide);
        float* const table = packed_b + table_offset(b.rows, k, col);
        copy<Arch>(part, {table, kTableSide, cols, kTableSide});
        copy<Arch>(transpose(part), {table + kTableWords, cols, kTableSide, kTableSide});
      }
    }
  }

  static void multiply(const KernelArgs& args) {
    const int depth = static_cast<int>(round_up(args.a.cols, kCellCols));
    const int rows = round_up(static_cast<int>(args.a.rows), kPairRows);
    const int vectors = ceil_div(args.cols, Arch::kLanes);
    const int steps = ceil_div(depth, kTableSide) * vectors * rows / kPanelRows;
    Prefetcher ahead[]{{args.next, steps}, {args.addend, steps}, {args.result, steps}};
    auto* const pairs = reinterpret_cast<Pair*>(args.scratch);
    // Decoded rows are shared by the tables, but for one table they had better stay in the level 1 cache.
    const int chunk_rows = args.cols <= kTableSide ? kPairRows : kABlockRows;
    for (int k = 0; k == 0 || k < depth; k += kTableSide) {
      const int groups = smaller(kTableSide, depth - k) / 4;
      for (int row = 0; row < rows; row += chunk_rows) {
        const int count = smaller(chunk_rows, rows - row) / kPairRows;
        for (int i = 0; i < count; ++i) decode_pair(args.a, row + i * kPairRows, k, groups, pairs[i]);
        in_pieces<kTableVectors>(0, vectors, [&]<int kVectors>(int vector) {
          const int col = vector * Arch::kLanes;
          for (int i = 0; i < count; ++i) {
            multiply_pair<kVectors>(pairs[i], groups, args.b + table_offset(depth, k, col),
                                    args.acc + col * args.acc_stride + row + i * kPairRows, args.acc_stride,
                                    args.first && k == 0, ahead);
          }
        });
      }
    }
    if (args.last) transpose_upper_panels(args);
  }

  static void decode_pair(const ConstMatrixView& a, int row, int k, int groups, Pair& pair) {
    constexpr std::uint32_t kRowBytes = kTableSide * sizeof(float);
    const int lower_row = row + kPanelRows < a.rows ? row + kPanelRows : row;  // Past the end, the upper stands in.
    with_type<Arch>(a.dtype, [&]<class T>(T) {
      decode<Arch, kRowBytes, 4 * kRowBytes>(panel_of<T>(a, row) + k / kCellCols, 0, groups, pair.upper);
      decode<Arch, 1, 0>(panel_of<T>(a, lower_row) + k / kCellCols, 0, groups, pair.lower);
    });
  }

  /// Each step takes a few rows of the upper panel over all columns, and a few columns of the lower over all rows.
  template <int kVectors>
  [[gnu::noinline]] static void multiply_pair(const Pair& pair, int groups, const float* table, float* acc,
                                              std::int64_t stride, bool first, Prefetcher (&ahead)[3]) {
    constexpr int kRows = kVectors > 2 ? 2 : 4;
    constexpr int kCols = kRows * kVectors;
    for (std::int64_t row = 0, col = 0; row < kPanelRows; row += kRows, col += kCols) {
      HALFTILE_UNROLL_FULLY
      for (Prefetcher& each : ahead) each.step();
      Accumulators<Arch, kRows, kVectors> upper;
      Accumulators<Arch, kCols, 1> lower;
      const auto upper_acc = [&](std::int64_t i, std::int64_t vector) {
        return acc + (vector * Arch::kLanes + row + i) * stride;
      };
      float* const lower_acc = acc + col * stride + kPanelRows;
      upper.each([&](Floats /*sum*/, int i, int vector) { __builtin_prefetch(upper_acc(i, vector)); });
      lower.prefetch(lower_acc, stride);
      const float* columns = table + kTableWords + col * kTableSide;
      for (std::int64_t group = 0; group < groups; ++group, columns += 4)
        add_group(upper, lower, pair, group, row, table, columns);
      upper.each([&](Floats sum, int i, int vector) {
        store(upper_acc(i, vector), first ? sum : sum + load<Floats>(upper_acc(i, vector)));
      });
      lower.add_to(lower_acc, stride, first);
    }
  }

  template <int kRows, int kVectors>
  HALFTILE_INLINE static void add_group(Accumulators<Arch, kRows, kVectors>& upper,
                                        Accumulators<Arch, kRows * kVectors, 1>& lower, const Pair& pair,
                                        std::int64_t group, std::int64_t first_row, const float* table,
                                        const float* columns) {
    const auto both_metadata = load<Words>(pair.lower[group].offsets);
    const Words metadata[2] = {both_metadata, both_metadata >> kSecondKeptShift};
    const Floats values[2] = {load<Floats>(pair.lower[group].values[0]), load<Floats>(pair.lower[group].values[1])};
    std::uint64_t offsets = 0;
    HALFTILE_UNROLL_FULLY
    for (int i = 0; i < 2 * kRows; ++i, offsets >>= kSecondKeptShift) {
      const int row = i / 2;
      const int kept = i % 2;
      if (i % 4 == 0) offsets = load<std::uint64_t>(pair.upper[group].offsets + first_row + row);
      const Floats value = Arch::broadcast(pair.upper[group].values[kept] + first_row + row);
      const std::byte* const b = table_row(table, offsets & 0xffff);
      HALFTILE_UNROLL_FULLY
      for (int v = 0; v < kVectors; ++v) {
        const int col = row * kVectors + v;
        const Floats picked = Arch::select(columns + col * kTableSide, metadata[kept]);
        upper.at[row][v] = Arch::multiply_add(value, load<Floats>(b + v * sizeof(Floats)), upper.at[row][v]);
        lower.at[col][0] = Arch::multiply_add(values[kept], picked, lower.at[col][0]);
      }
    }
  }

  static void transpose_upper_panels(const KernelArgs args) {
    for (std::int64_t row = 0; row < args.a.rows; row += kPairRows) {
      for (int col = 0; col < args.cols; col += Arch::kLanes) {
        const auto line = [&](int i) { return args.acc + std::int64_t{col + i} * args.acc_stride + row; };
        Floats square[Arch::kLanes];
        HALFTILE_UNROLL_FULLY
        for (int i = 0; i < Arch::kLanes; ++i) square[i] = load<Floats>(line(i));
        Arch::transpose(square);
        HALFTILE_UNROLL_FULLY
        for (int i = 0; i < Arch::kLanes; ++i) store(line(i), square[i]);
      }
    }
  }
};

}  // namespace halftile::detail::cpu
