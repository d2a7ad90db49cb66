// 2:4 products that run both other sparse kernels at once. Lookups are limited by loads and permutations by the
// arithmetic pipes, so of two panels the upper is looked up and the lower permuted, in one loop. A sum gets the same
// bits in either.
//
// B is packed in tables of 64 x 64, each followed by its transpose. Until a strip's last call, the sums of a lower
// panel lie in transposed squares.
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
  static constexpr int kStripRows = 128;

  /// Two panels, as deep as a table.
  struct Pair {
    Decoded upper[kTableGroups];  ///< Places are byte offsets in the table.
    Decoded lower[kTableGroups];  ///< Places are positions in the group.
  };

 public:
  static constexpr Method method() {
    return {.name = "sparse mixed",
            .strip_rows = kStripRows,
            .row_unit = kPairRows,
            .col_unit = kTableSide,
            .max_rows = 2048,
            .max_cols = 256,
            .max_depth = 512,
            .max_b_values = Arch::kBlockWords / 2,
            .b_value_bytes = 8,
            .scratch_words = kStripRows / kPairRows * sizeof(Pair) / sizeof(float),
            .sums_are_column_major = false,
            .pack = pack,
            .multiply = multiply};
  }

 private:
  static std::int64_t table_offset(std::int64_t depth, int k, int col) {
    return (col / kTableSide * ceil_div(depth, kTableSide) + k / kTableSide) * 2 * kTableWords;
  }

  static void pack(const ConstMatrixView& b, float* packed) {
    for (int col = 0; col < b.cols; col += kTableSide) {
      const int cols = round_up(smaller(kTableSide, b.cols - col), Arch::kLanes);
      for (int k = 0; k < b.rows; k += kTableSide) {
        const ConstMatrixView part = slice(b, k, col, kTableSide, kTableSide);
        float* const table = packed + table_offset(b.rows, k, col);
        copy<Arch>(part, {table, kTableSide, cols, kTableSide});
        copy<Arch>(transpose(part), {table + kTableWords, cols, kTableSide, kTableSide});
      }
    }
  }

  static void multiply(const Strip& strip) {
    const int depth = static_cast<int>(round_up(strip.a.cols, kCellCols));
    const int rows = round_up(static_cast<int>(strip.a.rows), kPairRows);
    const int vectors = ceil_div(strip.cols, Arch::kLanes);
    Prefetcher next(strip.next, ceil_div(depth, kTableSide) * vectors * rows / kPanelRows);
    auto* const pairs = reinterpret_cast<Pair*>(strip.scratch);
    // Decoded rows are shared by the tables, but for one table they had better stay in the level 1 cache.
    const int chunk_rows = strip.cols <= kTableSide ? kPairRows : kStripRows;
    for (int k = 0; k == 0 || k < depth; k += kTableSide) {
      const int groups = smaller(kTableSide, depth - k) / 4;
      for (int row = 0; row < rows; row += chunk_rows) {
        const int count = smaller(chunk_rows, rows - row) / kPairRows;
        for (int i = 0; i < count; ++i) decode_pair(strip.a, row + i * kPairRows, k, groups, pairs[i]);
        in_pieces<kTableVectors>(0, vectors, [&]<int kVectors>(int vector) {
          const int col = vector * Arch::kLanes;
          for (int i = 0; i < count; ++i) {
            multiply_pair<kVectors>(pairs[i], groups, strip.b + table_offset(depth, k, col),
                                    strip.sums + (row + i * kPairRows) * strip.sums_stride + col, strip.sums_stride,
                                    strip.first && k == 0, next);
          }
        });
      }
    }
    if (strip.last) transpose_lower_panels(strip);
  }

  static void decode_pair(const ConstMatrixView& a, int row, int k, int groups, Pair& pair) {
    constexpr std::uint32_t kRowBytes = kTableSide * sizeof(float);
    const int lower_row = row + kPanelRows < a.rows ? row + kPanelRows : row;  // Past the end, the upper stands in.
    with_type<Arch>(a.dtype, [&]<class T>(T) {
      decode<Arch, kRowBytes, 4 * kRowBytes>(panel_of<T>(a, row) + k / kCellCols, 0, groups, pair.upper);
      decode<Arch, 1, 0>(panel_of<T>(a, lower_row) + k / kCellCols, 0, groups, pair.lower);
    });
  }

  /// Each step takes a few rows of the upper panel over all columns, and as many sums of the lower: a few columns.
  template <int kVectors>
  [[gnu::noinline]] static void multiply_pair(const Pair& pair, int groups, const float* table, float* sums,
                                              std::int64_t stride, bool first, Prefetcher& next) {
    constexpr int kRows = kVectors > 2 ? 2 : 4;
    constexpr int kCols = kRows * kVectors;
    for (std::int64_t row = 0, col = 0; row < kPanelRows; row += kRows, col += kCols) {
      next.step();
      Sums<Arch, kRows, kVectors> upper;
      Sums<Arch, kCols, 1> lower;
      const auto lower_sum = [&](std::int64_t i) {
        return sums + (kPanelRows + (col + i) % Arch::kLanes) * stride + (col + i) / Arch::kLanes * Arch::kLanes;
      };
      upper.prefetch(sums + row * stride, stride);
      lower.each([&](Floats /*sum*/, int i, int /*vector*/) { __builtin_prefetch(lower_sum(i)); });
      const float* columns = table + kTableWords + col * kTableSide;
      for (std::int64_t group = 0; group < groups; ++group, columns += 4)
        add_group(upper, lower, pair, group, row, table, columns);
      upper.add_to(sums + row * stride, stride, first);
      lower.each([&](Floats sum, int i, int /*vector*/) {
        store(lower_sum(i), first ? sum : sum + load<Floats>(lower_sum(i)));
      });
    }
  }

  template <int kRows, int kVectors>
  HALFTILE_INLINE static void add_group(Sums<Arch, kRows, kVectors>& upper, Sums<Arch, kRows * kVectors, 1>& lower,
                                        const Pair& pair, std::int64_t group, std::int64_t first_row,
                                        const float* table, const float* columns) {
    const auto both_positions = load<Words>(pair.lower[group].places);
    const Words positions[2] = {both_positions, both_positions >> kSecondPositionShift};
    const Floats values[2] = {load<Floats>(pair.lower[group].values[0]), load<Floats>(pair.lower[group].values[1])};
    std::uint64_t offsets = 0;
    HALFTILE_UNROLL_FULLY
    for (int i = 0; i < 2 * kRows; ++i, offsets >>= kSecondPositionShift) {
      const int row = i / 2;
      const int kept = i % 2;
      if (i % 4 == 0) offsets = load<std::uint64_t>(pair.upper[group].places + first_row + row);
      const Floats value = Arch::broadcast(pair.upper[group].values[kept] + first_row + row);
      const std::byte* const b = table_row(table, offsets & 0xffff);
      HALFTILE_UNROLL_FULLY
      for (int v = 0; v < kVectors; ++v) {
        const int col = row * kVectors + v;
        const Floats picked = Arch::select(columns + col * kTableSide, positions[kept]);
        upper.at[row][v] = Arch::multiply_add(value, load<Floats>(b + v * sizeof(Floats)), upper.at[row][v]);
        lower.at[col][0] = Arch::multiply_add(values[kept], picked, lower.at[col][0]);
      }
    }
  }

  static void transpose_lower_panels(const Strip strip) {
    for (std::int64_t row = kPanelRows; row < strip.a.rows; row += kPairRows) {
      for (int col = 0; col < strip.cols; col += Arch::kLanes) {
        const auto line = [&](int i) { return strip.sums + (row + i) * strip.sums_stride + col; };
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
