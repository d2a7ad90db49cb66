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

  /// By at most one round.
  HALFTILE_DEVICE void advance(int count = 1) {
    stage += count;
    if (stage < stages) return;
    stage -= stages;
    parity ^= 1;
  }
};

}  // namespace halftile::gpu::hopper
