// What the array kernels share, in terms of an `Arch`; arch/portable_arrays.cpp says what one provides. The rule of
// cpu/kernels/vector.hpp holds here too: every function is always inlined or a template of an `Arch`.
#pragma once

#include <cstdint>

#include "cpu/isa/array_kernels.hpp"
#include "cpu/matmul/vector.hpp"

namespace halftile::detail::cpu {

/// The base of an `Arch`.
template <int kBytes>
struct VectorTypes {
  static constexpr int kLanes = kBytes / 4;

  using Bytes [[gnu::vector_size(kBytes)]] = std::uint8_t;
  using Shorts [[gnu::vector_size(kBytes)]] = std::uint16_t;
  using SignedShorts [[gnu::vector_size(kBytes)]] = std::int16_t;
  using Words [[gnu::vector_size(kBytes)]] = std::uint32_t;
  using Ints [[gnu::vector_size(kBytes)]] = std::int32_t;
  using Longs [[gnu::vector_size(kBytes)]] = std::uint64_t;
  using Floats [[gnu::vector_size(kBytes)]] = float;
};

template <class Vector>
HALFTILE_INLINE Vector lesser(Vector a, Vector b) {
  return a < b ? a : b;
}

template <class Vector>
HALFTILE_INLINE Vector greater(Vector a, Vector b) {
  return a > b ? a : b;
}

/// Asks for the cache line this far after the one being read, which may lie outside the operand.
HALFTILE_INLINE void prefetch_ahead(const void* reading, int bytes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(reading) + bytes));
}

}  // namespace halftile::detail::cpu
