// How the CPU back end cuts up a product: its kernels' blocks, its threads and its scratch memory.
#include "cpu/matmul/blocking.hpp"
#include "host/kept_scratch.hpp"
#include "support/fixture.hpp"

namespace halftile::test {
namespace {

using detail::cpu::Blocking;

/// For a `linear` on row-major operands, which are never read.
Blocking blocking_of(Shape shape, bool sparse, int threads) {
  const auto [m, n, k] = shape;
  const detail::Sparsity sparsity = sparse ? detail::Sparsity::two_of_four : detail::Sparsity::dense;
  const detail::Problem problem{.a = {{.rows = m, .cols = k}, sparsity},
                                .b = ConstMatrixView{.rows = n, .cols = k}.transposed(),
                                .d = MatrixView{.rows = n, .cols = m}.transposed()};
  return {problem, detail::cpu::portable_methods(), {.threads = threads}};
}

TEST(CpuBlocking, ASmallProductWakesNoThread) {
  for (const bool sparse : {false, true}) {
    EXPECT_EQ(blocking_of({64, 64, 64}, sparse, 64).team.workers(), 1);
    EXPECT_EQ(blocking_of({256, 1, 256}, sparse, 64).team.workers(), 1);
  }
}

TEST(CpuBlocking, OneTokenKeeps64CoresBusy) {
  for (const bool sparse : {false, true}) {
    const Blocking blocking = blocking_of({4096, 1, 4096}, sparse, 64);
    EXPECT_EQ(blocking.team.workers(), 64);
    EXPECT_EQ(blocking.tiles(), 64);
  }
}

TEST(CpuScratch, ALargeBlockServesTheNextCallButNeverTwoAtOnce) {
  constexpr std::size_t kBytes = 40 << 20;
  const detail::KeptScratch runtime;
  std::byte* const first = runtime.allocate_scratch(kBytes, nullptr);
  first[kBytes / 2] = std::byte{7};
  runtime.release_scratch(first, nullptr);
  std::byte* const again = runtime.allocate_scratch(kBytes - 1, nullptr);
  std::byte* const beside = runtime.allocate_scratch(kBytes, nullptr);
  EXPECT_EQ(again[kBytes / 2], std::byte{7});
  EXPECT_NE(beside, again);
  for (std::byte* const block : {again, beside}) runtime.release_scratch(block, nullptr);
  std::byte* const larger = runtime.allocate_scratch(2 * kBytes, nullptr);
  larger[2 * kBytes - 1] = std::byte{1};  // Faults if it is the kept one
  runtime.release_scratch(larger, nullptr);
}

using CpuBlocks = DeviceTest;
INSTANTIATE_TEST_SUITE_P(, CpuBlocks, every_kernel_on(Device::Kind::cpu), testing::PrintToStringParamName());

constexpr std::int64_t kSide = 1'000'000;

/// A query reads no operand, but refuses those that overlap.
void* far_apart(std::uintptr_t i) { return reinterpret_cast<void*>(i << 43); }  // NOLINT(*-int-to-ptr)

TEST_P(CpuBlocks, ScratchMemoryDoesNotGrowWithTheProduct) {
  const Context one_thread{.threads = 1, .kernel = context().kernel};
  for (const DType dtype : kFloatTypes) {
    const ConstMatrixView dense{far_apart(1), dtype, kSide, kSide};
    const SparseView sparse{far_apart(1), dtype, kSide, kSide};
    for (const Operand& a : {Operand(dense), Operand(dense.transposed()), Operand(sparse)}) {
      for (const std::int64_t cols : {1, 4, 10, 16, 24, 32, 43, 64, 96, 129, 256, 512, 1'000'000}) {
        const ConstMatrixView b{far_apart(2), dtype, kSide, cols};
        const MatrixView d{far_apart(3), dtype, kSide, cols};
        EXPECT_LT(workspace_bytes(Operation::matmul, a, b, d, {}, one_thread), 3 << 20) << cols << " columns";
      }
    }
  }
}

TEST_P(CpuBlocks, ScratchMemoryDoesNotGrowWithAQuantisedProduct) {
  const Context one_thread{.threads = 1, .kernel = context().kernel};
  for (const bool sparse : {false, true}) {
    const QuantizedMatrixView weight{far_apart(1), {.dtype = DType::int8, .sparse = sparse}, kSide, kSide};
    for (const std::int64_t cols : {1, 4, 16, 24, 40, 64, 128, 264, 1'000'000}) {
      const ConstMatrixView floats{far_apart(2), DType::bf16, kSide, cols};
      const QuantizedView codes{
          {far_apart(2), DType::int8, kSide, cols}, {far_apart(4), DType::f32, 1, 1}, {}, Granularity::tensor()};
      const MatrixView d{far_apart(3), DType::f32, kSide, cols};
      for (const Activations& b : {Activations(floats), Activations(codes)})
        EXPECT_LT(workspace_bytes(Operation::matmul, weight, b, d, {}, one_thread), 3 << 20) << cols << " columns";
    }
  }
}

// Groups of 96 end elsewhere than the blocks along K do.
TEST_P(CpuBlocks, EveryQuantisedKernelCrossesItsBlocksInEachDirection) {
  const Cases list =
      Cases()
          .shapes({{35, 1, 16500}, {35, 7, 16500}, {2100, 3, 70}, {1600, 41, 70}, {70, 41, 6500}, {70, 270, 1100}})
          .each(&Case::sparse, {false, true})
          .any(&Case::threads, {1, 3})
          .any_exact_epilogue();
  const auto check_with = [&](DType a, DType b, Blocks a_blocks, Blocks b_blocks) {
    check(Cases(list)
              .each(&Case::types, {{a, b, DType::f32}})
              .each(&Case::a_blocks, {a_blocks})
              .each(&Case::b_blocks, {b_blocks}));
  };
  check_with(DType::int4, DType::bf16, {Granularity::group(96), true}, {});
  check_with(DType::int8, DType::int8, {}, {Granularity::row(), true});
  check_with(DType::fp8, DType::fp8, {{128, 128}}, {Granularity::group(128)});
}

TEST_P(CpuBlocks, EveryKernelCrossesItsBlocksInEachDirection) {
  check(Cases()
            .shapes({{35, 1, 16500},
                     {35, 7, 16500},
                     {2100, 3, 70},
                     {1100, 31, 70},
                     {50, 31, 4300},
                     {200, 23, 5600},
                     {2150, 50, 530},
                     {4750, 27, 40},
                     {263, 260, 1100},
                     {75, 85, 1100},
                     {75, 150, 330},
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
