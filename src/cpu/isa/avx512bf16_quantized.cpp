// AVX-512 for quantised weights, in pairs of bf16. The tile sizes were measured on an AMD Zen 4.
#include "cpu/isa/avx512.hpp"
#include "cpu/matmul/quantized_methods.hpp"

namespace halftile::detail::cpu {
namespace {

struct Avx512Bf16 : Avx512Pairs<Avx512Bf16> {
  static constexpr int narrow_vectors(int cols) { return cols > 3 ? 2 : 4; }
  static constexpr int kNarrowTileCols = 8;
  static constexpr int kMaxNarrowCols = 20;
  static constexpr int kMaxSparseNarrowCols = INT32_MAX;
  static constexpr int kWideVectors = 2;
  static constexpr int kWideTileCols = 12;
  static constexpr int kWideExpandedWords = 4096;
};

}  // namespace

QuantizedMethods avx512bf16_quantized_methods() { return quantized_methods_for<Avx512Bf16>(); }

}  // namespace halftile::detail::cpu
