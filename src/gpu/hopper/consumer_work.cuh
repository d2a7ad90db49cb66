#pragma once

#include "gpu/hopper/device.cuh"

namespace halftile::gpu::hopper {

/// A consumer's own shared memory for what belongs to each of its tokens, and the named barrier that guards it.
struct TokenTable {
  static constexpr int kFirstBarrier = 4;

  int offset;
  int consumer;

  HALFTILE_DEVICE void barrier() const { named_barrier(kFirstBarrier + consumer, kWarpgroupThreads); }
};

/// A thread's i-th row of accumulators, from its warpgroup's first. It has two in each block of rows.
HALFTILE_DEVICE int accumulator_row(int i = 0) {
  return warpgroup_thread() / 32 * kFragmentRows + lane_index() / 4 + i / 2 * kBlockRows + i % 2 * 8;
}

/// The first of its two columns in every 8.
HALFTILE_DEVICE int accumulator_col() { return 2 * (lane_index() % 4); }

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
};

}  // namespace halftile::gpu::hopper
