// AVX-512 that multiplies pairs of bf16.
#include "cpu/isa/avx512.hpp"
#include "cpu/matmul/methods.hpp"

namespace halftile::detail::cpu {
namespace {

struct Avx512Bf16 : Avx512Pairs<Avx512Bf16> {
  static constexpr int kPermuteTileCols = 8;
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
  methods.quantized = avx512bf16_quantized_methods();
  return methods;
}

}  // namespace halftile::detail::cpu
