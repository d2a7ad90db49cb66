// AVX-512 for quantised weights, in pairs of bf16. The tile sizes were measured on an AMD Zen 4.
#include "cpu/isa/avx512.hpp"
#include "cpu/matmul/quantized_methods.hpp"

namespace halftile::detail::cpu {
namespace {

struct Avx512Bf16 : Avx512Pairs<Avx512Bf16> {
  static constexpr int kNarrowVectors = 4;
  static constexpr int kNarrowTileCols = 4;
  static constexpr int kMaxNarrowCols = 4;
  static constexpr int kMaxSparseNarrowCols = 16;
  static constexpr int kWideTileCols = 12;

  /// The five lowest bits of each half of a word, less 16, as bf16.
  static Floats look_up_pairs(Words indices) {
    struct Table {
      std::uint16_t values[32];
    };
    static constexpr Table kTable = [] {
      Table table{};
      for (int i = 0; i < 32; ++i)
        table.values[i] = __builtin_bit_cast(std::uint32_t, static_cast<float>(i - 16)) >> 16;
      return table;
    }();
    return bit_cast<Floats>(_mm512_permutexvar_epi16(bit_cast<__m512i>(indices), load<__m512i>(&kTable)));
  }
};

}  // namespace

QuantizedMethods avx512bf16_quantized_methods() { return quantized_methods_for<Avx512Bf16>(); }

}  // namespace halftile::detail::cpu
