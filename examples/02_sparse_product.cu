// D = A·B with a 2:4 A, composed from a tile policy and each of the two SMFMAC policies.
#include <cstdint>

#include <halftile/kernel/matmul.hpp>
#include <halftile/kernel/mfma_policies.hpp>
#include <halftile/sparse.hpp>

#include "example.hpp"

using namespace halftile;
using namespace halftile::kernel;

namespace {

/// A block makes 64x64 of D, in steps of 64 along K, with 2x2 waves and two stages in shared memory.
struct Tile {
  static constexpr int kM = 64, kN = 64, kK = 64;
  static constexpr int kWavesM = 2, kWavesN = 2;
  static constexpr int kStages = 2;
};

template <class Instruction>
void multiply(const char* label, const example::Options& options, const example::Matrix& a, const example::Matrix& b) {
  const auto [device, m, n, k] = options;
  const SparseMatrix packed = compress(a.view());
  const example::Matrix d(DType::f32, m, n, device);

  // B is row-major, so its contiguous side is N.
  const Matmul<Tile, Instruction, Layout::packed, Layout::mn_major> kernel{
      .a = {SparseView(packed).data, DType::f16, m, k},
      .b = b.view(),
      .order = {static_cast<int>(ceil_div(m, Tile::kM)), static_cast<int>(ceil_div(n, Tile::kN))},
      .epilogue = FusedEpilogue<>({.d = d.view()})};
  launch(kernel, kernel.grid());
  example::check(a, b, d);

  const auto bytes = static_cast<double>(packed.nbytes() + 2 * k * n + 4 * m * n);
  example::report_speed(label, options, bytes, [&] { launch(kernel, kernel.grid()); });
}

}  // namespace

template <>
void example::run<kTarget>(const Options& options) {
  const Matrix a(DType::f16, options.m, options.k, options.device);
  const Matrix b(DType::f16, options.k, options.n, options.device);
  prune(a.view(), a.view());
  multiply<cdna::SparseMfma<Half, 16>>("SMFMAC 16x16x32", options, a, b);
  multiply<cdna::SparseMfma<Half, 32>>("SMFMAC 32x32x16", options, a, b);
}
