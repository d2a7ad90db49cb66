// A store of 16 bytes that stays one instruction. nvcc may split a plain one, and each half then writes half sectors.
#pragma once

#include <halftile/kernel/arch/simt.hpp>

namespace halftile::kernel::detail::inline HALFTILE_TARGET {

/// `to` is global memory, aligned to 16 bytes.
template <class T>
HALFTILE_DEVICE void store_chunk(void* to, const Chunk<T>& chunk) {
#if defined(__CUDACC__)
  const auto words = bit_cast<uint4>(chunk);
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(to)), "r"(words.x),
               "r"(words.y), "r"(words.z), "r"(words.w)
               : "memory");
#elif defined(__HIP__)
  using Words = hip_detail::Whole<Chunk<T> >;
  *static_cast<Words*>(to) = bit_cast<Words>(chunk);
#else
  *static_cast<Chunk<T>*>(to) = chunk;
#endif
}

}  // namespace halftile::kernel::detail::inline HALFTILE_TARGET
