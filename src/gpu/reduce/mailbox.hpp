// Hands 64-bit values from the blocks that make them to the block that needs them, with no fence and no atomic, through
// scratch memory that needs no clearing.
#pragma once

#include <cstddef>
#include <cstdint>

#include <halftile/kernel/arch/simt.hpp>

namespace halftile::gpu::inline HALFTILE_TARGET {

/// A box has up to four slots, and a slot two words: the value, and the value under a seal. Until both have arrived
/// they do not fit each other, unless the old word happens to be the right one. Garbage fits with a chance of 2^-64,
/// and the reader breaks the seal. The same word of all boxes is contiguous, so that a wave's look takes few
/// transactions.
class Mailbox {
 public:
  HALFTILE_HOST_DEVICE Mailbox(std::byte* scratch, std::int64_t boxes)
      : words_(reinterpret_cast<std::uint64_t*>(scratch)), boxes_(boxes) {}

  template <class T>
  HALFTILE_DEVICE void post(std::int64_t box, int slot, T value) const {
    std::uint64_t bits = 0;
    __builtin_memcpy(&bits, &value, sizeof(T));
    kernel::atomic_store(word(box, 2 * slot), bits);
    kernel::atomic_store(word(box, 2 * slot + 1), bits ^ kSeal);
  }

  /// Waits for the first `count` slots; the other values are zeros. All are asked for at once, as each look takes a
  /// trip to memory.
  template <class T>
  HALFTILE_DEVICE void take(std::int64_t box, int count, T (&values)[4]) const {
    std::uint64_t seen[8];
    for (bool complete = false; !complete;) {
      HALFTILE_UNROLL
      for (int i = 0; i < 8; ++i) seen[i] = i / 2 < count ? kernel::atomic_load(word(box, i)) : i % 2 * kSeal;
      complete = true;
      HALFTILE_UNROLL
      for (int i = 0; i < 4; ++i) complete &= (seen[2 * i] ^ seen[2 * i + 1]) == kSeal;
    }
    HALFTILE_UNROLL
    for (int i = 0; i < 4; ++i) {
      __builtin_memcpy(&values[i], &seen[2 * i], sizeof(T));
      if (i < count) kernel::atomic_store(word(box, 2 * i + 1), seen[2 * i]);
    }
  }

 private:
  static constexpr std::uint64_t kSeal = 0xffa7'1c93'7f95'e36d;

  [[nodiscard]] HALFTILE_DEVICE std::uint64_t* word(std::int64_t box, int index) const {
    return words_ + index * boxes_ + box;
  }

  std::uint64_t* words_;
  std::int64_t boxes_;
};

}  // namespace halftile::gpu::inline HALFTILE_TARGET
