// A lane map as tables, for the text, the JSON and the picture alike.
#pragma once

#include <string>
#include <vector>

#include <halftile/kernel/arch/lane_map.hpp>

namespace halftile::cli {

struct OperandTable {
  const char* name;
  const char* row_axis;
  const char* col_axis;
  int rows;
  int cols;
  int span;  ///< The columns that share a cell: a group of four in a sparse operand.
  int bits;  ///< Of one cell.
  kernel::LaneMap::Locate locate;

  /// "3", or "4-7" for a group.
  [[nodiscard]] std::string col_title(int col) const;
  /// "v1", "v1.hi", a byte, "v1.b3", or the bits of an index, "4-7".
  [[nodiscard]] std::string place(kernel::LaneField field) const;
  [[nodiscard]] std::string title() const;
};

/// A, B, D, and the index if there is one.
std::vector<OperandTable> operand_tables(const kernel::LaneMap& map);

std::string draw_layout(const std::string& instruction, const kernel::LaneMap& map);

}  // namespace halftile::cli
