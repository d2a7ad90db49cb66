// Where the copy engine finds the blocks of an operand, and what it is given for rows past the last. Their sums are
// never stored, so any values will do, and zero fill takes several times as long as a load. What lies past K must be
// zeros, and is left to it, as is the end of a line that starts inside the operand.
#pragma once

#include <algorithm>
#include <cstdint>

#include <halftile/kernel/arch/sm90.hpp>

#include "gpu/hopper/layout.hpp"
#include "gpu/hopper/tensor_map.hpp"

namespace halftile::gpu::hopper {

class PackedSource {
 public:
  explicit PackedSource(const ConstMatrixView& a)
      : data_(static_cast<const std::byte*>(a.data)),
        row_bytes_(Packing::blocks_across(a.cols) * Packing::kBlockBytes),
        last_block_row_(static_cast<unsigned>(Packing::blocks_down(a.rows) - 1)) {}

  /// The blocks that hold `row`, or else the last ones.
  [[nodiscard]] HALFTILE_DEVICE const std::byte* at(int row) const {
    return data_ + min(static_cast<unsigned>(row) / kSide, last_block_row_) * row_bytes_;
  }

 private:
  using Packing = kernel::detail::Packing;

  const std::byte* data_;
  std::int64_t row_bytes_;
  unsigned last_block_row_;
};

/// The boxes of some rows of a dense operand, all along K.
struct Strip {
  const CUtensorMap* map;
  int row;
  int first_k;

  template <Layout kLayout>
  [[nodiscard]] HALFTILE_DEVICE kernel::detail::sm90::Corner corner(int k) const {
    if constexpr (kLayout == Layout::k_major) return {k, row};
    return {row, first_k + k};
  }
};

struct DenseMaps {
  CUtensorMap whole;
  CUtensorMap edge;  ///< Its box has the rows after the last whole box, or else the last row.
};

/// A, or the transpose of B, in boxes of some 128-byte lines.
template <Layout kLayout>
class DenseSource {
 public:
  /// The tiles cover a multiple of `covered_rows`.
  DenseSource(const ConstMatrixView& operand, int box_lines, int covered_rows)
      : rows_(static_cast<int>(operand.rows)),
        whole_rows_(rows_ - rows_ % box_lines),
        whole_lines_(box_lines),
        edge_lines_(std::max(rows_ % box_lines, 1)),
        absent_box_bytes_(2 * kSide * (box_lines - edge_lines_)),
        box_lines_(box_lines),
        has_whole_(!kKMajor || whole_rows_ > 0),
        has_edge_(kKMajor && rows_ % covered_rows != 0) {}

  /// They are kept apart, so that the small members of a kernel share few lines of the constant cache.
  [[nodiscard]] DenseMaps make_maps(const ConstMatrixView& operand) const {
    return {has_whole_ ? make_tensor_map(kKMajor ? operand : operand.transposed(), whole_lines_) : CUtensorMap{},
            has_edge_ ? make_tensor_map(operand, edge_lines_) : CUtensorMap{}};
  }

  HALFTILE_DEVICE void prefetch(const DenseMaps& maps) const {
    if (has_whole_) kernel::detail::sm90::prefetch_map(maps.whole);
    if (has_edge_) kernel::detail::sm90::prefetch_map(maps.edge);
  }

  /// The boxes that start at `row`, less their first `line` lines, which are rows or steps along K by the layout. Even
  /// a box that is all outside loads something, or neighbours would not wait for it and could get a round ahead.
  [[nodiscard]] HALFTILE_DEVICE Strip at(const DenseMaps& maps, int row, int line) const {
    if constexpr (!kKMajor) return {&maps.whole, row < rows_ ? row : 0, line};
    return row + line < whole_rows_ ? Strip{&maps.whole, row + line, 0} : Strip{&maps.edge, rows_ - edge_lines_, 0};
  }

  /// What the boxes of `count` rows from `first` leave out, for 64 of K. Both count whole boxes.
  [[nodiscard]] HALFTILE_DEVICE int absent_bytes(int first, int count) const {
    if constexpr (!kKMajor) return 0;
    return static_cast<int>(box_lines_.quotient(min(max(first + count - whole_rows_, 0), count))) * absent_box_bytes_;
  }

 private:
  static constexpr bool kKMajor = kLayout == Layout::k_major;

  int rows_;
  int whole_rows_;
  int whole_lines_;
  int edge_lines_;
  int absent_box_bytes_;
  kernel::detail::Divisor box_lines_;
  bool has_whole_;
  bool has_edge_;
};

}  // namespace halftile::gpu::hopper
