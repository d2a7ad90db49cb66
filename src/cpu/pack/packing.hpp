// The packed form of a 2:4 matrix, which every instruction set reads.
//
// Rows are cut into panels of 16, and a panel into cells of 32 columns. A panel's cells follow one another. A cell is
//
//   metadata    one word for each row:   bits 2g+1..2g      where group g has its first kept value
//                                        bits 2g+17..2g+16  where it has its second
//   values      for each of 8 groups:    f16, f32   16 first values, then 16 second values
//                                        bf16       16 (first, second) pairs, as vdpbf16ps takes them
#pragma once

#include <cstdint>

#include <halftile/kernel/element.hpp>

namespace halftile::detail::cpu {

inline constexpr int kPanelRows = 16;
inline constexpr int kCellGroups = 8;
inline constexpr int kCellCols = 4 * kCellGroups;
inline constexpr int kSecondKeptShift = 16;

template <class T>
struct Cell {
  std::uint32_t metadata[kPanelRows];
  T values[kCellGroups][2 * kPanelRows];
};

/// Where a row's first (0) or second (1) kept value lies among a group's values.
HALFTILE_HOST_DEVICE constexpr int value_index(DType dtype, int row, int kept) {
  return dtype == DType::bf16 ? 2 * row + kept : row + kept * kPanelRows;
}

HALFTILE_HOST_DEVICE constexpr std::int64_t cell_bytes(DType dtype) {
  return kPanelRows * (std::int64_t{sizeof(std::uint32_t)} + 2 * kCellGroups * size_of(dtype));
}

static_assert(cell_bytes(DType::f16) == sizeof(Cell<kernel::Half>) && cell_bytes(DType::f32) == sizeof(Cell<float>));

HALFTILE_HOST_DEVICE constexpr std::int64_t panel_bytes(std::int64_t cols, DType dtype) {
  return kernel::ceil_div(cols, kCellCols) * cell_bytes(dtype);
}

}  // namespace halftile::detail::cpu
