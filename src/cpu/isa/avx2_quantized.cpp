// AVX2 for quantised weights. The tile sizes were measured on an AMD Zen 4.
#include "cpu/isa/avx2.hpp"
#include "cpu/matmul/quantized_methods.hpp"

namespace halftile::detail::cpu {
namespace {

struct Avx2 : Avx2Base<Avx2> {
  static constexpr int kNarrowVectors = 2;
  static constexpr int kNarrowTileCols = 4;
  static constexpr int kMaxNarrowCols = 4;
  static constexpr int kMaxSparseNarrowCols = 8;
  static constexpr int kWideTileCols = 6;

  static Floats multiply_add_floats(Floats a, Floats b, Floats sum) { return multiply_add(a, b, sum); }

  static Words load_u8(const void* from) { return bit_cast<Words>(_mm256_cvtepu8_epi32(_mm_loadu_si64(from))); }

  /// In the place of an f16's bits, a code is 2^8 too small. The mask drops the second copy of its sign.
  static Floats load_fp8(const void* from) {
    const __m128i shifted = _mm_slli_epi16(_mm_cvtepi8_epi16(_mm_loadu_si64(from)), 7);
    return _mm256_cvtph_ps(shifted & _mm_set1_epi16(~0x4000)) * 256;
  }
};

}  // namespace

QuantizedMethods avx2_quantized_methods() { return quantized_methods_for<Avx2>(); }

}  // namespace halftile::detail::cpu
