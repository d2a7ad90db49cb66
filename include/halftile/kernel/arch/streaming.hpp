// A load of data that is read once, which the caches then drop first.
#pragma once

#include <cstdint>

#include <halftile/kernel/arch/simt.hpp>

namespace halftile::kernel::detail::inline HALFTILE_TARGET {

/// T has 16 bytes, and is aligned to them.
template <class T>
HALFTILE_DEVICE T load_streaming(const T* from) {
  static_assert(alignof(T) == 16);
#if defined(__CUDACC__)
  return bit_cast<T>(__ldcs(reinterpret_cast<const uint4*>(from)));
#else
  return *from;
#endif
}

}  // namespace halftile::kernel::detail::inline HALFTILE_TARGET
