// The shared memory through which the tiled kernel's results leave, and the mbarriers that hand it around.
//
// A consumer has some boxes of its own. If a tile has more, the epilogue reuses the stages that follow the tile's last:
// the producer skips them, and the store threads release them as consumers would.
#pragma once

#include <cstdint>

#include "gpu/hopper/multicast.cuh"
#include "gpu/hopper/pipeline.cuh"

namespace halftile::gpu::hopper {

/// The parities that one thread has reached, of up to 32 neighbouring mbarriers.
class Phases {
 public:
  HALFTILE_DEVICE void wait(Mbarrier barrier) {
    const unsigned bit = static_cast<unsigned>(barrier.offset) / Mbarrier::kBytes % 32;
    barrier.wait(parities_ >> bit & 1);
    parities_ ^= 1U << bit;
  }

 private:
  std::uint32_t parities_ = 0;
};

template <int kConsumers>
class BoxBuffers {
 public:
  BoxBuffers(const tiled::EpilogueBuffers& counts, const Config& config, int pipeline_bytes,
             bool may_reuse_stages = true)
      : counts_(counts), first_own_box_(kBarrierBytes + pipeline_bytes), multicast_(config.multicast) {
    if (!may_reuse_stages) counts_.reused_stages = 0;
  }

  [[nodiscard]] int shared_bytes() const { return first_own_box_ + kConsumers * counts_.own_boxes * tiled::kBoxBytes; }
  [[nodiscard]] HALFTILE_DEVICE const tiled::EpilogueBuffers& counts() const { return counts_; }

  /// The producers of this block and its peers have skipped the reused stages.
  static HALFTILE_DEVICE Mbarrier stages_taken() { return {Pipeline::kBarriersEnd}; }
  /// A consumer's boxes are free, and hold their addend.
  static HALFTILE_DEVICE Mbarrier ready(int consumer) {
    return {stages_taken().offset + (1 + consumer) * Mbarrier::kBytes};
  }
  /// All four warps have written to a box.
  static HALFTILE_DEVICE Mbarrier filled(int consumer, int box) { return ready(kConsumers * (1 + box) + consumer); }

  /// Each warp of a consumer calls this once it has written its part of a box.
  static HALFTILE_DEVICE void hand_over(int consumer, int box) {
    async_proxy_fence();
    warp_barrier();
    if (lane_index() == 0) filled(consumer, box).arrive();
  }

  /// The store thread says where each box of a tile lies, before they are `ready`.
  static HALFTILE_DEVICE void set_box(int consumer, int box, int offset) {
    kernel::store_shared(slot(consumer, box), offset);
  }
  static HALFTILE_DEVICE int box(int consumer, int box) { return kernel::load_shared<int>(slot(consumer, box)); }

  [[nodiscard]] HALFTILE_DEVICE int own_box(int consumer, int index) const {
    return first_own_box_ + (consumer * counts_.own_boxes + index) * tiled::kBoxBytes;
  }

  static HALFTILE_DEVICE int box_in_stage(const Pipeline& stage, int consumer, int index) {
    return stage.offset() + (index * kConsumers + consumer) * tiled::kBoxBytes;
  }

  /// One thread calls this.
  HALFTILE_DEVICE void init() const {
    stages_taken().init(multicast_.peers());
    HALFTILE_UNROLL
    for (int consumer = 0; consumer < kConsumers; ++consumer) {
      ready(consumer).init(1);
      HALFTILE_UNROLL
      for (int box = 0; box < tiled::kMaxBoxes; ++box) filled(consumer, box).init(kWarpgroupThreads / 32);
    }
  }

  /// The producer calls this after each tile. Its peers must know too, or they could release a stage while this block
  /// still counts the readers from before. They are told without a branch, as the producer's loop must stay uniform.
  HALFTILE_DEVICE void take_stages(Pipeline& pipeline) const {
    if (counts_.reused_stages == 0) return;
    HALFTILE_NO_UNROLL
    for (int i = 0; i < counts_.reused_stages; ++i, pipeline.advance()) {
      pipeline.wait_until_empty();
      if (elect_one()) pipeline.full().arrive();
    }
    warp_barrier();
    stages_taken().arrive_in_if(multicast_.is_peer(lane_index()), lane_index());
  }

  /// A store thread calls this once it has stored the boxes in the reused stages, of which `pipeline` is the first.
  HALFTILE_DEVICE void release_stages(Pipeline pipeline) const {
    if (counts_.reused_stages == 0) return;
    wait_for_tma_store_reads();
    HALFTILE_NO_UNROLL
    for (int i = 0; i < counts_.reused_stages; ++i, pipeline.advance()) {
      HALFTILE_NO_UNROLL
      for (int rank = 0; rank < multicast_.shape().count(); ++rank) {
        if (multicast_.is_peer(rank)) pipeline.empty().arrive_in(rank);
      }
    }
  }

 private:
  static HALFTILE_DEVICE int slot(int consumer, int box) { return filled(consumer, box).offset + kBarrierBytes / 2; }

  tiled::EpilogueBuffers counts_;
  int first_own_box_;
  Multicast multicast_;
};

}  // namespace halftile::gpu::hopper
