// Where TMA finds the boxes of a dense operand.
//
// TMA fills a row with zeros several times more slowly than it loads one, above all for other blocks. Rows past the
// last give results that are never stored, so they are not loaded at all: a second tensor map has a box of just the
// rows at the edge. What lies past K must be zeros, and is left to TMA, as is the end of a line that starts inside the
// operand.
#pragma once

#include <algorithm>

#include "gpu/hopper/device.cuh"
#include "gpu/hopper/tensor_map.hpp"

namespace halftile::gpu::hopper {

struct TensorMaps {
  CUtensorMap whole;
  CUtensorMap edge;  ///< Its box has the rows after the last whole box, or else the last row.
};

/// The boxes of some rows of an operand, all along K.
template <Layout kLayout>
struct BoxRow {
  const CUtensorMap* map;
  int row;
  int first_k;

  HALFTILE_DEVICE void load(int offset, int k, Mbarrier landed, LoadOptions options) const {
    tma_load(offset, *map, kLayout == Layout::k_major ? Corner{k, row} : Corner{row, first_k + k}, landed, options);
  }
};

/// A, or the transpose of B, in boxes of some 128-byte lines. A line is a row if it is K-major, and else one place in
/// K.
template <Layout kLayout>
class OperandBoxes {
 public:
  /// The tiles cover a multiple of `covered_rows`.
  OperandBoxes(const ConstMatrixView& operand, int box_lines, int covered_rows)
      : rows_(static_cast<int>(operand.rows)),
        whole_rows_(rows_ - rows_ % box_lines),
        edge_lines_(std::max(rows_ % box_lines, 1)),
        absent_box_bytes_(kLineBytes * (box_lines - edge_lines_)),
        box_lines_(box_lines),
        has_edge_(kKMajor && rows_ % covered_rows != 0) {}

  [[nodiscard]] HALFTILE_HOST_DEVICE int box_lines() const { return static_cast<int>(box_lines_.value()); }

  [[nodiscard]] TensorMaps make_maps(const ConstMatrixView& operand) const {
    return {has_whole() ? make_tensor_map(kKMajor ? operand : operand.transposed(), box_lines()) : CUtensorMap{},
            has_edge_ ? make_tensor_map(operand, edge_lines_) : CUtensorMap{}};
  }

  HALFTILE_DEVICE void prefetch(const TensorMaps& maps) const {
    if (has_whole()) prefetch_tensor_map(maps.whole);
    if (has_edge_) prefetch_tensor_map(maps.edge);
  }

  /// The boxes that start at `row`, less their first `line` lines. Even a box that is all outside loads something, or
  /// its block's peers would not wait for it, and their arrivals could reach its mbarriers a round early.
  [[nodiscard]] HALFTILE_DEVICE BoxRow<kLayout> at(const TensorMaps& maps, int row, int line) const {
    if constexpr (!kKMajor) return {&maps.whole, row < rows_ ? row : 0, line};
    using Row = BoxRow<kLayout>;
    return row + line < whole_rows_ ? Row{&maps.whole, row + line, 0} : Row{&maps.edge, rows_ - edge_lines_, 0};
  }

  /// What the boxes of `count` rows from `first` leave out, for one block along K. Both count whole boxes.
  [[nodiscard]] HALFTILE_DEVICE int absent_bytes(int first, int count) const {
    if constexpr (!kKMajor) return 0;
    return static_cast<int>(box_lines_.quotient(min(max(first + count - whole_rows_, 0), count))) * absent_box_bytes_;
  }

 private:
  static constexpr bool kKMajor = kLayout == Layout::k_major;

  [[nodiscard]] HALFTILE_HOST_DEVICE bool has_whole() const { return !kKMajor || whole_rows_ > 0; }

  int rows_;
  int whole_rows_;
  int edge_lines_;
  int absent_box_bytes_;
  kernel::detail::Divisor box_lines_;
  bool has_edge_;
};

}  // namespace halftile::gpu::hopper
