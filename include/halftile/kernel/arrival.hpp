// Counts the blocks of a launch that have come to some point, such as the end of their share of K. It is one word of
// scratch memory, which needs no clearing.
#pragma once

#include <cstdint>

#include <halftile/kernel/arch/simt.hpp>

namespace halftile::kernel::detail::inline HALFTILE_TARGET {

/// While in use, the word is a fixed tag above a count. Any other content means that no block has come yet, and the
/// last block wipes the tag. So a launch needs no memset before it, which would take as long as a small product does.
class ArrivalCounter {
 public:
  static constexpr int kMaxBlocks = 1 << 12;

  HALFTILE_DEVICE explicit ArrivalCounter(std::uint64_t* word) : word_(word) {}

  /// Sets the tag if no block has yet. Call it early, so that its latency hides behind other loads.
  HALFTILE_DEVICE void prepare() const {
    if (thread_index() != 0) return;
    const std::uint64_t seen = atomic_load(word_);
    if (seen / kMaxBlocks != kTag / kMaxBlocks) atomic_compare_swap(word_, seen, kTag);
  }

  /// Called by whole blocks, of which there are `blocks`. Returns how many came before. The last then sees all that the
  /// others wrote before their call. Uses four bytes of shared memory at `offset`, between two barriers of its own and
  /// the caller's next.
  [[nodiscard]] HALFTILE_DEVICE int arrive(int blocks, int offset) const {
    barrier();
    if (thread_index() == 0) {
      device_fence();
      const auto earlier = static_cast<int>(atomic_add(word_, 1) - kTag);
      if (earlier == blocks - 1) {
        atomic_store(word_, 0);
        device_fence();
      }
      store_shared<int>(offset, earlier);
    }
    barrier();
    return load_shared<int>(offset);
  }

  [[nodiscard]] HALFTILE_DEVICE bool is_last_of(int blocks, int offset) const {
    return arrive(blocks, offset) == blocks - 1;
  }

  /// Call it before `arrive`, after which the block sees what those wrote. They must be running already, or they might
  /// wait for this block's place on the chip.
  HALFTILE_DEVICE void wait_for(int blocks) const {
    if (thread_index() != 0) return;
    while (atomic_load(word_) < kTag + blocks) {
    }
    device_fence();
  }

 private:
  // Signalling NaNs as f32, which no arithmetic leaves behind. Random bytes match with a chance of 2^-52.
  static constexpr std::uint64_t kTag = 0xff9d'3c57'7fa6'b000;

  std::uint64_t* word_;
};

}  // namespace halftile::kernel::detail::inline HALFTILE_TARGET
