// What Hopper adds to pairs.hpp, for turning codes into two f16 or two bf16 in a word.
#pragma once

#include <cstdint>
#include <type_traits>

#include <halftile/kernel/arch/pairs.hpp>

namespace halftile::kernel::detail::sm90 {

/// To within the positive `limits`.
template <class T>
HALFTILE_DEVICE std::uint32_t clamp_pairs(std::uint32_t a, std::uint32_t limits) {
  static_assert(kIsFloat16<T>, "this instruction takes Half or BFloat16");
  if constexpr (std::is_same_v<T, Half>) {
    asm("min.xorsign.abs.f16x2 %0, %0, %1;" : "+r"(a) : "r"(limits));
  } else {
    asm("min.xorsign.abs.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(limits));
  }
  return a;
}

/// The low (0) or high (1) half in both. Arithmetic on the result takes it straight from the pair, for free.
HALFTILE_DEVICE std::uint32_t broadcast(std::uint32_t pair, int half) {
  std::uint16_t halves[2];
  asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(pair));
  asm("mov.b32 %0, {%1, %1};" : "=r"(pair) : "h"(halves[half]));
  return pair;
}

/// (bits & mask) | fill. The compiler takes two instructions for it if both are constants.
HALFTILE_DEVICE std::uint32_t mask_and_fill(std::uint32_t bits, std::uint32_t mask, std::uint32_t fill) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(bits) : "r"(mask), "r"(fill));
  return bits;
}

/// Byte i of the result is the byte of `low` (0 to 3) or `high` (4 to 7) that nibble i of the selector names, or with 8
/// added, its sign in all bits.
HALFTILE_DEVICE std::uint32_t permute_bytes(std::uint32_t low, std::uint32_t high, std::uint32_t selector) {
  asm("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(selector));
  return low;
}

HALFTILE_DEVICE std::uint32_t fp8_pair_to_f16(std::uint16_t codes) {
  std::uint32_t pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(codes));
  return pair;
}

}  // namespace halftile::kernel::detail::sm90
