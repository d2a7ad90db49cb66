// AVX2 for quantised weights. The tile sizes were measured on an AMD Zen 4.
#include "cpu/isa/avx2.hpp"
#include "cpu/matmul/quantized_methods.hpp"

namespace halftile::detail::cpu {
namespace {

struct Avx2 : Avx2Base<Avx2> {
  static constexpr int narrow_vectors(int /*cols*/) { return 2; }
  static constexpr int kNarrowTileCols = 4;
  static constexpr int kMaxNarrowCols = 8;
  static constexpr int kMaxSparseNarrowCols = 16;
  static constexpr int kWideTileCols = 6;

  static Floats multiply_add_floats(Floats a, Floats b, Floats sum) { return multiply_add(a, b, sum); }

  static Words load_u8(const void* from) { return bit_cast<Words>(_mm256_cvtepu8_epi32(_mm_loadu_si64(from))); }

  /// In the place of an f16's bits, a code is 2^8 too small. The mask drops the sign's copy and the other code.
  static Floats load_fp8(const void* pairs, int which) {
    const auto both = load<__m128i>(pairs);
    const __m128i shifted = _mm_srai_epi16(which == 0 ? _mm_slli_epi16(both, 8) : both, 1);
    return _mm256_cvtph_ps(shifted & _mm_set1_epi16(static_cast<short>(0xbf80))) * 256;
  }
};

}  // namespace

QuantizedMethods avx2_quantized_methods() { return quantized_methods_for<Avx2>(); }

}  // namespace halftile::detail::cpu
