// Passes partial results of up to 128 bits from the blocks that compute them to the block that merges them. It needs no
// fence and no read-modify-write, and its scratch memory needs no clearing.
#pragma once

#include <cstddef>
#include <cstdint>

#include <halftile/kernel/arch/simt.hpp>

namespace halftile::gpu::inline HALFTILE_TARGET {

/// An entry has up to four slots. A slot has two words: the value, and a check word, which is the value XOR a constant.
/// The reader polls until the two agree, which garbage does with a chance of 2^-64. It then spoils the check word, so
/// that the next launch cannot mistake the slot for a new one. The same word of all entries is contiguous, so that a
/// wave's polls coalesce. A value of 128 bits has two such pairs.
class PartialResults {
 public:
  HALFTILE_HOST_DEVICE PartialResults(std::byte* scratch, std::int64_t entries)
      : words_(reinterpret_cast<std::uint64_t*>(scratch)), entries_(entries) {}

  template <class T>
  HALFTILE_DEVICE void publish(std::int64_t entry, int slot, T value) const {
    std::uint64_t bits[kPairs<T>] = {};
    __builtin_memcpy(bits, &value, sizeof(T));
    HALFTILE_UNROLL
    for (int i = 0; i < kPairs<T>; ++i) {
      kernel::atomic_store(word(entry, 2 * (slot * kPairs<T> + i)), bits[i]);
      kernel::atomic_store(word(entry, 2 * (slot * kPairs<T> + i) + 1), bits[i] ^ kCheckMask);
    }
  }

  /// Waits for the first `count` slots; the other values are zeros. All are polled together, as each poll
  /// costs the latency of memory.
  template <class T>
  HALFTILE_DEVICE void wait_for(std::int64_t entry, int count, T (&values)[4]) const {
    const int pairs = count * kPairs<T>;
    std::uint64_t seen[8 * kPairs<T>];
    for (bool complete = false; !complete;) {
      HALFTILE_UNROLL
      for (int i = 0; i < 8 * kPairs<T>; ++i) {
        seen[i] = i / 2 < pairs ? kernel::atomic_load(word(entry, i)) : i % 2 * kCheckMask;
      }
      complete = true;
      HALFTILE_UNROLL
      for (int i = 0; i < 4 * kPairs<T>; ++i) complete &= (seen[2 * i] ^ seen[2 * i + 1]) == kCheckMask;
    }
    HALFTILE_UNROLL
    for (int i = 0; i < 4 * kPairs<T>; ++i) {
      __builtin_memcpy(reinterpret_cast<char*>(&values[i / kPairs<T>]) + i % kPairs<T> * 8, &seen[2 * i],
                       sizeof(T) / kPairs<T>);
      if (i < pairs) kernel::atomic_store(word(entry, 2 * i + 1), seen[2 * i]);
    }
  }

 private:
  template <class T>
  static constexpr int kPairs = sizeof(T) > 8 ? 2 : 1;
  static constexpr std::uint64_t kCheckMask = 0xffa7'1c93'7f95'e36d;

  [[nodiscard]] HALFTILE_DEVICE std::uint64_t* word(std::int64_t entry, int index) const {
    return words_ + index * entries_ + entry;
  }

  std::uint64_t* words_;
  std::int64_t entries_;
};

}  // namespace halftile::gpu::inline HALFTILE_TARGET
