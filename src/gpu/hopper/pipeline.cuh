// The ring of stages in shared memory, between a producer warp and the consumer warpgroups.
#pragma once

#include <cstdint>

#include "gpu/hopper/device.cuh"

namespace halftile::gpu::hopper {

/// One thread's place in the ring. A stage is full when its TMA loads have landed, and empty when its readers are done.
struct Pipeline {
  /// The first offset that is free for other mbarriers.
  static constexpr int kBarriersEnd = 2 * kMaxStages * Mbarrier::kBytes;

  int stages;
  int stage_bytes;
  int stage = 0;
  std::uint32_t parity = 0;

  [[nodiscard]] HALFTILE_HOST_DEVICE int bytes() const { return stages * stage_bytes; }
  [[nodiscard]] HALFTILE_DEVICE int offset() const { return kBarrierBytes + stage * stage_bytes; }
  [[nodiscard]] HALFTILE_DEVICE Mbarrier full() const { return {2 * stage * Mbarrier::kBytes}; }
  [[nodiscard]] HALFTILE_DEVICE Mbarrier empty() const { return {(2 * stage + 1) * Mbarrier::kBytes}; }

  /// The producer's wait. In the first round it returns at once.
  HALFTILE_DEVICE void wait_until_empty() const { empty().wait(parity ^ 1); }
  HALFTILE_DEVICE void wait_until_full() const { full().wait(parity); }

  /// One thread calls this. A fixed number of barriers in straight code share one fence; a loop pays for one each.
  HALFTILE_DEVICE void init(int readers) const {
    HALFTILE_UNROLL
    for (int i = 0; i < kMaxStages; ++i) Pipeline{stages, stage_bytes, i}.full().init(1);
    HALFTILE_UNROLL
    for (int i = 0; i < kMaxStages; ++i) Pipeline{stages, stage_bytes, i}.empty().init(readers);
  }

  /// A peer that arrives on an mbarrier of a block that has exited faults, so a producer in a cluster stays until every
  /// stage has been released. A cluster barrier would not do: it can overtake an arrival that is queued behind stores.
  HALFTILE_DEVICE void drain() {
    HALFTILE_NO_UNROLL
    for (int i = 0; i < stages; ++i, advance()) wait_until_empty();
  }

  /// By at most one round.
  HALFTILE_DEVICE void advance(int count = 1) {
    stage += count;
    if (stage < stages) return;
    stage -= stages;
    parity ^= 1;
  }
};

}  // namespace halftile::gpu::hopper
