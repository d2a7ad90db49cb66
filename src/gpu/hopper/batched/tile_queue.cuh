// The ring of tiles in shared memory, through which the scheduler tells the other roles what to work on.
#pragma once

#include <cstdint>

#include "core/batch.hpp"
#include "gpu/hopper/device.cuh"

namespace halftile::gpu::hopper::batched {

using detail::Batch;

/// Some rows and columns of a member's result.
struct alignas(16) MemberTile {
  Position corner;
  int cols;  ///< Exactly those that it stores. None ends the queue.
};

/// One thread's place in the ring. A slot is free again once the store threads are done with its tile, as they are
/// last.
class TileQueue {
 public:
  /// Its mbarriers and slots lie in the gaps that the pipeline and the boxes leave, and so does a spare word for each
  /// lane.
  static constexpr int kFirstBarrier = 256;
  static constexpr int kSpareWords = 384;

  /// One thread calls this.
  static HALFTILE_DEVICE void init(int store_threads) {
    HALFTILE_UNROLL
    for (TileQueue slot; slot.count_ < kSlots; slot.advance()) {
      slot.full().init(1);
      slot.empty().init(store_threads);
    }
  }

  /// The scheduler's whole warp calls this. Lane i gives the member's offset in array i.
  HALFTILE_DEVICE void push(MemberTile tile, std::int64_t offset) {
    empty().wait(parity() ^ 1);
    if (lane_index() < Batch::kArrays) kernel::store_shared(offset_of(lane_index()), offset);
    if (lane_index() == 0) kernel::store_shared(slot(), tile);
    warp_barrier();
    if (lane_index() == 0) full().arrive();
    advance();
  }

  /// False if there are no more tiles.
  [[nodiscard]] HALFTILE_DEVICE bool wait() const {
    full().wait(parity());
    return tile().cols > 0;
  }

  [[nodiscard]] HALFTILE_DEVICE MemberTile tile() const { return kernel::load_shared<MemberTile>(slot()); }

  /// In bytes. That of `up` counts from A, and without a gate it is A's own.
  [[nodiscard]] HALFTILE_DEVICE std::int64_t offset(int array) const {
    return kernel::load_shared<std::int64_t>(offset_of(array));
  }

  /// Of the tiles before this one.
  [[nodiscard]] HALFTILE_DEVICE unsigned count() const { return count_; }
  [[nodiscard]] HALFTILE_DEVICE bool is_first() const { return count_ == 0; }
  HALFTILE_DEVICE void release() const { empty().arrive(); }
  HALFTILE_DEVICE void advance() { ++count_; }

 private:
  static constexpr int kSlots = 4;
  static constexpr int kSlotBytes = sizeof(MemberTile) + sizeof(Batch::Offsets);
  static constexpr int kFirstSlot = kBarrierBytes - kSlots * kSlotBytes;

  [[nodiscard]] HALFTILE_DEVICE int index() const { return static_cast<int>(count_ % kSlots); }
  [[nodiscard]] HALFTILE_DEVICE std::uint32_t parity() const { return count_ / kSlots % 2; }
  [[nodiscard]] HALFTILE_DEVICE Mbarrier full() const { return {kFirstBarrier + 2 * index() * Mbarrier::kBytes}; }
  [[nodiscard]] HALFTILE_DEVICE Mbarrier empty() const { return {full().offset + Mbarrier::kBytes}; }
  [[nodiscard]] HALFTILE_DEVICE int slot() const { return kFirstSlot + index() * kSlotBytes; }
  [[nodiscard]] HALFTILE_DEVICE int offset_of(int array) const {
    return slot() + static_cast<int>(sizeof(MemberTile) + sizeof(std::int64_t) * array);
  }

  unsigned count_ = 0;
};

}  // namespace halftile::gpu::hopper::batched
