// AVX-512 that multiplies pairs of bf16 with vdpbf16ps, which reads subnormal inputs as zero and flushes subnormal
// sums.
#include "cpu/isa/avx512.hpp"

namespace halftile::detail::cpu {
namespace {

struct Avx512Bf16 : Avx512Base<Avx512Bf16> {
  static constexpr int kValuesPerWord = 2;
  static constexpr int kPermuteTileCols = 8;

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

}  // namespace

Methods avx512bf16_methods() {
  Methods methods = avx512_methods();
  methods.sparse_permute = SparsePermute<Avx512Bf16>::method();
  methods.sparse_wide = methods.sparse_permute;  // A table of pairs is no faster.
  methods.dense_dot = DenseDot<Avx512Bf16>::method();
  methods.dense_axpy = DenseAxpy<Avx512Bf16>::method();
  methods.dense_outer_rows = DenseOuter<Avx512Bf16>::for_rows();
  methods.dense_outer_columns = DenseOuter<Avx512Bf16>::for_columns();
  return methods;
}

}  // namespace halftile::detail::cpu
