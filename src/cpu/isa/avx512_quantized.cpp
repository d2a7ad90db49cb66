// AVX-512 for quantised weights, in f32. The tile sizes were measured on an AMD Zen 4, and the wide ones on an
// Intel Ice Lake.
#include "cpu/isa/avx512.hpp"
#include "cpu/matmul/int4_dot.hpp"
#include "cpu/matmul/quantized_methods.hpp"

namespace halftile::detail::cpu {
namespace {

struct Avx512 : Avx512Singles<Avx512> {
  static constexpr int narrow_vectors(int cols) { return cols > 3 ? 2 : 4; }
  static constexpr int kNarrowTileCols = 8;
  static constexpr int kMaxNarrowCols = 16;
  static constexpr int kMaxSparseNarrowCols = 40;
  static constexpr int kWideVectors = 4;
  static constexpr int kWideTileCols = 6;
  static constexpr int kWideExpandedWords = 8192;

  // For `Int4Dot`, as in avx2_quantized.cpp.
  static Words multiply_bytes(Words a, Words b) {
    return bit_cast<Words>(_mm512_maddubs_epi16(bit_cast<__m512i>(a), bit_cast<__m512i>(b)));
  }
  static Words add_halves(Words a, Words b) {
    return in_order(bit_cast<Words>(_mm512_add_epi16(bit_cast<__m512i>(a), bit_cast<__m512i>(b))));
  }
  static Words join_halves(Words halves, short factor) {
    return bit_cast<Words>(_mm512_madd_epi16(bit_cast<__m512i>(halves), _mm512_set1_epi16(factor)));
  }
};

}  // namespace

QuantizedMethods avx512_quantized_methods() { return quantized_methods_for<Avx512>(Int4Dot<Avx512>::method()); }

}  // namespace halftile::detail::cpu
