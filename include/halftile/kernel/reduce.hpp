// Reductions over the lanes of a wave and the threads of a block.
//
// The operator must be associative, but need not be commutative: it merges neighbours, then neighbouring results, and
// so on, with the lower threads' value on the left. That tree is the same in waves of 32 and of 64 lanes, so a float
// sum has the same bits on every target. T is any trivially copyable type, and every thread gets the result.
#pragma once

#include <cstdint>

#include <halftile/kernel/arch/simt.hpp>

namespace halftile::kernel::inline HALFTILE_TARGET {

namespace reduce_detail {

/// Merges with the lane whose index differs in the bit `mask`. Without a right value, both lanes get the left one.
template <class T, class Op>
HALFTILE_DEVICE T merge_lanes(T value, Op op, int mask, bool has_right) {
  std::uint32_t words[(sizeof(T) + 3) / 4] = {};
  __builtin_memcpy(words, &value, sizeof(T));
  HALFTILE_UNROLL
  for (std::uint32_t& word : words) word = shuffle_xor(word, mask);
  T other = value;
  __builtin_memcpy(&other, words, sizeof(T));
  if ((thread_index() & mask) == 0) return has_right ? op(value, other) : value;
  return has_right ? op(other, value) : other;
}

/// Reduces each group of `waves` consecutive waves. Every lane must come with its own wave's result.
template <class T, class Op>
HALFTILE_DEVICE T merge_waves(T value, Op op, int waves, int shared_offset) {
  if (waves <= 1) return value;
  const int wave = thread_index() / kWaveLanes;
  const int lane = thread_index() % kWaveLanes;
  if (lane == 0) store_shared(shared_offset + wave * static_cast<int>(sizeof(T)), value);
  barrier();
  int span = 2;
  while (span < waves) span *= 2;
  const int slot = lane & (span - 1);
  if (slot < waves) value = load_shared<T>(shared_offset + (wave - wave % waves + slot) * static_cast<int>(sizeof(T)));
  for (int mask = 1; mask < span; mask *= 2) value = merge_lanes(value, op, mask, ((slot | mask) & -mask) < waves);
  barrier();  // The caller may use the shared memory again at once.
  return value;
}

}  // namespace reduce_detail

/// Called by whole waves. `lanes` is a power of two; each group of that many is reduced by itself.
template <class T, class Op>
HALFTILE_DEVICE T wave_reduce(T value, Op op, int lanes = kWaveLanes) {
  HALFTILE_UNROLL
  for (int mask = 1; mask < kWaveLanes; mask *= 2) {
    if (mask < lanes) value = reduce_detail::merge_lanes(value, op, mask, true);
  }
  return value;
}

/// The shared memory that `block_reduce` takes in a block of this many threads.
template <class T>
constexpr int block_reduce_bytes(int block_threads) {
  return block_threads / kWaveLanes * static_cast<int>(sizeof(T));
}

/// Called by whole blocks. `threads` is the block's size, in whole waves; or a power of two that divides it, and then
/// each group of that many is reduced by itself. Uses shared memory from `shared_offset` on, which is aligned to T.
template <class T, class Op>
HALFTILE_DEVICE T block_reduce(T value, Op op, int threads, int shared_offset = 0) {
  return reduce_detail::merge_waves(wave_reduce(value, op, threads), op, threads / kWaveLanes, shared_offset);
}

}  // namespace halftile::kernel::inline HALFTILE_TARGET
