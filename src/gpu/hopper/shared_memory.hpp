// How the Hopper kernels divide their shared memory. The cost model and the kernels both go by this.
#pragma once

#include <algorithm>

#include "gpu/select/kernel_table.hpp"

namespace halftile::gpu::hopper {

/// Operands move and multiply in blocks: the 64 rows of one `wgmma`, by as much of K as fills a line of the 128-byte
/// swizzle.
inline constexpr int kBlockRows = 64;
inline constexpr int kLineBytes = 128;
inline constexpr int kDenseBlockBytes = kBlockRows * kLineBytes;

constexpr int line_elements(DType element) { return kLineBytes / size_of(element); }

/// The part of K in one block.
constexpr int block_depth(Formats formats) { return line_elements(formats.b.element); }

/// Shared memory starts with the mbarriers. What follows is aligned for the swizzle.
inline constexpr int kBarrierBytes = 1024;
inline constexpr int kDataBytes = 227 * 1024 - kBarrierBytes;
inline constexpr int kMaxStages = 8;

constexpr int a_block_bytes(Format a) {
  return a.is_packed() ? kernel::detail::Packing::kBlockBytes : kDenseBlockBytes;
}

/// For one block along K. An N-major B comes in whole lines.
constexpr int b_block_bytes(Format b, int cols) {
  return kLineBytes * (b.layout == Layout::k_major ? cols : round_up(cols, line_elements(b.element)));
}

/// A stage holds B's blocks along K, then A's blocks row after row.
constexpr int stage_bytes(Formats formats, int rows, int cols, int k_blocks) {
  return k_blocks * (b_block_bytes(formats.b, cols) + rows / kBlockRows * a_block_bytes(formats.a));
}

/// One warp's 16x8 accumulators as its lanes hold them, padded to spread neighbouring fragments over the banks.
inline constexpr int kFragmentRows = 16;
inline constexpr int kFragmentBytes = kFragmentRows * 8 * 4 + 16;

/// A column of fragments takes an odd number of 16-byte chunks, to do the same for neighbouring columns.
constexpr int fragment_column_bytes(int fragments) { return fragments * kFragmentBytes | 16; }

namespace tiled {

/// Warpgroups that multiply.
constexpr int consumers(int rows) { return rows == 256 ? 2 : rows / kBlockRows; }

/// The blocks of rows that each of them takes.
constexpr int consumer_blocks(int rows) { return rows / consumers(rows) / kBlockRows; }

/// TMA stores results in boxes of one block of rows, by one line of 16-bit elements.
inline constexpr int kBoxCols = 64;
inline constexpr int kBoxBytes = kBlockRows * kLineBytes;
inline constexpr int kMinBoxes = 2;
inline constexpr int kMaxBoxes = 6;

/// Where a consumer's boxes wait to be stored. Those that do not fit in the room that the stages leave go to stages
/// that the epilogue reuses, once for each tile.
struct EpilogueBuffers {
  EpilogueBuffers(Formats formats, const Config& config) {
    const int bytes = stage_bytes(formats, config.rows, config.cols, 1);
    const int boxes = consumer_blocks(config.rows) * ceil_div(config.cols, kBoxCols);
    const int box_of_each = consumers(config.rows) * kBoxBytes;
    own_boxes = std::min(std::max(boxes, kMinBoxes), (kDataBytes - config.stages * bytes) / box_of_each);
    boxes_per_stage = bytes / box_of_each;
    reused_stages = own_boxes >= boxes ? 0 : ceil_div(boxes - own_boxes, boxes_per_stage);
  }

  int own_boxes;
  int boxes_per_stage;
  int reused_stages;
};

}  // namespace tiled

namespace streaming {

inline constexpr int kConsumers = 2;  ///< Warpgroups that multiply.
inline constexpr int kKBlocks = 2;    ///< In a stage.

/// The split-K reduction of a tile, in distributed shared memory. Its rows of fragments are dealt out to the blocks
/// that split its K, and each block's buffer takes all the partial sums of its own rows.
struct Reduction {
  constexpr Reduction(int rows, int cols, int splits)
      : partials(splits * kConsumers * kBlockRows / rows),
        fragment_rows(rows / kFragmentRows / splits),
        partial_bytes(cols / 8 * fragment_column_bytes(fragment_rows)) {}

  [[nodiscard]] constexpr int buffer_bytes() const { return partials * partial_bytes; }

  int partials;       ///< Of each element.
  int fragment_rows;  ///< That one block finishes.
  int partial_bytes;  ///< Of one partial sum of those rows.
};

/// A buffer beside the stages can be filled at any time. One that takes their place has to wait for all of them.
constexpr bool has_own_buffer(int pipeline_bytes, const Reduction& reduction, int splits) {
  return splits > 1 && pipeline_bytes + reduction.buffer_bytes() <= kDataBytes;
}

constexpr int shared_bytes(int pipeline_bytes, const Reduction& reduction, int splits) {
  const int buffer = reduction.buffer_bytes();
  return kBarrierBytes + (has_own_buffer(pipeline_bytes, reduction, splits) ? pipeline_bytes + buffer
                                                                            : std::max(pipeline_bytes, buffer));
}

}  // namespace streaming
}  // namespace halftile::gpu::hopper
