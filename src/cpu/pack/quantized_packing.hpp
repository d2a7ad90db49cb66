// The packed form of a quantised weight, which every instruction set reads.
//
// It has the panels and cells of packing.hpp, and after the last cell, for each panel, a record for each of its groups.
// A cell is made of lines of 64 bytes, in which each row has one word. That is how VNNI and AMX take an operand.
//
//   line       a row's word, from its lowest bits up            lines if dense   if 2:4
//   metadata   as in packing.hpp                                0                1
//   int4       codes 0 2 4 6 1 3 5 7, each plus 8               4                2
//   int8       codes 0 1 2 3, each plus 128                     8                4
//   fp8        codes 0 1, and 32 bytes on, codes 2 3            8                4
//
// In int4, a shift brings two neighbours to the bottom of the word's halves. fp8 becomes a float by way of f16, which
// is converted from adjacent halves, so its words are split. 2:4 holds only the kept codes. Padding has the value zero.
#pragma once

#include <halftile/quantized.hpp>

#include "cpu/pack/packing.hpp"

namespace halftile::detail::cpu {

inline constexpr int kCodeLineBytes = 4 * kPanelRows;

/// The form of a cell. It is a value, and also a template argument.
struct CodeCell {
  DType dtype;
  bool sparse;

  [[nodiscard]] HALFTILE_HOST_DEVICE constexpr int bits() const { return dtype == DType::int4 ? 4 : 8; }
  /// Of one row
  [[nodiscard]] HALFTILE_HOST_DEVICE constexpr int line_codes() const { return 32 / bits(); }
  [[nodiscard]] HALFTILE_HOST_DEVICE constexpr int lines() const { return (kCellCols >> int{sparse}) / line_codes(); }
  [[nodiscard]] HALFTILE_HOST_DEVICE constexpr int line_offset(int line) const {
    return (int{sparse} + line) * kCodeLineBytes;
  }
  [[nodiscard]] HALFTILE_HOST_DEVICE constexpr int bytes() const { return line_offset(lines()); }

  /// What is added to an integer code or zero point to store it without a sign.
  [[nodiscard]] HALFTILE_HOST_DEVICE constexpr int bias() const { return dtype == DType::fp8 ? 0 : 1 << (bits() - 1); }
  /// Where integer code i lies in its word.
  [[nodiscard]] HALFTILE_HOST_DEVICE constexpr int shift(int i) const {
    return dtype == DType::int4 ? i % 2 * 16 + i / 2 * 4 : 8 * i;
  }
  /// Where a row's fp8 code i lies in its line.
  HALFTILE_HOST_DEVICE static constexpr int fp8_offset(int row, int i) {
    return 2 * (i / 2 * kPanelRows + row) + i % 2;
  }

  friend constexpr bool operator==(CodeCell, CodeCell) = default;
};

/// Calls `body.operator()<kCell>()` with the constant that equals `cell`.
template <class Body>
HALFTILE_HOST_DEVICE void with_cell(CodeCell cell, const Body& body) {
  const auto with_code = [&]<DType kCode>() HALFTILE_INLINE_LAMBDA {
    if (cell.sparse) return body.template operator()<CodeCell{kCode, true}>();
    body.template operator()<CodeCell{kCode, false}>();
  };
  if (cell.dtype == DType::int4) with_code.template operator()<DType::int4>();
  if (cell.dtype == DType::int8) with_code.template operator()<DType::int8>();
  if (cell.dtype == DType::fp8) with_code.template operator()<DType::fp8>();
}

/// One group of a panel: 16 scales in their own type, then any 16 zero points as bytes, stored as the codes are.
struct ScaleRecord {
  DType scale_dtype;
  bool zero_points;
  bool is_shared;  ///< If so, the record is one f32 for all rows.

  [[nodiscard]] HALFTILE_HOST_DEVICE int scale_bytes() const { return scale_dtype == DType::f32 ? 4 : 2; }
  [[nodiscard]] HALFTILE_HOST_DEVICE int zero_point_offset(int row) const { return kPanelRows * scale_bytes() + row; }
  [[nodiscard]] HALFTILE_HOST_DEVICE int bytes() const {
    return is_shared ? 4 : zero_point_offset(zero_points ? kPanelRows : 0);
  }
};

/// Where the parts of one weight lie.
struct QuantizedPacking {
  QuantizedPacking(std::int64_t rows, std::int64_t cols, const QuantizedFormat& format)
      : cell{format.dtype, format.sparse},
        record{format.scale_dtype, format.zero_points, format.granularity.rows != 1 && !format.zero_points},
        panels(kernel::ceil_div(rows, kPanelRows)),
        panel_cells(kernel::ceil_div(cols, kCellCols)),
        groups(format.granularity.scale_cols(cols)),
        group_cells(groups > 1 ? format.granularity.cols / kCellCols : panel_cells) {}

  [[nodiscard]] std::int64_t cell_offset(std::int64_t panel, std::int64_t index) const {
    return (panel * panel_cells + index) * cell.bytes();
  }
  [[nodiscard]] std::int64_t record_offset(std::int64_t panel, std::int64_t group) const {
    return cell_offset(panels, 0) + (panel * groups + group) * record.bytes();
  }
  [[nodiscard]] std::int64_t bytes() const { return record_offset(panels, 0); }

  CodeCell cell;
  ScaleRecord record;
  std::int64_t panels;
  std::int64_t panel_cells;
  std::int64_t groups;  ///< Of a row
  std::int64_t group_cells;
};

}  // namespace halftile::detail::cpu
