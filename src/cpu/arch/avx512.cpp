// AVX-512 that multiplies in f32.
#include "cpu/arch/avx512.hpp"

namespace halftile::detail::cpu {
namespace {

struct Avx512 : Avx512Base<Avx512> {
  static constexpr int kValuesPerWord = 1;
  static constexpr int kLookupVectors = 4;
  static constexpr int lookup_rows(int vectors) { return vectors > 2 ? 4 : 8; }
  static constexpr int kLookupFromCols = 41;

  static Floats multiply_add(Floats a, Floats b, Floats sum) { return _mm512_fmadd_ps(a, b, sum); }

  template <int kCols>
  static Floats pick(const float* group, Words positions, int kept) {
    positions >>= kept * kSecondPositionShift;
    return _mm512_permutevar_ps(_mm512_broadcast_f32x4(_mm_load_ps(group)), bit_cast<__m512i>(positions));
  }
};

}  // namespace

Methods avx512_methods() { return methods_for<Avx512>(); }

}  // namespace halftile::detail::cpu
