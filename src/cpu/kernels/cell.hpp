// Reads packed 2:4 cells, a vector of rows at a time.
#pragma once

#include "cpu/kernels/vector.hpp"
#include "cpu/packing.hpp"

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

}  // namespace halftile::detail::cpu
