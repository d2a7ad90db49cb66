// 2:4 products with lanes along B's columns. Each kept value of A is broadcast, and multiplies the row of B that its
// position selects, from a table of 64 rows that stays in the level 1 cache. Each sum runs along K in order.
#pragma once

#include "cpu/kernels/cell.hpp"
#include "cpu/kernels/copy.hpp"

namespace halftile::detail::cpu {

template <class Arch>
class SparseLookup {
  using Floats = typename Arch::Floats;
  using Words = typename Arch::Words;
  static constexpr int kTableCols = Arch::kLookupVectors * Arch::kLanes;
  static constexpr int kTableRows = 64;
  static constexpr int kStripRows = 128;
  static constexpr int kMinDepth = 256;  // Of the widest block

  /// One kept value for each row of a panel, and the byte offset of its row in the table.
  struct Slot {
    float values[kPanelRows];
    std::uint32_t offsets[kPanelRows];
  };
  static constexpr int kPanelSlots = kTableRows / 2;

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
            .scratch_words = kStripRows * kTableRows,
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
    auto* const slots = reinterpret_cast<Slot*>(strip.scratch);
    Prefetcher next(strip.next, ceil_div(depth, kTableRows) * (strip.a.rows * vectors / Arch::kLookupSums));
    // Decoded rows are shared by the tables, but for one table they had better stay in the level 1 cache.
    const int chunk_rows = strip.cols <= kTableCols ? kPanelRows : kStripRows;
    for (int k = 0; k == 0 || k < depth; k += kTableRows) {
      const int cells = smaller(kTableRows, depth - k) / kCellCols;
      for (int row = 0; row < strip.a.rows; row += chunk_rows) {
        const int rows = smaller(chunk_rows, strip.a.rows - row);
        with_type<Arch>(strip.a.dtype, [&]<class T>(T) { decode<T>(strip.a, row, rows, k / kCellCols, cells, slots); });
        in_halving_pieces<Arch::kLookupVectors>(0, vectors, [&]<int kVectors>(int vector) {
          const int col = vector * Arch::kLanes;
          const float* const table =
              strip.b + col / kTableCols * panel_stride(depth) + k * kTableCols + col % kTableCols;
          multiply_table<kVectors>(strip, rows, slots, cells * kCellCols / 2, table,
                                   strip.sums + row * strip.sums_stride + col, strip.first && k == 0, next);
        });
      }
    }
  }

  template <class T>
  static void decode(const ConstMatrixView a, int start, int rows, int first_cell, int cells, Slot* slots) {
    constexpr std::uint32_t kRowBytes = kTableCols * sizeof(float);
    for (int first_row = 0; first_row < rows; first_row += Arch::kLanes) {
      const int row = first_row % kPanelRows;
      Slot* slot = slots + first_row / kPanelRows * kPanelSlots;
      Words group_offset{};
      for (int index = first_cell; index < first_cell + cells; ++index) {
        const Cell<T>& cell = panel_of<T>(a, start + first_row)[index];
        auto positions = load<Words>(&cell.positions[row]);
        HALFTILE_UNROLL_FULLY
        for (int group = 0; group < kCellGroups; ++group, positions >>= 2, group_offset += 4 * kRowBytes) {
          HALFTILE_UNROLL_FULLY
          for (int kept = 0; kept < 2; ++kept, ++slot) {
            store(&slot->values[row], kept_values<Arch>(cell, group, row, kept));
            store(&slot->offsets[row], group_offset + (positions >> (kept * kSecondPositionShift) & 3) * kRowBytes);
          }
        }
      }
    }
  }

  template <int kVectors>
  [[gnu::noinline]] static void multiply_table(const Strip& strip, int rows, const Slot* slots, int count,
                                               const float* table, float* to, bool first, Prefetcher& shared_next) {
    constexpr int kRows = smaller(Arch::kLookupSums / kVectors, Arch::kLanes);
    const std::int64_t stride = strip.sums_stride;
    Prefetcher next = shared_next;
    for (int first_row = 0; first_row < rows; first_row += kRows, to += kRows * stride) {
      next.step();
      Sums<Arch, kRows, kVectors> sums;
      sums.prefetch(to, stride);
      const Slot* const panel = slots + first_row / kPanelRows * kPanelSlots;
      const int row = first_row % kPanelRows;
#pragma GCC unroll 2
      for (const Slot* slot = panel; slot != panel + count; ++slot) {
        HALFTILE_UNROLL_FULLY
        for (int i = 0; i < kRows; ++i) {
          const Floats value = Arch::broadcast(&slot->values[row + i]);
          const auto* b = reinterpret_cast<const std::byte*>(table) + slot->offsets[row + i];
          asm("" : "+r"(b));  // Intel splits a multiplication whose address has an index into two operations.
          HALFTILE_UNROLL_FULLY
          for (int v = 0; v < kVectors; ++v) {
            sums.at[i][v] = Arch::multiply_add(value, load<Floats>(b + v * sizeof(Floats)), sums.at[i][v]);
          }
        }
      }
      sums.add_to(to, stride, first);
    }
    shared_next = next;
  }
};

}  // namespace halftile::detail::cpu
