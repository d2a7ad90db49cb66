// AVX-512 for quantised weights, in f32. The tile sizes were measured on an AMD Zen 4.
#include "cpu/isa/avx512.hpp"
#include "cpu/matmul/quantized_methods.hpp"

namespace halftile::detail::cpu {
namespace {

struct Avx512 : Avx512Singles<Avx512> {
  static constexpr int narrow_vectors(int cols) { return cols > 3 ? 2 : 4; }
  static constexpr int kNarrowTileCols = 8;
  static constexpr int kMaxNarrowCols = 16;
  static constexpr int kMaxSparseNarrowCols = 40;
  static constexpr int kWideTileCols = 12;
};

}  // namespace

QuantizedMethods avx512_quantized_methods() { return quantized_methods_for<Avx512>(); }

}  // namespace halftile::detail::cpu
