// Math on bytes packed in words, with the same results on the host, CUDA and CDNA. Each function is the chip's own
// instruction where it has one. Byte 0 is the lowest, and sums wrap.
#pragma once

#include <cstdint>

#include <halftile/kernel/arch/float16.hpp>

namespace halftile::kernel {

namespace bytes_detail {

/// 0xff in each byte that is not 0.
HALFTILE_HOST_DEVICE std::uint32_t nonzero_bytes(std::uint32_t word) {
  return ((((word & 0x7f7f7f7f) + 0x7f7f7f7f) | word) >> 7 & 0x01010101) * 0xff;
}

template <class Byte>
HALFTILE_HOST_DEVICE int byte_of(std::uint32_t word, int byte) {
  return static_cast<Byte>(word >> 8 * byte);
}

HALFTILE_HOST_DEVICE float round_to_even(float x) {
#if defined(__CUDA_ARCH__)
  return rintf(x);
#else
  return __builtin_rintf(x);
#endif
}

/// Adds `sad(bytes j to j + 3 of the window, field j)` to each 16-bit field j.
template <class Sad>
HALFTILE_HOST_DEVICE std::uint64_t slide(std::uint64_t window, std::uint64_t acc, const Sad& sad) {
  std::uint64_t fields = 0;
  HALFTILE_UNROLL
  for (int j = 0; j < 4; ++j) {
    const std::uint32_t sum =
        sad(static_cast<std::uint32_t>(window >> 8 * j), static_cast<std::uint32_t>(acc >> 16 * j));
    fields |= std::uint64_t{sum & 0xffff} << 16 * j;
  }
  return fields;
}

}  // namespace bytes_detail

/// acc + Σ |aᵢ - bᵢ|
HALFTILE_HOST_DEVICE std::uint32_t sad_u8(std::uint32_t a, std::uint32_t b, std::uint32_t acc = 0) {
#if defined(__HIP_DEVICE_COMPILE__)
  return __builtin_amdgcn_sad_u8(a, b, acc);
#elif defined(__CUDA_ARCH__)
  asm("vabsdiff4.u32.u32.u32.add %0, %1, %2, %0;" : "+r"(acc) : "r"(a), "r"(b));
  return acc;
#else
  for (int i = 0; i < 4; ++i) {
    acc += __builtin_abs(bytes_detail::byte_of<std::uint8_t>(a, i) - bytes_detail::byte_of<std::uint8_t>(b, i));
  }
  return acc;
#endif
}

/// acc + (Σ |aᵢ - bᵢ| << 16)
HALFTILE_HOST_DEVICE std::uint32_t sad_hi_u8(std::uint32_t a, std::uint32_t b, std::uint32_t acc = 0) {
#if defined(__HIP_DEVICE_COMPILE__)
  return __builtin_amdgcn_sad_hi_u8(a, b, acc);
#else
  return acc + (sad_u8(a, b) << 16);
#endif
}

/// As `sad_u8`, without the bytes that are 0 in `b`.
HALFTILE_HOST_DEVICE std::uint32_t msad_u8(std::uint32_t a, std::uint32_t b, std::uint32_t acc = 0) {
#if defined(__HIP_DEVICE_COMPILE__)
  return __builtin_amdgcn_msad_u8(a, b, acc);
#else
  return sad_u8(a & bytes_detail::nonzero_bytes(b), b, acc);
#endif
}

/// Adds the SAD of the window's bytes j to j + 3 with `b` to 16-bit field j of `acc`. No field carries into the next.
HALFTILE_HOST_DEVICE std::uint64_t qsad_pk_u16_u8(std::uint64_t window, std::uint32_t b, std::uint64_t acc = 0) {
#if defined(__HIP_DEVICE_COMPILE__)
  return __builtin_amdgcn_qsad_pk_u16_u8(window, b, acc);
#else
  return bytes_detail::slide(window, acc, [b](std::uint32_t a, std::uint32_t field) { return sad_u8(a, b, field); });
#endif
}

/// As `qsad_pk_u16_u8`, without the bytes that are 0 in `b`.
HALFTILE_HOST_DEVICE std::uint64_t mqsad_pk_u16_u8(std::uint64_t window, std::uint32_t b, std::uint64_t acc = 0) {
#if defined(__HIP_DEVICE_COMPILE__)
  return __builtin_amdgcn_mqsad_pk_u16_u8(window, b, acc);
#else
  return bytes_detail::slide(window, acc, [b](std::uint32_t a, std::uint32_t field) { return msad_u8(a, b, field); });
#endif
}

/// acc + Σ aᵢ·bᵢ, which saturates with `clamp`.
HALFTILE_HOST_DEVICE std::uint32_t udot4(std::uint32_t a, std::uint32_t b, std::uint32_t acc = 0, bool clamp = false) {
#if defined(__HIP_DEVICE_COMPILE__)
  return clamp ? __builtin_amdgcn_udot4(a, b, acc, true) : __builtin_amdgcn_udot4(a, b, acc, false);
#else
  std::uint32_t sum = acc;
#if defined(__CUDA_ARCH__)
  sum = __dp4a(a, b, acc);
#else
  for (int i = 0; i < 4; ++i)
    sum += bytes_detail::byte_of<std::uint8_t>(a, i) * bytes_detail::byte_of<std::uint8_t>(b, i);
#endif
  return clamp && sum < acc ? UINT32_MAX : sum;
#endif
}

/// As `udot4`, on signed bytes.
HALFTILE_HOST_DEVICE std::int32_t sdot4(std::uint32_t a, std::uint32_t b, std::int32_t acc = 0, bool clamp = false) {
#if defined(__HIP_DEVICE_COMPILE__)
  return clamp ? __builtin_amdgcn_sdot4(a, b, acc, true) : __builtin_amdgcn_sdot4(a, b, acc, false);
#elif defined(__CUDA_ARCH__)
  if (!clamp) return __dp4a(static_cast<int>(a), static_cast<int>(b), acc);
  asm("add.sat.s32 %0, %0, %1;" : "+r"(acc) : "r"(__dp4a(static_cast<int>(a), static_cast<int>(b), 0)));
  return acc;
#else
  std::int64_t sum = acc;
  for (int i = 0; i < 4; ++i)
    sum += bytes_detail::byte_of<std::int8_t>(a, i) * bytes_detail::byte_of<std::int8_t>(b, i);
  return !clamp || sum == static_cast<std::int32_t>(sum) ? static_cast<std::int32_t>(sum)
         : sum < 0                                       ? INT32_MIN
                                                         : INT32_MAX;
#endif
}

/// acc + a₀b₀ + a₁b₁, for two f16 in each word. Devices may round differently, within 2⁻²² of the terms' magnitudes.
HALFTILE_HOST_DEVICE float fdot2(std::uint32_t a, std::uint32_t b, float acc = 0) {
#if defined(__gfx942__) || defined(__gfx950__)  // Earlier chips take this instruction's subnormal inputs for zeros.
  using Pair = _Float16 __attribute__((ext_vector_type(2)));
  return __builtin_amdgcn_fdot2(bit_cast<Pair>(a), bit_cast<Pair>(b), acc, false);
#else
  return acc + (unpack_pair<Half>(a, 0) * unpack_pair<Half>(b, 0) + unpack_pair<Half>(a, 1) * unpack_pair<Half>(b, 1));
#endif
}

/// `word` with one byte replaced by `x`: rounded to the nearest even, clamped to 0..255, and 0 for NaN. The lowest two
/// bits of `byte` choose it.
HALFTILE_HOST_DEVICE std::uint32_t cvt_pk_u8_f32(float x, std::uint32_t byte, std::uint32_t word = 0) {
  // Before AMD's instruction too, as its descriptions disagree on how it rounds.
  const float whole = bytes_detail::round_to_even(x > 0 ? (x < 255 ? x : 255) : 0);
#if defined(__HIP_DEVICE_COMPILE__)
  return __builtin_amdgcn_cvt_pk_u8_f32(whole, byte, word);
#else
  const std::uint32_t shift = byte % 4 * 8;
  return (word & ~(0xffU << shift)) | static_cast<std::uint32_t>(whole) << shift;
#endif
}

}  // namespace halftile::kernel
