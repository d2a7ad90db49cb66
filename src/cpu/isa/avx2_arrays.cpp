// The array kernels on AVX2 with F16C.
#include <immintrin.h>

#include "cpu/bytes/map_kernel.hpp"
#include "cpu/bytes/search_kernel.hpp"
#include "cpu/reduce/leaves_kernel.hpp"
#include "cpu/reduce/reduce_kernel.hpp"

namespace halftile::detail::cpu {
namespace {

struct Avx2 : VectorTypes<32> {
  static constexpr bool kHasSlidingSad = false;

  static Ints load_u8(const void* from) { return bit_cast<Ints>(_mm256_cvtepu8_epi32(_mm_loadu_si64(from))); }
  static Words load_u16(const void* from) { return bit_cast<Words>(_mm256_cvtepu16_epi32(load<__m128i>(from))); }
  static Longs load_u32(const void* from) { return bit_cast<Longs>(_mm256_cvtepu32_epi64(load<__m128i>(from))); }
  static Floats load_f16(const Half* from) { return _mm256_cvtph_ps(load<__m128i>(from)); }

  static void store_u8(void* to, Words bytes) {
    const auto both = bit_cast<__m256i>(bytes);
    const __m128i shorts = _mm_packus_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1));
    _mm_storeu_si64(to, _mm_packus_epi16(shorts, shorts));
  }

  static void stream(char* to, Words words) {
    const auto both = bit_cast<__m256i>(words);
    _mm_stream_si128(reinterpret_cast<__m128i*>(to), _mm256_castsi256_si128(both));
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + 16), _mm256_extracti128_si256(both, 1));
  }

  static Floats add_pairs(Floats a, Floats b) {
    return bit_cast<Floats>(_mm256_permute4x64_pd(bit_cast<__m256d>(add_pairs_in_halves(a, b)), 0xd8));
  }

  /// Only the last level crosses the halves of a register.
  HALFTILE_INLINE static Floats fold(const Floats (&v)[kLanes]) {
    const Floats low = add_pairs_in_halves(add_pairs_in_halves(v[0], v[1]), add_pairs_in_halves(v[2], v[3]));
    const Floats high = add_pairs_in_halves(add_pairs_in_halves(v[4], v[5]), add_pairs_in_halves(v[6], v[7]));
    return _mm256_permute2f128_ps(low, high, 0x21) + _mm256_blend_ps(low, high, 0xf0);
  }

  HALFTILE_INLINE static Doubles fold(const Doubles (&v)[kLanes / 2]) {
    const Doubles low = _mm256_unpacklo_pd(v[0], v[1]) + _mm256_unpackhi_pd(v[0], v[1]);
    const Doubles high = _mm256_unpacklo_pd(v[2], v[3]) + _mm256_unpackhi_pd(v[2], v[3]);
    return _mm256_permute2f128_pd(low, high, 0x21) + _mm256_blend_pd(low, high, 0xc);
  }

  static Words dot_pairs(Shorts a, Shorts b) {
    return bit_cast<Words>(_mm256_madd_epi16(bit_cast<__m256i>(a), bit_cast<__m256i>(b)));
  }

  static Shorts sad(Bytes a, Bytes b) {
    return bit_cast<Shorts>(_mm256_sad_epu8(bit_cast<__m256i>(a), bit_cast<__m256i>(b)));
  }

  static bool none_less(Words a, Words b) { return _mm256_movemask_epi8(bit_cast<__m256i>(a >= b)) == -1; }

  static Shorts swap_lane_pairs(Shorts x) { return bit_cast<Shorts>(_mm256_shuffle_epi32(bit_cast<__m256i>(x), 0x4e)); }

 private:
  static Floats add_pairs_in_halves(Floats a, Floats b) {
    return _mm256_shuffle_ps(a, b, 0x88) + _mm256_shuffle_ps(a, b, 0xdd);
  }
};

}  // namespace

ArrayKernels avx2_array_kernels() {
  return {reduce_pieces<Avx2, false>, reduce_pieces<Avx2, true>, sum_leaves<Avx2>, MapKernels<Avx2>::map,
          search_tile<Avx2>};
}

}  // namespace halftile::detail::cpu
