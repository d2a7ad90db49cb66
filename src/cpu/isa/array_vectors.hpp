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
  using SignedLongs [[gnu::vector_size(kBytes)]] = std::int64_t;
  using Floats [[gnu::vector_size(kBytes)]] = float;
  using Doubles [[gnu::vector_size(kBytes)]] = double;
  using Real = float;
};

/// An `Arch` with lanes of 64 bits, for reductions.
template <class Arch>
struct Wide {
  static constexpr int kLanes = Arch::kLanes / 2;

  using Words = typename Arch::Longs;
  using Ints = typename Arch::SignedLongs;
  using Floats = typename Arch::Doubles;
  using Real = double;

  HALFTILE_INLINE static Floats fold(const Floats (&vectors)[kLanes]) { return Arch::fold(vectors); }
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
HALFTILE_INLINE void prefetch_ahead(const void* reading, std::int64_t bytes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(reading) + bytes));
}

}  // namespace halftile::detail::cpu
