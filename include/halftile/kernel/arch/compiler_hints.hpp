// Plain arithmetic, written so that nvcc leaves it as it is.
#pragma once

#include <cstddef>
#include <cstdint>

#include <halftile/kernel/arch/simt.hpp>

namespace halftile::kernel::detail::inline HALFTILE_TARGET {

/// `from + count * stride` in global memory, by one instruction. Left to itself, nvcc may multiply in 64 bits.
HALFTILE_DEVICE const std::byte* strides_after(const std::byte* from, int count, int stride) {
#if defined(__CUDA_ARCH__)
  asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(from) : "r"(count), "r"(stride));
  __builtin_assume(__isGlobal(from));
  return from;
#else
  return from + std::int64_t{count} * stride;
#endif
}

/// Keeps nvcc from computing the value again in each step of a loop, to save its registers.
HALFTILE_DEVICE std::int64_t pinned(std::int64_t value) {
#if defined(__CUDA_ARCH__)
  asm volatile("" : "+l"(value));
#endif
  return value;
}

}  // namespace halftile::kernel::detail::inline HALFTILE_TARGET
