// D = f(A·B + X) in place, with a function and a tile order of one's own. The same source serves NVIDIA and AMD.
#include <cstdint>
#include <vector>

#include <halftile/kernel/matmul.hpp>

#include "example.hpp"

#if defined(HALFTILE_CDNA)
#include <halftile/kernel/mfma_policies.hpp>
using Instruction = halftile::kernel::cdna::Mfma<halftile::kernel::Half, 32>;
#else
#include <halftile/kernel/mma_policies.hpp>
using Instruction = halftile::kernel::sm80::Mma<halftile::kernel::Half>;
#endif

using namespace halftile;
using namespace halftile::kernel;

namespace {

struct Tile {
  static constexpr int kM = 64, kN = 64, kK = 64;
  static constexpr int kWavesM = 2, kWavesN = 2;
  static constexpr int kStages = 2;
};

/// Applied to each element in f32, after X is added and before the one rounding.
struct LeakyRelu {
  float slope;

  HALFTILE_HOST_DEVICE float operator()(float x) const { return x < 0 ? slope * x : x; }
};

/// Walks the diagonals, wrapping around at the right. Any order will do that visits each tile once.
struct DiagonalOrder {
  int rows;
  int cols;

  [[nodiscard]] HALFTILE_HOST_DEVICE int size() const { return rows * cols; }
  [[nodiscard]] HALFTILE_HOST_DEVICE Position at(int index) const {
    return {index % rows, (index / rows + index % rows) % cols};
  }
};

}  // namespace

template <>
void example::run<kTarget>(const Options& options) {
  const auto [device, m, n, k] = options;
  const Matrix a(DType::f16, m, k, device);
  const Matrix b(DType::f16, k, n, device);
  const Matrix x(DType::f32, m, n, device);
  const std::vector<float> before = x.download();

  const LeakyRelu function{0.25F};
  using Epilogue = FusedEpilogue<LeakyRelu>;
  const Matmul<Tile, Instruction, Layout::k_major, Layout::mn_major, DiagonalOrder, Epilogue> kernel{
      .a = a.view(),
      .b = b.view(),
      .order = {static_cast<int>(ceil_div(m, Tile::kM)), static_cast<int>(ceil_div(n, Tile::kN))},
      .epilogue = Epilogue({.d = x.view(), .addend = x.view(), .function = function})};
  launch(kernel, kernel.grid());
  check(a, b, x, [&](float sum, std::int64_t index) { return function(sum + before[index]); });
}
