#pragma once

#include <cstdint>

#include "gpu/hopper/device.cuh"

namespace halftile::gpu::hopper {

/// A named barrier over the four warps of a consumer.
HALFTILE_DEVICE void consumer_barrier(int consumer) {
  constexpr int kFirstBarrier = 4;
  named_barrier(kFirstBarrier + consumer, kWarpgroupThreads);
}

/// A consumer's own shared memory for what belongs to each of its tokens, and the barrier that guards it.
struct TokenTable {
  int offset;
  int consumer;

  HALFTILE_DEVICE void barrier() const { consumer_barrier(consumer); }
};

/// The first or second of a thread's two rows of accumulators in a block of rows.
HALFTILE_DEVICE int accumulator_row(int half = 0) {
  return warpgroup_thread() / 32 * kFragmentRows + lane_index() / 4 + half * 8;
}

/// The first of its two columns in every 8.
HALFTILE_DEVICE int accumulator_col() { return 2 * (lane_index() % 4); }

/// Where a consumer's one or two blocks of rows lie. In a single product they follow each other in A.
struct Bands {
  int row_step = kBlockRows;     ///< Zero if they are the same rows of a gate's two weights.
  std::int64_t offsets[2] = {};  ///< Of each one's weight from A, in bytes.

  /// A thread's i-th row, from its warpgroup's first.
  [[nodiscard]] HALFTILE_DEVICE int row(int i) const { return accumulator_row(i % 2) + i / 2 * row_step; }
};

/// What one consumer takes from the pipeline.
struct ConsumerWork {
  int first_block_row;
  int cols;  ///< A multiple of 8.
  int steps;
  int every = 1;       ///< Consumers that take turns use every second stage.
  bool leads = false;  ///< By `kLeadSteps`.
  bool follows = false;
  int consumers = 1;  ///< That lead or follow.
  /// Up to this many last stages are not released to the peers, who will not fill them again and may have exited.
  int unreleased_steps = 0;

  // Only a quantised product needs these, to find its scales.
  Position corner{};  ///< Of the consumer's rows of d.
  int first_step = 0;
  TokenTable tokens{};
  Bands bands{};
};

}  // namespace halftile::gpu::hopper
