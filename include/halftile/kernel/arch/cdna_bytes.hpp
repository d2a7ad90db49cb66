// The 8-bit matrix instructions of AMD CDNA. The accumulators' type chooses between them: int for int8, and float for
// the chip's own fp8, which `native_fp8` makes. kSide is 16 or 32. A `Four` holds eight bytes, and an `Eight` sixteen.
#pragma once

#include <cstdint>
#include <type_traits>

#include <halftile/kernel/arch/cdna.hpp>
#include <halftile/kernel/arch/pairs.hpp>

namespace halftile::kernel::inline HALFTILE_TARGET::cdna {

/// gfx942's e4m3 is fnuz, in which a byte is worth half as much as in OCP's.
#if defined(__gfx942__) || defined(HALFTILE_EMULATED)
inline constexpr bool kFp8IsFnuz = true;
#else
inline constexpr bool kFp8IsFnuz = false;
#endif

/// Four of OCP's e4m3 as the chip takes them. Only with `kKeepNaN` may they be NaN.
template <bool kKeepNaN>
HALFTILE_DEVICE std::uint32_t native_fp8(std::uint32_t bytes) {
  if (!kFp8IsFnuz) return bytes;
  // In fnuz, 0x80 is the NaN rather than -0, and 0x7f and 0xff are numbers.
  const std::uint32_t magnitudes = bytes & 0x7f7f7f7f;
  const std::uint32_t numbers = magnitudes | (bytes & (magnitudes + 0x7f7f7f7f) & 0x80808080);
  if (!kKeepNaN) return numbers;
  const std::uint32_t nans = (magnitudes + 0x01010101) & 0x80808080;
  return (numbers | nans) - (nans - (nans >> 7));
}

/// `byte_mfma` on OCP's e4m3 for chips without it: each word becomes four f16, and takes one MFMA.
template <int kSide>
HALFTILE_DEVICE void expanded_fp8_mfma(Sums<kSide>& d, Four a, Four b) {
  const auto expand = [](std::uint32_t bytes) {
    return Four{{expand_fp8<Half, true>(spread_bytes(bytes)), expand_fp8<Half, true>(spread_bytes(bytes >> 16))}};
  };
  HALFTILE_UNROLL
  for (int word = 0; word < 2; ++word) mfma<Half, kSide>(d, expand(a.words[word]), expand(b.words[word]));
}

#if defined(HALFTILE_EMULATED)

namespace cdna_detail {

template <class Sum>
inline constexpr DType kInputOf = std::is_same_v<Sum, int> ? DType::int8 : DType::fp8;

}  // namespace cdna_detail

template <int kSide, class Sum>
void byte_mfma(Sum (&d)[kSide * kSide / 64], Four a, Four b, machine::Site site = machine::Site::caller()) {
  machine::multiply({kSide == 16 ? &kByteMfma16 : &kByteMfma32, cdna_detail::kInputOf<Sum>, d, a.words, b.words}, site);
}

template <int kSide, class Sum>
void byte_smfmac(Sum (&d)[kSide * kSide / 64], Four a, Eight b, std::uint32_t index,
                 machine::Site site = machine::Site::caller()) {
  const auto words = bit_cast<Chunk<std::uint32_t>>(b);
  machine::multiply(
      {kSide == 16 ? &kByteSmfmac16 : &kByteSmfmac32, cdna_detail::kInputOf<Sum>, d, a.words, words.items, index},
      site);
}

#else

/// d += a (16x32 or 32x16) · b
template <int kSide, class Sum>
HALFTILE_DEVICE void byte_mfma(Sum (&d)[kSide * kSide / 64], Four a, Four b) {
  constexpr bool kInt8 = std::is_same_v<Sum, int>;
#if defined(__gfx908__) || defined(__gfx90a__)
  if constexpr (kInt8) {  // Their instructions are half as deep.
    HALFTILE_UNROLL
    for (int word = 0; word < 2; ++word) {
      const auto x = static_cast<int>(a.words[word]);
      const auto y = static_cast<int>(b.words[word]);
      cdna_detail::update(d, [&](auto c) {
        if constexpr (kSide == 16) return __builtin_amdgcn_mfma_i32_16x16x16i8(x, y, c, 0, 0, 0);
        if constexpr (kSide == 32) return __builtin_amdgcn_mfma_i32_32x32x8i8(x, y, c, 0, 0, 0);
      });
    }
  } else {
    expanded_fp8_mfma<kSide>(d, a, b);
  }
#else
  const auto x = bit_cast<std::int64_t>(a);
  const auto y = bit_cast<std::int64_t>(b);
  cdna_detail::update(d, [&](auto c) {
    if constexpr (kInt8 && kSide == 16) return __builtin_amdgcn_mfma_i32_16x16x32_i8(x, y, c, 0, 0, 0);
    if constexpr (kInt8 && kSide == 32) return __builtin_amdgcn_mfma_i32_32x32x16_i8(x, y, c, 0, 0, 0);
    if constexpr (!kInt8 && kSide == 16) return __builtin_amdgcn_mfma_f32_16x16x32_fp8_fp8(x, y, c, 0, 0, 0);
    if constexpr (!kInt8 && kSide == 32) return __builtin_amdgcn_mfma_f32_32x32x16_fp8_fp8(x, y, c, 0, 0, 0);
  });
#endif
}

#endif

/// `byte_smfmac` for chips without it: a lane's four groups are spread out with zeros, and take two `byte_mfma`.
template <int kSide, class Sum>
HALFTILE_DEVICE void expanded_byte_smfmac(Sum (&d)[kSide * kSide / 64], Four a, Eight b, std::uint32_t index) {
  const auto dense = [&](int group) {
    const std::uint32_t kept = a.words[group / 2] >> (group % 2 * 16);
    const std::uint32_t metadata = index >> (4 * group);
    return (kept & 0xff) << (8 * (metadata & 3)) | (kept >> 8 & 0xff) << (2 * (metadata & 12));
  };
  HALFTILE_UNROLL
  for (int half = 0; half < 2; ++half) byte_mfma<kSide>(d, {{dense(2 * half), dense(2 * half + 1)}}, b.halves[half]);
}

#if !defined(HALFTILE_EMULATED)

/// d += a (16x64 or 32x32, 2:4) · b. The low half of `index` is the sparsity metadata of the lane's four groups.
template <int kSide, class Sum>
HALFTILE_DEVICE void byte_smfmac(Sum (&d)[kSide * kSide / 64], Four a, Eight b, std::uint32_t index) {
#if defined(__gfx908__) || defined(__gfx90a__)
  expanded_byte_smfmac<kSide>(d, a, b, index);
#else
  const auto x = bit_cast<hip_detail::Vector<int, 2>>(a);
  const auto y = bit_cast<hip_detail::Vector<int, 4>>(b);
  const auto i = static_cast<int>(index);
  cdna_detail::update(d, [&](auto c) {
    constexpr bool kInt8 = std::is_same_v<Sum, int>;
    if constexpr (kInt8 && kSide == 16) return __builtin_amdgcn_smfmac_i32_16x16x64_i8(x, y, c, i, 0, 0);
    if constexpr (kInt8 && kSide == 32) return __builtin_amdgcn_smfmac_i32_32x32x32_i8(x, y, c, i, 0, 0);
    if constexpr (!kInt8 && kSide == 16) return __builtin_amdgcn_smfmac_f32_16x16x64_fp8_fp8(x, y, c, i, 0, 0);
    if constexpr (!kInt8 && kSide == 32) return __builtin_amdgcn_smfmac_f32_32x32x32_fp8_fp8(x, y, c, i, 0, 0);
  });
#endif
}

#endif

}  // namespace halftile::kernel::inline HALFTILE_TARGET::cdna
