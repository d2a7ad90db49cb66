// How the Hopper kernels divide their shared memory. The cost models and the kernels both go by this.
#pragma once

#include <algorithm>

#include "gpu/config.hpp"

namespace halftile::gpu::hopper {

/// Operands move and multiply in blocks of 64 rows and 64 of K.
inline constexpr int kSide = kernel::detail::Packing::kSide;
inline constexpr int kDenseBlockBytes = 2 * kSide * kSide;

/// Shared memory starts with the mbarriers. What follows is aligned for the 128-byte swizzle.
inline constexpr int kBarrierBytes = 1024;
inline constexpr int kDataBytes = 227 * 1024 - kBarrierBytes;
inline constexpr int kMaxStages = 8;

constexpr int a_block_bytes(Layout layout) {
  return layout == Layout::packed ? kernel::detail::Packing::kBlockBytes : kDenseBlockBytes;
}

/// An N-major B comes in whole blocks.
constexpr int b_block_bytes(Layout layout, int cols) {
  return 2 * kSide * (layout == Layout::k_major ? cols : round_up(cols, kSide));
}

/// A stage holds B's blocks along K, then A's blocks row after row.
inline int stage_bytes(const Problem& problem, int rows, int cols, int k_blocks) {
  return k_blocks * (b_block_bytes(layout_of_b(problem), cols) + rows / kSide * a_block_bytes(layout_of_a(problem)));
}

/// One warp's 16x8 sums as its lanes hold them, padded to spread neighbouring fragments over the banks.
inline constexpr int kFragmentBytes = 16 * 8 * 4 + 16;

/// A column of fragments takes an odd number of chunks, to do the same for neighbouring columns.
constexpr int fragment_column_bytes(int strips) { return strips * kFragmentBytes | 16; }

namespace tiled {

/// Warpgroups that multiply.
constexpr int consumers(int rows) { return rows == 256 ? 2 : rows / kSide; }

/// The taller tiles are limited by their registers. With 200 columns of 256 rows, ptxas is one away from serialising
/// the main loop.
constexpr int max_cols(int rows) { return rows <= 128 ? 256 : 192; }

inline constexpr int kMinBoxes = 2;
inline constexpr int kMaxBoxes = 6;

/// Where a consumer's results wait to be stored, in boxes of one block each. Those that do not fit in the room that the
/// stages leave go to stages that are lent for that, once for each tile.
struct Staging {
  Staging(const Problem& problem, const Config& config) {
    const int bytes = stage_bytes(problem, config.rows, config.cols, 1);
    const int boxes = config.rows / consumers(config.rows) / kSide * ceil_div(config.cols, kSide);
    const int box_of_each = consumers(config.rows) * kDenseBlockBytes;
    own_boxes = std::min(std::max(boxes, kMinBoxes), (kDataBytes - config.stages * bytes) / box_of_each);
    boxes_per_stage = bytes / box_of_each;
    lent_stages = own_boxes >= boxes ? 0 : ceil_div(boxes - own_boxes, boxes_per_stage);
  }

  int own_boxes;
  int boxes_per_stage;
  int lent_stages;
};

}  // namespace tiled

namespace streaming {

inline constexpr int kConsumers = 2;  ///< Warpgroups that multiply.
inline constexpr int kKBlocks = 2;
inline constexpr int kMaxCols = 128;

/// Who adds up a tile's partial sums. Its strips of 16 rows are dealt out to the blocks that split its K.
struct Meeting {
  constexpr Meeting(int rows, int cols, int splits)
      : partials(splits * kConsumers * kSide / rows),
        strips(rows / 16 / splits),
        set_bytes(cols / 8 * fragment_column_bytes(strips)) {}

  [[nodiscard]] constexpr int inbox_bytes() const { return partials * set_bytes; }

  int partials;   ///< of each sum
  int strips;     ///< that one block finishes
  int set_bytes;  ///< of one partial of those strips
};

/// An inbox of its own can be filled at any time. One that takes the place of the stages has to wait for all of them.
constexpr bool has_own_inbox(int ring_bytes, const Meeting& meeting, int splits) {
  return splits > 1 && ring_bytes + meeting.inbox_bytes() <= kDataBytes;
}

constexpr int shared_bytes(int ring_bytes, const Meeting& meeting, int splits) {
  return kBarrierBytes + (has_own_inbox(ring_bytes, meeting, splits) ? ring_bytes + meeting.inbox_bytes()
                                                                     : std::max(ring_bytes, meeting.inbox_bytes()));
}

}  // namespace streaming
}  // namespace halftile::gpu::hopper
