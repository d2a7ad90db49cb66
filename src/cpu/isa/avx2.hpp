// AVX2 with FMA and F16C: 16 registers of 8 floats. The tile sizes were measured on an AMD Zen 3.
#pragma once

#include <immintrin.h>

#include "cpu/matmul/vector.hpp"
#include "cpu/pack/packing.hpp"

namespace halftile::detail::cpu {

/// `Arch` is the type that derives from this one, which keeps these functions local to its file.
template <class Arch>
struct Avx2Base {
  using Floats = float __attribute__((vector_size(32)));
  using Words = std::uint32_t __attribute__((vector_size(32)));
  static constexpr int kLanes = 8;
  static constexpr int kValuesPerWord = 1;

  static constexpr int kBlockWords = 64 * 1024;
  // Past the level 2 cache: to read B from level 3 costs less than to read A from memory four times as often.
  static constexpr int kOuterBlockWords = 256 * 1024;
  static constexpr int kOuterRows = 6;
  static constexpr int kOuterVectors = 2;
  static constexpr int kMaxDotCols = 8;
  static constexpr int kMaxDeepDotCols = 24;
  static constexpr int kMaxAxpyCols = 12;
  static constexpr int kDotRows = 3;
  static constexpr int kLookupVectors = 8;
  static constexpr int lookup_rows(int vectors) { return vectors > 6 ? 1 : vectors > 3 ? 2 : vectors > 1 ? 4 : 8; }
  static constexpr int kMaxPermuteCols = 36;
  static constexpr int kPermuteTileCols = 8;
  // Each panel is a stream from memory, and it takes several to reach a core's bandwidth.
  static constexpr int permute_vectors(int cols) { return cols > 4 ? 1 : cols > 2 ? 2 : cols > 1 ? 4 : 8; }

  static Floats multiply_add(Floats a, Floats b, Floats sum) { return _mm256_fmadd_ps(a, b, sum); }
  static Floats broadcast(const float* word) { return _mm256_set1_ps(*word); }

  static float add_lanes(Floats x) {
    const __m128 four = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
    const __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
  }

  /// vpermilps takes a multiplier's pipe on AMD and has one port on Intel, so where the columns repay the longer
  /// preparation, the second value goes through vpshufb.
  template <int kCols>
  static Floats pick(const float* group, Words metadata, int kept) {
    const Floats repeated = _mm256_broadcast_ps(reinterpret_cast<const __m128*>(group));
    if (kept == 0 || kCols < 4)
      return _mm256_permutevar_ps(repeated, bit_cast<__m256i>(metadata >> (kept * kSecondKeptShift)));
    const Words third_bytes = Words{2, 6, 10, 14, 2, 6, 10, 14} * 0x01010101;
    const Words bytes = shuffle_bytes((metadata & 3 << kSecondKeptShift) << 2, third_bytes) | 0x03020100;
    return bit_cast<Floats>(shuffle_bytes(bit_cast<Words>(repeated), bytes));
  }

  static Words shuffle_bytes(Words from, Words indices) {
    return bit_cast<Words>(_mm256_shuffle_epi8(bit_cast<__m256i>(from), bit_cast<__m256i>(indices)));
  }

  static Words load_u16(const void* from) { return bit_cast<Words>(_mm256_cvtepu16_epi32(load<__m128i>(from))); }

  static void store_u16(void* to, Words words) {
    const auto both = bit_cast<__m256i>(words);
    store(to, _mm_packus_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1)));
  }

  static Floats load_f16(const Half* from) { return _mm256_cvtph_ps(load<__m128i>(from)); }
  static void store_f16(Half* to, Floats values) { store(to, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT)); }

  HALFTILE_INLINE static void transpose(Floats (&square)[kLanes]) {
    Floats mixed[kLanes];
    transpose_fours<Arch>(square, mixed);
    HALFTILE_UNROLL_FULLY
    for (int i = 0; i < 4; ++i) {
      square[i] = _mm256_permute2f128_ps(mixed[i], mixed[i + 4], 0x20);
      square[i + 4] = _mm256_permute2f128_ps(mixed[i], mixed[i + 4], 0x31);
    }
  }

  static Floats zip_low(Floats a, Floats b) { return _mm256_unpacklo_ps(a, b); }
  static Floats zip_high(Floats a, Floats b) { return _mm256_unpackhi_ps(a, b); }
};

}  // namespace halftile::detail::cpu
