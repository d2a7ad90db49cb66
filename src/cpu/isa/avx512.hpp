// AVX-512 F, BW, DQ and VL: 32 registers of 16 floats. The tile sizes were measured on an AMD Zen 4 and an Intel
// Ice Lake.
#pragma once

#include <immintrin.h>

#include "cpu/matmul/vector.hpp"
#include "cpu/pack/packing.hpp"

namespace halftile::detail::cpu {

/// `Arch` is the type that derives from this one, which keeps these functions local to its file.
template <class Arch>
struct Avx512Base {
  using Floats = float __attribute__((vector_size(64)));
  using Words = std::uint32_t __attribute__((vector_size(64)));
  static constexpr int kLanes = 16;

  static constexpr int kBlockWords = 128 * 1024;
  static constexpr int kOuterBlockWords = kBlockWords;
  static constexpr int kOuterRows = 6;
  static constexpr int kOuterVectors = 4;
  static constexpr int kMaxDotCols = 14;
  static constexpr int kMaxDeepDotCols = 24;
  static constexpr int kMaxAxpyCols = 20;
  static constexpr int kDotRows = 6;
  static constexpr int permute_vectors(int cols) { return cols > 8 ? 1 : cols > 4 ? 2 : 4; }

  static Floats broadcast(const float* word) { return _mm512_set1_ps(*word); }
  static Floats multiply_add_floats(Floats a, Floats b, Floats sum) { return _mm512_fmadd_ps(a, b, sum); }
  static float add_lanes(Floats x) { return _mm512_reduce_add_ps(x); }
  static std::uint32_t max_lanes(Words words) { return _mm512_reduce_max_epu32(bit_cast<__m512i>(words)); }

  /// Reads 1 to 64 bytes, and pads them with zeros.
  static Floats load_first(const void* from, std::size_t bytes) {
    return bit_cast<Floats>(_mm512_maskz_loadu_epi8(~std::uint64_t{0} >> (64 - bytes), from));
  }

  static Words load_u8(const void* from) { return bit_cast<Words>(_mm512_cvtepu8_epi32(load<__m128i>(from))); }
  static Words load_u16(const void* from) { return bit_cast<Words>(_mm512_cvtepu16_epi32(load<__m256i>(from))); }
  static void store_u16(void* to, Words words) { store(to, _mm512_cvtepi32_epi16(bit_cast<__m512i>(words))); }
  static Floats load_f16(const Half* from) { return _mm512_cvtph_ps(load<__m256i>(from)); }
  static void store_f16(Half* to, Floats values) { store(to, _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT)); }

  static Words look_up(Words table, Words indices) {
    return bit_cast<Words>(_mm512_permutexvar_epi32(bit_cast<__m512i>(indices), bit_cast<__m512i>(table)));
  }

  static Words shuffle_bytes(Words from, Words indices) {
    return bit_cast<Words>(_mm512_shuffle_epi8(bit_cast<__m512i>(from), bit_cast<__m512i>(indices)));
  }

  // For int8 x int8, whose instructions here take bytes as they are. avx2_quantized.cpp says what these mean.
  static constexpr int kInt8Parts = 1;
  static Words signed_part(Words bytes, int /*part*/) { return bytes; }
  static Words unsigned_part(Words bytes, int /*part*/) { return bytes; }
  static Words sum_bytes(Words bytes) { return bit_cast<Words>(_mm512_sad_epu8(bit_cast<__m512i>(bytes), __m512i{})); }

  /// In the place of an f16's bits, a code is 2^8 too small. The mask drops the sign's copy and the other code.
  static Floats load_fp8(const void* pairs, int which) {
    const auto both = load<__m256i>(pairs);
    const __m256i shifted = _mm256_srai_epi16(which == 0 ? _mm256_slli_epi16(both, 8) : both, 1);
    return _mm512_cvtph_ps(shifted & _mm256_set1_epi16(static_cast<short>(0xbf80))) * 256;
  }

  HALFTILE_INLINE static void transpose(Floats (&square)[kLanes]) {
    constexpr int kEvenQuarters = 0x88;
    constexpr int kOddQuarters = 0xdd;
    Floats mixed[kLanes];
    transpose_fours<Arch>(square, mixed);
    HALFTILE_UNROLL_FULLY
    for (int i = 0; i < 4; ++i) {
      const Floats top_even = _mm512_shuffle_f32x4(mixed[i], mixed[i + 4], kEvenQuarters);
      const Floats top_odd = _mm512_shuffle_f32x4(mixed[i], mixed[i + 4], kOddQuarters);
      const Floats bottom_even = _mm512_shuffle_f32x4(mixed[i + 8], mixed[i + 12], kEvenQuarters);
      const Floats bottom_odd = _mm512_shuffle_f32x4(mixed[i + 8], mixed[i + 12], kOddQuarters);
      square[i] = _mm512_shuffle_f32x4(top_even, bottom_even, kEvenQuarters);
      square[i + 4] = _mm512_shuffle_f32x4(top_odd, bottom_odd, kEvenQuarters);
      square[i + 8] = _mm512_shuffle_f32x4(top_even, bottom_even, kOddQuarters);
      square[i + 12] = _mm512_shuffle_f32x4(top_odd, bottom_odd, kOddQuarters);
    }
  }

  static Floats zip_low(Floats a, Floats b) { return _mm512_unpacklo_ps(a, b); }
  static Floats zip_high(Floats a, Floats b) { return _mm512_unpackhi_ps(a, b); }
};

/// Multiplies in f32.
template <class Arch>
struct Avx512Singles : Avx512Base<Arch> {
  using Floats = typename Avx512Base<Arch>::Floats;
  using Words = typename Avx512Base<Arch>::Words;
  static constexpr int kValuesPerWord = 1;

  static Floats multiply_add(Floats a, Floats b, Floats sum) { return _mm512_fmadd_ps(a, b, sum); }

  /// Leaves the group in the lowest lanes, so the four lowest bits of a position must be below 4. Zen 4 would take two
  /// cycles of its shuffle pipes to load it into all four quarters.
  static Floats select(const float* group, Words metadata) {
    return _mm512_permutexvar_ps(bit_cast<__m512i>(metadata), _mm512_castps128_ps512(_mm_load_ps(group)));
  }

  template <int kCols>
  static Floats pick(const float* group, Words metadata, int kept) {
    return select(group, metadata >> (kept * kSecondKeptShift) & 3);
  }
};

/// Makes pairs of bf16, which takes none of the instructions for that type.
template <class Arch>
struct Avx512PairWords : Avx512Base<Arch> {
  using Floats = typename Avx512Base<Arch>::Floats;
  using Words = typename Avx512Base<Arch>::Words;
  static constexpr int kValuesPerWord = 2;

  /// Successive multiples of a step, as bf16, for vpermw.
  struct Table {
    constexpr Table(int first, float step) {
      for (int i = 0; i < 32; ++i)
        values[i] = __builtin_bit_cast(std::uint32_t, static_cast<float>(first + i) * step) >> 16;
    }

    std::uint16_t values[32]{};
  };

  /// Two vectors of values that bf16 holds exactly, as one of pairs.
  static Floats as_pairs(Floats first, Floats second) {
    constexpr __mmask64 kLowHalves = 0x3333'3333'3333'3333;
    const __m512i high_halves = _mm512_set4_epi32(0x0f0e, 0x0b0a, 0x0706, 0x0302);
    return bit_cast<Floats>(
        _mm512_mask_shuffle_epi8(bit_cast<__m512i>(second), kLowHalves, bit_cast<__m512i>(first), high_halves));
  }

  /// The same for any values but NaN, rounded to the nearest even.
  static Floats as_rounded_pairs(Floats first, Floats second) {
    constexpr __mmask64 kHighHalves = 0xcccc'cccc'cccc'cccc;
    const __m512i low_halves = _mm512_set4_epi32(0x0d0c0000, 0x09080000, 0x05040000, 0x01000000);
    const auto kept = bit_cast<__m512i>(as_pairs(first, second));
    const __m512i cut =
        _mm512_mask_shuffle_epi8(bit_cast<__m512i>(first), kHighHalves, bit_cast<__m512i>(second), low_halves);
    const __m512i one = _mm512_set1_epi16(1);
    const __mmask32 rounds_up = _mm512_cmpgt_epu16_mask(cut | (kept & one), _mm512_set1_epi16(-0x8000));
    return bit_cast<Floats>(_mm512_mask_add_epi16(kept, rounds_up, kept, one));
  }

  /// The five lowest bits of each half of a word, less 16.
  static Floats look_up_pairs(Words indices) {
    static constexpr Table kIntegers(-16, 1);
    return bit_cast<Floats>(_mm512_permutexvar_epi16(bit_cast<__m512i>(indices), load<__m512i>(&kIntegers)));
  }

  /// Adjacent pairs of codes. The bits of a normal one only move, and a subnormal one is looked up.
  static Floats load_fp8_pairs(const void* pairs) {
    using Halves = std::uint16_t __attribute__((vector_size(64)));
    static constexpr Table kSubnormals(0, 0x1p-9F);
    const __m512i codes = _mm512_cvtepi8_epi16(load<__m256i>(pairs));
    constexpr std::uint16_t kRebias = (127 - 7) << 7;
    const Halves normal = (bit_cast<Halves>(codes) << 4 & 0x07f0) + kRebias;
    const __mmask32 is_subnormal = _mm512_testn_epi16_mask(codes, _mm512_set1_epi16(0x78));
    const __m512i magnitude =
        _mm512_mask_permutexvar_epi16(bit_cast<__m512i>(normal), is_subnormal, codes, load<__m512i>(&kSubnormals));
    return bit_cast<Floats>(bit_cast<Words>(magnitude) | (bit_cast<Words>(codes) & 0x80008000));
  }
};

#ifdef __AVX512BF16__
/// Multiplies pairs of bf16 with vdpbf16ps, which reads subnormal inputs as zero and flushes subnormal sums.
template <class Arch>
struct Avx512Pairs : Avx512PairWords<Arch> {
  using Floats = typename Avx512Base<Arch>::Floats;
  using Words = typename Avx512Base<Arch>::Words;

  static Floats multiply_add(Floats a, Floats b, Floats sum) {
    return _mm512_dpbf16_ps(sum, bit_cast<__m512bh>(a), bit_cast<__m512bh>(b));
  }

  /// Picks both kept values at once. vpermw reads five bits of each position, but the group repeats every four values.
  template <int kCols>
  static Floats pick(const float* group, Words metadata, int /*kept*/) {
    const __m512i repeated = _mm512_set1_epi64(load<std::int64_t>(group));
    return bit_cast<Floats>(_mm512_permutexvar_epi16(bit_cast<__m512i>(metadata), repeated));
  }
};
#endif

}  // namespace halftile::detail::cpu
