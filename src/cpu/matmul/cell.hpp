// Reads packed 2:4 cells, a vector of rows at a time.
#pragma once

#include "cpu/matmul/vector.hpp"
#include "cpu/pack/packing.hpp"

namespace halftile::detail::cpu {

/// The first cell of the panel that holds a row of a strip.
template <class T>
HALFTILE_INLINE const Cell<T>* panel_of(const ConstMatrixView& a, int row) {
  return reinterpret_cast<const Cell<T>*>(static_cast<const std::byte*>(a.data) + row / kPanelRows * a.row_stride);
}

/// A group's first (0) or second (1) kept values as f32, for the rows from `row` on; or both, if `Arch` multiplies
/// pairs.
template <class Arch, class T>
HALFTILE_INLINE typename Arch::Floats kept_values(const Cell<T>& cell, int group, int row, int kept) {
  if constexpr (Arch::kValuesPerWord == 2) {
    return load<typename Arch::Floats>(&cell.values[group][2 * row]);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    const auto pairs = load<typename Arch::Words>(&cell.values[group][2 * row]);
    return bit_cast<typename Arch::Floats>(kept == 0 ? pairs << 16 : pairs & 0xffff0000);
  } else {
    return load_floats<Arch>(&cell.values[group][row + kept * kPanelRows]);
  }
}

/// Kernels that look up rows of B take this much of K at a time, to keep their table in the level 1 cache.
inline constexpr int kTableRows = 64;
inline constexpr int kTableGroups = kTableRows / 4;

/// One group of each row of a panel, for kernels that read it many times or a row at a time.
struct Decoded {
  float values[2][kPanelRows];
  std::uint32_t places[kPanelRows];  ///< Of the values of B that these meet. The first is in the low half.
};

/// Decodes a vector of rows from `row` on. A place is `kPositionStep` for each position and `kGroupStep` for each
/// group.
template <class Arch, std::uint32_t kPositionStep, std::uint32_t kGroupStep, class T>
void decode(const Cell<T>* cell, int row, int groups, Decoded* to) {
  using Words = typename Arch::Words;
  constexpr std::uint32_t kBothHalves = 1 | 1 << kSecondPositionShift;
  static_assert(3 * kPositionStep + (kTableGroups - 1) * kGroupStep < 1 << kSecondPositionShift);
  Words group_places{};
  for (; groups > 0; groups -= kCellGroups, ++cell) {
    auto positions = load<Words>(&cell->positions[row]);
    HALFTILE_UNROLL_FULLY
    for (int group = 0; group < kCellGroups; ++group, ++to) {
      store(&to->values[0][row], kept_values<Arch>(*cell, group, row, 0));
      store(&to->values[1][row], kept_values<Arch>(*cell, group, row, 1));
      store(&to->places[row], group_places + (positions & 3 * kBothHalves) * kPositionStep);
      positions >>= 2;
      group_places += kGroupStep * kBothHalves;
    }
  }
}

HALFTILE_INLINE const std::byte* table_row(const float* table, std::uint64_t place) {
  const auto* row = reinterpret_cast<const std::byte*>(table) + place;
  asm("" : "+r"(row));  // Intel splits a multiplication whose address has an index into two operations.
  return row;
}

}  // namespace halftile::detail::cpu
