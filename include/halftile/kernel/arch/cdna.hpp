// The 16-bit matrix instructions of AMD CDNA. T is Half or BFloat16, and kSide is 16 or 32. lane_map.hpp says which
// lane holds what.
#pragma once

#include <cstdint>
#include <type_traits>

#include <halftile/kernel/arch/float16.hpp>
#include <halftile/kernel/arch/simt.hpp>

namespace halftile::kernel::inline HALFTILE_TARGET::cdna {

/// One lane's accumulators for a kSide x kSide result.
template <int kSide>
using Sums = float[kSide * kSide / 64];

/// Four and eight 16-bit elements.
struct alignas(8) Four {
  std::uint32_t words[2];
};
struct alignas(16) Eight {
  Four halves[2];
};

#if defined(HALFTILE_EMULATED)

template <class T, int kSide>
void mfma(Sums<kSide>& d, Four a, Four b, machine::Site site = machine::Site::caller()) {
  machine::multiply({kSide == 16 ? &kMfma16 : &kMfma32, emulated_detail::kDType<T>, d, a.words, b.words}, site);
}

template <class T, int kSide>
void smfmac(Sums<kSide>& d, Four a, Eight b, std::uint32_t index, machine::Site site = machine::Site::caller()) {
  const auto words = bit_cast<Chunk<std::uint32_t>>(b);
  machine::multiply({kSide == 16 ? &kSmfmac16 : &kSmfmac32, emulated_detail::kDType<T>, d, a.words, words.items, index},
                    site);
}

#else

namespace cdna_detail {

/// Registers as the vector that a builtin takes.
template <class T, int kCount, class Registers>
HALFTILE_DEVICE auto operand(const Registers& registers) {
  static_assert(kernel::detail::kIsFloat16<T>, "this instruction takes Half or BFloat16");
  return bit_cast<hip_detail::Vector<std::conditional_t<std::is_same_v<T, Half>, _Float16, short>, kCount>>(registers);
}

/// d = instruction(d), as a vector.
template <class Sum, int kCount, class Instruction>
HALFTILE_DEVICE void update(Sum (&d)[kCount], Instruction instruction) {
  hip_detail::Vector<Sum, kCount> acc;
  HALFTILE_UNROLL
  for (int i = 0; i < kCount; ++i) acc[i] = d[i];
  acc = instruction(acc);
  HALFTILE_UNROLL
  for (int i = 0; i < kCount; ++i) d[i] = acc[i];
}

}  // namespace cdna_detail

/// d += a (16x16 or 32x8) · b
template <class T, int kSide>
HALFTILE_DEVICE void mfma(Sums<kSide>& d, Four a, Four b) {
  const auto x = cdna_detail::operand<T, 4>(a);
  const auto y = cdna_detail::operand<T, 4>(b);
  cdna_detail::update(d, [&](auto c) {
    if constexpr (std::is_same_v<T, Half>) {
      if constexpr (kSide == 16) return __builtin_amdgcn_mfma_f32_16x16x16f16(x, y, c, 0, 0, 0);
      if constexpr (kSide == 32) return __builtin_amdgcn_mfma_f32_32x32x8f16(x, y, c, 0, 0, 0);
    } else {
#if defined(__gfx908__)  // Its bf16 instructions are half as deep.
      if constexpr (kSide == 16) {
        c = __builtin_amdgcn_mfma_f32_16x16x8bf16(x.lo, y.lo, c, 0, 0, 0);
        return __builtin_amdgcn_mfma_f32_16x16x8bf16(x.hi, y.hi, c, 0, 0, 0);
      } else {
        c = __builtin_amdgcn_mfma_f32_32x32x4bf16(x.lo, y.lo, c, 0, 0, 0);
        return __builtin_amdgcn_mfma_f32_32x32x4bf16(x.hi, y.hi, c, 0, 0, 0);
      }
#else
      if constexpr (kSide == 16) return __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(x, y, c, 0, 0, 0);
      if constexpr (kSide == 32) return __builtin_amdgcn_mfma_f32_32x32x8bf16_1k(x, y, c, 0, 0, 0);
#endif
    }
  });
}

#endif

/// `smfmac` for chips without it: each of a lane's two groups is spread out with zeros, and takes one MFMA.
template <class T, int kSide>
HALFTILE_DEVICE void expanded_smfmac(Sums<kSide>& d, Four a, Eight b, std::uint32_t index) {
  HALFTILE_UNROLL
  for (int group = 0; group < 2; ++group) {
    const std::uint64_t kept = a.words[group];
    const std::uint32_t metadata = index >> (4 * group);
    const std::uint64_t dense = (kept & 0xffff) << (16 * (metadata & 3)) | kept >> 16 << (4 * (metadata & 12));
    mfma<T, kSide>(d, bit_cast<Four>(dense), b.halves[group]);
  }
}

#if !defined(HALFTILE_EMULATED)

/// d += a (16x32 or 32x16, 2:4) · b. The low byte of `index` is the sparsity metadata of the lane's two groups.
template <class T, int kSide>
HALFTILE_DEVICE void smfmac(Sums<kSide>& d, Four a, Eight b, std::uint32_t index) {
#if defined(__gfx908__) || defined(__gfx90a__)
  expanded_smfmac<T, kSide>(d, a, b, index);
#else
  const auto x = cdna_detail::operand<T, 4>(a);
  const auto y = cdna_detail::operand<T, 8>(b);
  const auto i = static_cast<int>(index);
  cdna_detail::update(d, [&](auto c) {
    constexpr bool kHalf = std::is_same_v<T, Half>;
    if constexpr (kHalf && kSide == 16) return __builtin_amdgcn_smfmac_f32_16x16x32_f16(x, y, c, i, 0, 0);
    if constexpr (kHalf && kSide == 32) return __builtin_amdgcn_smfmac_f32_32x32x16_f16(x, y, c, i, 0, 0);
    if constexpr (!kHalf && kSide == 16) return __builtin_amdgcn_smfmac_f32_16x16x32_bf16(x, y, c, i, 0, 0);
    if constexpr (!kHalf && kSide == 32) return __builtin_amdgcn_smfmac_f32_32x32x16_bf16(x, y, c, i, 0, 0);
  });
#endif
}

#endif

}  // namespace halftile::kernel::inline HALFTILE_TARGET::cdna
