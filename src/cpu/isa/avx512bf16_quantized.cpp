// AVX-512 for quantised weights, in pairs of bf16. The tile sizes were measured on an AMD Zen 4.
#include "cpu/isa/avx512.hpp"
#include "cpu/matmul/quantized_methods.hpp"

namespace halftile::detail::cpu {
namespace {

/// Successive multiples of a step, as bf16, for vpermw.
struct Table {
  constexpr Table(int first, float step) {
    for (int i = 0; i < 32; ++i)
      values[i] = __builtin_bit_cast(std::uint32_t, static_cast<float>(first + i) * step) >> 16;
  }

  std::uint16_t values[32]{};
};

struct Avx512Bf16 : Avx512Pairs<Avx512Bf16> {
  static constexpr int narrow_vectors(int cols) { return cols > 3 ? 2 : 4; }
  static constexpr int kNarrowTileCols = 8;
  static constexpr int kMaxNarrowCols = 20;
  static constexpr int kMaxSparseNarrowCols = INT32_MAX;
  static constexpr int kWideTileCols = 12;

  /// Two vectors of values that bf16 holds exactly, as one of pairs.
  static Floats as_pairs(Floats first, Floats second) {
    constexpr __mmask64 kLowHalves = 0x3333'3333'3333'3333;
    const __m512i high_halves = _mm512_set4_epi32(0x0f0e, 0x0b0a, 0x0706, 0x0302);
    return bit_cast<Floats>(
        _mm512_mask_shuffle_epi8(bit_cast<__m512i>(second), kLowHalves, bit_cast<__m512i>(first), high_halves));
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
    const Halves normal = (bit_cast<Halves>(codes) << 4 & 0x07f0) + ((127 - 7) << 7);
    const __mmask32 is_subnormal = _mm512_testn_epi16_mask(codes, _mm512_set1_epi16(0x78));
    const __m512i magnitude =
        _mm512_mask_permutexvar_epi16(bit_cast<__m512i>(normal), is_subnormal, codes, load<__m512i>(&kSubnormals));
    return bit_cast<Floats>(bit_cast<Words>(magnitude) | (bit_cast<Words>(codes) & 0x80008000));
  }
};

}  // namespace

QuantizedMethods avx512bf16_quantized_methods() { return quantized_methods_for<Avx512Bf16>(); }

}  // namespace halftile::detail::cpu
