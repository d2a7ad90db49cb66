// How the Hopper kernels divide their shared memory. The cost models and the kernels both go by this.
#pragma once

#include <algorithm>

#include "gpu/config.hpp"

namespace halftile::gpu::hopper {

/// Operands move and multiply in blocks of 64 rows and 64 of K.
inline constexpr int kSide = kernel::Packing::kSide;
inline constexpr int kDenseBlockBytes = 2 * kSide * kSide;
inline constexpr int kConsumers = 2;  ///< Warpgroups that multiply.

/// Shared memory starts with the mbarriers. What follows is aligned for the 128-byte swizzle.
inline constexpr int kBarrierBytes = 1024;
inline constexpr int kDataBytes = 227 * 1024 - kBarrierBytes;
inline constexpr int kMaxStages = 8;

constexpr int a_block_bytes(Layout layout) {
  return layout == Layout::packed ? kernel::Packing::kBlockBytes : kDenseBlockBytes;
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

namespace tiled {

constexpr int max_cols(int rows) { return rows == 128 ? 256 : 200; }

/// Results leave through buffers of one block each.
inline constexpr int kMinBuffers = 2;
inline constexpr int kMaxBuffers = 6;

/// For each consumer, in the room that the stages leave.
constexpr int buffers(int ring_bytes) {
  return std::min(kMaxBuffers, (kDataBytes - ring_bytes) / (kConsumers * kDenseBlockBytes));
}

}  // namespace tiled

namespace streaming {

inline constexpr int kKBlocks = 2;
inline constexpr int kMaxCols = 128;
inline constexpr int kMaxSplits = 8;
inline constexpr int kMaxTiles = 1 << 16;  ///< Up to here, a 32-bit reciprocal divides exactly.

/// Who adds up a tile's partial sums. Its strips of 16 rows are dealt out to the blocks that split its K.
struct Meeting {
  constexpr Meeting(int rows, int cols, int splits)
      : partials(splits * kConsumers * kSide / rows),
        strips(std::max(1, rows / 16 / splits)),
        fragments(strips * cols / 8) {}

  [[nodiscard]] constexpr int inbox_bytes() const { return partials * fragments * kFragmentBytes; }

  int partials;   ///< of each sum
  int strips;     ///< that one block finishes
  int fragments;  ///< in those strips
};

/// Other blocks may send their sums while the stages are in use, so only a block on its own reuses them as its inbox.
constexpr int inbox_offset(int ring_bytes, int splits) { return kBarrierBytes + (splits > 1 ? ring_bytes : 0); }

constexpr int shared_bytes(int ring_bytes, int rows, int cols, int splits) {
  return std::max(kBarrierBytes + ring_bytes,
                  inbox_offset(ring_bytes, splits) + Meeting(rows, cols, splits).inbox_bytes());
}

}  // namespace streaming
}  // namespace halftile::gpu::hopper
