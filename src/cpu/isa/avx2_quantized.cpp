// AVX2 for quantised weights. The tile sizes were measured on an AMD Zen 4.
#include "cpu/isa/avx2.hpp"
#include "cpu/matmul/int4_dot.hpp"
#include "cpu/matmul/int8_dot.hpp"
#include "cpu/matmul/quantized_methods.hpp"

namespace halftile::detail::cpu {
namespace {

struct Avx2 : Avx2Base<Avx2> {
  static constexpr int narrow_vectors(int /*cols*/) { return 2; }
  static constexpr int kNarrowTileCols = 4;
  static constexpr int kMaxNarrowCols = 8;
  static constexpr int kMaxSparseNarrowCols = 16;
  static constexpr int kWideVectors = 2;
  static constexpr int kWideTileCols = 6;
  static constexpr int kWideExpandedWords = 4096;

  static Floats multiply_add_floats(Floats a, Floats b, Floats sum) { return multiply_add(a, b, sum); }

  static Words load_u8(const void* from) { return bit_cast<Words>(_mm256_cvtepu8_epi32(_mm_loadu_si64(from))); }

  /// In the place of an f16's bits, a code is 2^8 too small. The mask drops the sign's copy and the other code.
  static Floats load_fp8(const void* pairs, int which) {
    const auto both = load<__m128i>(pairs);
    const __m128i shifted = _mm_srai_epi16(which == 0 ? _mm_slli_epi16(both, 8) : both, 1);
    return _mm256_cvtph_ps(shifted & _mm_set1_epi16(static_cast<short>(0xbf80))) * 256;
  }

  // For `Int4Dot`. Each half of a word gets two products of an unsigned and a signed byte; the caller keeps them small.
  static Words multiply_bytes(Words a, Words b) {
    return bit_cast<Words>(_mm256_maddubs_epi16(bit_cast<__m256i>(a), bit_cast<__m256i>(b)));
  }
  static Words add_halves(Words a, Words b) {
    return in_order(bit_cast<Words>(_mm256_add_epi16(bit_cast<__m256i>(a), bit_cast<__m256i>(b))));
  }
  /// The sum of a word's signed halves, times a factor.
  static Words join_halves(Words halves, short factor) {
    return bit_cast<Words>(_mm256_madd_epi16(bit_cast<__m256i>(halves), _mm256_set1_epi16(factor)));
  }

  static std::uint32_t max_lanes(Words words) {
    const auto both = bit_cast<__m256i>(words);
    const __m128i four = _mm_max_epu32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1));
    const __m128i two = _mm_max_epu32(four, _mm_srli_si128(four, 8));
    return _mm_cvtsi128_si32(_mm_max_epu32(two, _mm_srli_si128(two, 4)));
  }

  // The rest is for int8 x int8. vpmaddubsw would saturate, so the bytes of a word are widened to two pairs of 16 bits.
  static constexpr int kInt8Parts = 2;
  static constexpr int kInt8TileCols = 5;
  /// Vectors of rows in a tile that has this many columns
  static constexpr int int8_vectors(int cols) { return cols > 2 ? 2 : 4; }

  /// The even (0) or odd (1) bytes.
  static Words unsigned_part(Words bytes, int part) {
    return part == 0 ? bytes & 0x00ff00ff : bit_cast<Words>(_mm256_srli_epi16(bit_cast<__m256i>(bytes), 8));
  }
  static Words signed_part(Words bytes, int part) {
    return bit_cast<Words>(_mm256_srai_epi16(bit_cast<__m256i>(part == 0 ? bytes << 8 : bytes), 8));
  }

  /// Adds the products of two parts to each lane.
  static Words dot(Words a, Words b, Words sum) {
    return in_order(sum + bit_cast<Words>(_mm256_madd_epi16(bit_cast<__m256i>(a), bit_cast<__m256i>(b))));
  }

  /// Lanes that add up to the sum of all the unsigned bytes.
  static Words sum_bytes(Words bytes) { return bit_cast<Words>(_mm256_sad_epu8(bit_cast<__m256i>(bytes), __m256i{})); }

  /// The lane of the table that each index names in its lowest nibble, which is below 8.
  static Words look_up(Words table, Words indices) {
    return bit_cast<Words>(_mm256_permutevar8x32_epi32(bit_cast<__m256i>(table), bit_cast<__m256i>(indices)));
  }
};

}  // namespace

QuantizedMethods avx2_quantized_methods() {
  return quantized_methods_for<Avx2>(Int4Dot<Avx2>::method(), Int8Dot<Avx2>::method());
}

}  // namespace halftile::detail::cpu
