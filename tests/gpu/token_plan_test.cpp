#include "gpu/quantize/token_plan.hpp"

#include <set>

#include <gtest/gtest.h>

#include <halftile/quantized.hpp>

namespace halftile::gpu {
namespace {

constexpr Chip kH100{132, 228 * 1024, 3.35e6, 50 << 20, {132, 66, 32, 16}};

/// Planning reads no memory.
std::optional<TokenPlan> plan(const Chip& chip, std::int64_t rows, std::int64_t cols) {
  const MatrixView codes{nullptr, DType::fp8, rows, cols, cols, 1};
  const MatrixView scales{nullptr, DType::f32, rows, 1, 1, 1};
  const detail::QuantizedTarget out(MutableQuantizedView{codes, scales, {}, Granularity::row()});
  return plan_tokens({{nullptr, DType::bf16, rows, cols, cols, 1}, out, false, {}}, chip);
}

TEST(TokenPlan, HasThreadsForEveryValue) {
  std::set<int> used;
  for (const std::int64_t rows : {1, 3, 16, 100, 700, 5000, 100'000}) {
    for (std::int64_t cols = 1; cols <= 32'768; cols += 1 + cols / 200) {
      const TokenPlan found = plan(kH100, rows, cols).value_or(TokenPlan{});
      const TokenVariant& variant = kTokenVariants[found.variant];
      const int in_edges = found.is_aligned ? 0 : kChunkValues + 1;  // If the first chunk starts at column 1.
      ASSERT_GE(found.team_threads * variant.chunks * kChunkValues + in_edges, cols) << rows << "x" << cols;
      ASSERT_GE(std::int64_t{found.blocks} * variant.threads, rows * found.team_threads) << rows << "x" << cols;
      ASSERT_EQ(found.blocks % found.cluster_blocks(), 0) << rows << "x" << cols;
      used.insert(found.variant);
    }
  }
  EXPECT_EQ(used.size(), kTokenVariants.size());
}

TEST(TokenPlan, TakesOnlyClustersThatTheContextCanRun) {
  const auto cluster_blocks = [](const detail::Partition& partition) {
    const std::optional<TokenPlan> found = plan(kH100.within(partition), 1, 16'384);
    return found ? found->cluster_blocks() : 0;
  };
  EXPECT_EQ(cluster_blocks({8, {8, 4, 2, 1}}), 8);
  EXPECT_EQ(cluster_blocks({14, {14, 7, 0, 0}}), 2);
  EXPECT_EQ(cluster_blocks({}), 1);
}

TEST(TokenPlan, LeavesWhatNoTeamHoldsToTheGeneralKernel) {
  EXPECT_TRUE(plan(kH100, 16, 65'536));
  EXPECT_FALSE(plan(kH100, 16, 65'544));
  EXPECT_FALSE(plan(kH100, 4096, 32'776));
  EXPECT_FALSE(plan(kH100, 1 << 22, 32'768));
}

}  // namespace
}  // namespace halftile::gpu
