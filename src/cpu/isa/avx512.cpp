// AVX-512 that multiplies in f32.
#include "cpu/isa/avx512.hpp"
#include "cpu/matmul/methods.hpp"
#include "cpu/matmul/sparse_mixed.hpp"

namespace halftile::detail::cpu {
namespace {

struct Avx512 : Avx512Singles<Avx512> {
  static constexpr int kMaxPermuteCols = 40;
  static constexpr int kPermuteTileCols = 16;
};

}  // namespace

Methods avx512_methods() { return methods_for<Avx512, SparseMixed<Avx512>>(avx512_quantized_methods()); }

}  // namespace halftile::detail::cpu
