// The manual's entry point for an Ascend card, on the emulator.
#include <vector>

#include <gtest/gtest.h>

#include "ascend/kernel/matmul.hpp"

namespace halftile::ascend {
namespace {

// What CANN would define.
#define __global__
#define __mix__(cube_cores, vector_cores)
#define ASCEND_IS_AIC (emulated::recording().core % emulated::kCoresPerBlock == 0)
#define ASCEND_IS_AIV (!ASCEND_IS_AIC)
#include "ascend.inc"

TEST(Manual, TheAscendEntryPointMultiplies) {
  constexpr int kBlocks = 20;
  std::vector<half> ones(6, kernel::from_float<half>(1));
  std::vector<float> d(4);
  std::vector<float> workspace(kBlocks * Matmul<half>::kWorkspaceBytes / sizeof(float));
  const Matrix a{reinterpret_cast<std::uint8_t*>(ones.data()), 3, 1, false};
  const Matrix result{reinterpret_cast<std::uint8_t*>(d.data()), 2, 1, true};
  const auto launch = [&] {
    matmul_f16({a, a.transposed(), result, {}, {}, 2, 2, 3, 2, 0, false, workspace.data(), 0});
  };
  const std::vector<emulated::Region> memory{
      {ones.data(), 12, false}, {d.data(), 16, true}, {workspace.data(), workspace.size() * sizeof(float), true}};
  emulated::run(emulated::record(kBlocks, launch, launch), memory);
  EXPECT_EQ(d, std::vector<float>(4, 6));
  EXPECT_EQ(Matmul<half>::kWorkspaceBytes, 256 * 1024);
}

}  // namespace
}  // namespace halftile::ascend
