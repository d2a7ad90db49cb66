// How the CPU back end cuts up a product: its kernels' blocks, its threads and its scratch memory.
#include "cpu/plan.hpp"
#include "support/fixture.hpp"

namespace halftile::test {
namespace {

using detail::cpu::Plan;

/// For a `linear` on row-major operands, which a plan never reads.
Plan plan_of(Shape shape, bool sparse, int threads) {
  const auto [m, n, k] = shape;
  const detail::Problem problem{.a = {.rows = m, .cols = k},
                                .b = ConstMatrixView{.rows = n, .cols = k}.transposed(),
                                .d = MatrixView{.rows = n, .cols = m}.transposed(),
                                .addend = {},
                                .bias = {},
                                .alpha = 1,
                                .beta = 1,
                                .activation = Activation::none,
                                .sparse = sparse};
  return {problem, detail::cpu::portable_methods(), {.threads = threads}};
}

TEST(CpuPlan, ASmallProductWakesNoThread) {
  for (const bool sparse : {false, true}) {
    EXPECT_EQ(plan_of({64, 64, 64}, sparse, 64).team.workers(), 1);
    EXPECT_EQ(plan_of({256, 1, 256}, sparse, 64).team.workers(), 1);
  }
}

TEST(CpuPlan, OneTokenKeeps64CoresBusy) {
  for (const bool sparse : {false, true}) {
    const Plan plan = plan_of({4096, 1, 4096}, sparse, 64);
    EXPECT_EQ(plan.team.workers(), 64);
    EXPECT_EQ(plan.tiles(), 64);
  }
}

TEST(CpuPlan, ScratchMemoryDoesNotGrowWithTheProduct) {
  for (const bool sparse : {false, true}) {
    for (const std::int64_t tokens : {1, 4, 16, 512, 1'000'000}) {
      EXPECT_LT(plan_of({1'000'000, tokens, 1'000'000}, sparse, 4).worker_words() * sizeof(float), 2 << 20) << tokens;
    }
  }
}

using CpuBlocks = DeviceTest;
INSTANTIATE_TEST_SUITE_P(, CpuBlocks, every_kernel_on(Device::Kind::cpu), testing::PrintToStringParamName());

TEST_P(CpuBlocks, EveryKernelCrossesItsBlocksInEachDirection) {
  check(Cases()
            .shapes({{35, 1, 16500},
                     {35, 7, 16500},
                     {2100, 3, 70},
                     {1100, 31, 70},
                     {50, 31, 4300},
                     {1100, 50, 530},
                     {520, 530, 70}})
            .each(&Case::sparse, {false, true})
            .each(&Case::a_order, kOrders)
            .any(&Case::b_order, kOrders)
            .any(&Case::d_order, kOrders)
            .any(&Case::types, types())
            .any(&Case::threads, {1, 3})
            .any_exact_epilogue());
}

}  // namespace
}  // namespace halftile::test
