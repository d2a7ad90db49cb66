// AVX-512 that multiplies in f32.
#include "cpu/isa/avx512.hpp"
#include "cpu/matmul/sparse_mixed.hpp"

namespace halftile::detail::cpu {
namespace {

struct Avx512 : Avx512Base<Avx512> {
  static constexpr int kValuesPerWord = 1;
  static constexpr int kMaxPermuteCols = 40;
  static constexpr int kPermuteTileCols = 16;

  static Floats multiply_add(Floats a, Floats b, Floats sum) { return _mm512_fmadd_ps(a, b, sum); }

  /// Leaves the group in the lowest lanes, so the four lowest bits of a position must be below 4. Zen 4 would take two
  /// cycles of its shuffle pipes to load it into all four quarters.
  static Floats select(const float* group, Words metadata) {
    return _mm512_permutexvar_ps(bit_cast<__m512i>(metadata), _mm512_castps128_ps512(_mm_load_ps(group)));
  }

  template <int kCols>
  static Floats pick(const float* group, Words metadata, int kept) {
    return select(group, metadata >> (kept * kSecondKeptShift) & 3);
  }
};

}  // namespace

Methods avx512_methods() { return methods_for<Avx512, SparseMixed<Avx512>>(); }

}  // namespace halftile::detail::cpu
