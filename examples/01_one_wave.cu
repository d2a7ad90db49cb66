// One wave, one instruction: C = A·B for row-major 16x16 matrices, A and B in f16 and C in f32.
//
// v_mfma_f32_16x16x16_f16 spreads each matrix over the wave's 64 lanes, four elements to a lane. With
// line = lane % 16 and first = 4 * (lane / 16), a lane holds
//
//   A[line][first .. first + 3]    a piece of a row,     in two registers
//   B[first .. first + 3][line]    a piece of a column,  in two registers
//   C[first .. first + 3][line]    a piece of a column,  in four registers
//
// `halftile layout v_mfma_f32_16x16x16_f16` prints the whole map.
#include <cstdint>
#include <stdexcept>

#include <halftile/kernel/arch/cdna.hpp>

#include "example.hpp"

using namespace halftile;
using namespace halftile::kernel;

extern "C" {

HALFTILE_KERNEL void mfma_16x16x16(const Half* a, const Half* b, float* c) {
  const int line = thread_index() % 16;
  const int first = thread_index() / 16 * 4;

  Half from_a[4];
  Half from_b[4];
  for (int i = 0; i < 4; ++i) {
    from_a[i] = a[16 * line + first + i];
    from_b[i] = b[16 * (first + i) + line];
  }
  float acc[4] = {};
  cdna::mfma<Half, 16>(acc, bit_cast<cdna::Four>(from_a), bit_cast<cdna::Four>(from_b));
  for (int i = 0; i < 4; ++i) c[16 * (first + i) + line] = acc[i];
}
}

template <>
void example::run<kTarget>(const Options& options) {
  if (options.m != 16 || options.n != 16 || options.k != 16) {
    throw std::invalid_argument("one instruction multiplies only 16 16 16");
  }
  const Matrix a(DType::f16, 16, 16, options.device);
  const Matrix b(DType::f16, 16, 16, options.device);
  const Matrix c(DType::f32, 16, 16, options.device);
  launch<kWaveLanes>(mfma_16x16x16, {.blocks = 1}, nullptr, static_cast<const Half*>(a.view().data),
                     static_cast<const Half*>(b.view().data), static_cast<float*>(c.view().data));
  check(a, b, c);
}
