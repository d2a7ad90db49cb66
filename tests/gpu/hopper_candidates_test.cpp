// The Hopper kernels' candidates, on chips and shapes that the tests on a GPU do not reach.
#include <cmath>
#include <string>
#include <tuple>

#include <gtest/gtest.h>

#include "gpu/hopper/batched/candidates.hpp"
#include "gpu/hopper/batched/cost_model.hpp"
#include "gpu/hopper/batched/plan.hpp"
#include "gpu/hopper/candidates.hpp"
#include "gpu/hopper/cost_model.hpp"
#include "gpu/hopper/gate.hpp"
#include "gpu/hopper/schedule.hpp"
#include "gpu/hopper/shared_memory.hpp"

namespace halftile::gpu::hopper {
namespace {

constexpr Chip kWhole{132, 228 * 1024, 3.3e6, 50 << 20, {132, 66, 30, 15}};
constexpr Chip kPartition{6, 228 * 1024, 4e5, 5 << 20, {6, 3, 1, 0}};

/// Costing reads no element, so the operands need an address but no memory.
Problem layer(std::int64_t m, std::int64_t n, std::int64_t k, bool sparse) {
  alignas(16) static char somewhere;
  Problem problem{};
  problem.a = {{&somewhere, DType::f16, m, k, k, 1}, sparse ? Sparsity::two_of_four : Sparsity::dense};
  problem.b = ConstMatrixView{&somewhere, DType::f16, k, n, 1, k};
  problem.d = {&somewhere, DType::f16, m, n, 1, m};
  return problem;
}

Problem quantized_layer(std::int64_t m, std::int64_t n, std::int64_t k, Formats formats) {
  Problem problem = layer(m, n, k, false);
  const Granularity granularity = formats.a.scaling == Scaling::rows ? Granularity::row()
                                  : formats.a.element == DType::fp8  ? Granularity{128, 128}
                                                                     : Granularity::group(32);
  problem.quantization.a = {formats.a.element, granularity, DType::f32, false, formats.a.sparsity != Sparsity::dense};
  problem.a = detail::Factor(problem.weight());
  problem.b.dtype = formats.b.element;
  if (!formats.b.is_quantized()) problem.d.dtype = formats.b.element;
  if (formats.b.element == DType::int8) problem.quantization.b_zero_points = problem.b;  // Their table is the largest.
  return problem;
}

template <class Check>
void for_each_problem(Check check) {
  for (const std::int64_t m : {1, 72, 4104, 1 << 22}) {
    for (const std::int64_t n : {1, 100, 1000, 50'000}) {
      for (const std::int64_t k : {8, 200, 3024, 1 << 30}) {
        SCOPED_TRACE(std::to_string(m) + "x" + std::to_string(n) + "x" + std::to_string(k));
        for (const bool sparse : {false, true}) {
          Problem problem = layer(m, n, k, sparse);
          check(problem);
          problem.b.row_stride = round_up(n, 8);  // An N-major B has larger stages.
          problem.b.col_stride = 1;
          check(problem);
        }
        if (k > detail::kMaxInt8Depth) continue;
        for (const Formats formats : kQuantizedGpuFormats) check(quantized_layer(m, n, k, formats));
      }
    }
  }
}

template <std::size_t kCount>
void visit_all(const std::array<Variant, kCount>& variants, decltype(tiled_candidates) candidates, const Chip& chip,
               const Problem& problem, const VisitConfig& visit) {
  for (const Variant& variant : variants) {
    if (!takes(variant.formats, problem.formats())) continue;
    candidates(chip, problem, variant, [&](const Config& config) {
      ASSERT_TRUE(config.cols % variant.col_step == 0 && config.cols <= variant.max_cols) << config.cols;
      visit(config);
    });
  }
}

TEST(HopperCandidates, HaveACostAndAnActiveCluster) {
  for (const Chip& chip : {kWhole, kPartition}) {
    for_each_problem([&](const Problem& problem) {
      int count = 0;
      const auto check_with = [&](decltype(tiled_cost) cost) {
        return [&, cost](const Config& config) {
          ++count;
          const double microseconds = cost(chip, problem, config);
          ASSERT_TRUE(std::isfinite(microseconds) && microseconds > 0) << microseconds;
          ASSERT_GT(chip.active_clusters(config.cluster_blocks()), 0);
        };
      };
      visit_all(kTiledVariants, tiled_candidates, chip, problem, check_with(tiled_cost));
      EXPECT_GT(count, 0);
      visit_all(kStreamingVariants, streaming_candidates, chip, problem, check_with(streaming_cost));
    });
  }
}

TEST(HopperCandidates, LeaveTiledResultsRoom) {
  for_each_problem([](const Problem& problem) {
    visit_all(kTiledVariants, tiled_candidates, kWhole, problem, [&](const Config& config) {
      const tiled::EpilogueBuffers buffers(problem, config);
      ASSERT_GE(config.stages, 2);
      ASSERT_GE(buffers.own_boxes, tiled::kMinBoxes);
      ASSERT_LT(buffers.reused_stages, config.stages);
    });
  });
}

TEST(HopperCandidates, OfAGateGiveEachBlockRowsOfBothWeights) {
  for (const Chip& chip : {kWhole, kPartition}) {
    for_each_problem([&](Problem problem) {
      if (problem.m() > 5000 || problem.n() > 1000 || problem.formats().b.layout != Layout::k_major) return;
      problem.batch.is_gated = true;
      int count = 0;
      visit_all(kStreamingVariants, gate_candidates, chip, problem, [&](const Config& config) {
        ++count;
        ASSERT_EQ(config.rows, 2 * kBlockRows);
        ASSERT_EQ(streaming::Reduction(config.rows, config.cols, config.splits).fragment_rows % 2, 0);
        ASSERT_TRUE(std::isfinite(gate_cost(chip, problem, config)));
      });
      EXPECT_EQ(count > 0, problem.m() % 8 == 0);
    });
  }
}

TEST(HopperCandidates, OfAGateTakeNoGroupsAndNoAddend) {
  static const std::int32_t kEnds = 0;
  Problem gate = layer(64, 16, 64, false);
  EXPECT_FALSE(is_single_gate(gate));
  gate.batch.is_gated = true;
  EXPECT_TRUE(is_single_gate(gate));
  Problem grouped = gate;
  grouped.batch.group_ends = &kEnds;
  EXPECT_FALSE(is_single_gate(grouped));
  gate.epilogue.addend = gate.d;
  EXPECT_FALSE(is_single_gate(gate));
}

/// Calls `check(problem, variant, config)` for the candidates of each problem as a batch, as groups and as a gate.
template <class Check>
void for_each_batched_candidate(const Chip& chip, Check check) {
  static const std::int32_t kEnds = 0;
  for_each_problem([&](Problem problem) {
    if (problem.m() % 8 != 0 || problem.k() > 4096 || problem.m() > 5000) return;
    const bool is_layer = problem.formats().b.layout == Layout::k_major;
    for (int kind = 0; kind < (is_layer ? 3 : 1); ++kind) {
      problem.batch = {.group_ends = kind == 1 ? &kEnds : nullptr, .is_gated = kind == 2};
      if (kind < 2) std::ignore = problem.batch.axes.append({40, {}});
      int count = 0;
      for (const BatchedVariant& variant : kBatchedVariants) {
        if (!takes(variant.formats, problem.formats())) continue;
        batched::candidates(chip, problem, variant, [&](const Config& config) {
          ++count;
          check(problem, variant, config);
        });
      }
      EXPECT_GT(count, 0);
    }
  });
}

TEST(HopperCandidates, OfBatchesHaveACostAndFit) {
  for (const Chip& chip : {kWhole, kPartition}) {
    for_each_batched_candidate(chip, [&](const Problem& problem, const BatchedVariant& variant, const Config& config) {
      const double microseconds = batched::cost(chip, problem, variant, config);
      ASSERT_TRUE(std::isfinite(microseconds) && microseconds > 0) << microseconds;
      const batched::SharedMemory memory(chip, problem, variant, config);
      const tiled::EpilogueBuffers buffers = memory.buffers(config.stages);
      ASSERT_GE(buffers.own_boxes, std::min(memory.boxes, tiled::kMinBoxes));
      ASSERT_LT(buffers.reused_stages, variant.is_streaming() ? 1 : config.stages);
      const int each = buffers.own_boxes * tiled::kBoxBytes + memory.table_bytes;
      ASSERT_LE(config.stages * memory.stage_bytes + batched::kConsumers * each, kDataBytes);
    });
  }
}

// Their planes would not fit a tensor map's coordinates, so the portable kernel takes them.
TEST(HopperCandidates, LeaveOutMembersThatTmaCannotReach) {
  for (const std::int64_t stride : {std::int64_t{4096}, std::int64_t{-4096}, std::int64_t{1} << 35}) {
    Problem problem = layer(64, 16, 32, false);
    std::ignore = problem.batch.axes.append({2, {stride}});
    bool has_any = false;
    for (const BatchedVariant& variant : kBatchedVariants) {
      if (takes(variant.formats, problem.formats()))
        batched::candidates(kWhole, problem, variant, [&](const Config&) { has_any = true; });
    }
    EXPECT_EQ(has_any, stride == 4096) << stride;
  }
}

TEST(HopperSchedule, OnlyALongProductOf8BitTokensWithoutClustersStartsLate) {
  for (const Formats formats : kQuantizedGpuFormats) {
    const auto uses_pdl = [&](std::int64_t k, const Config& config) {
      return streaming_options(kWhole, quantized_layer(4096, 256, k, formats), config).uses_pdl;
    };
    EXPECT_EQ(uses_pdl(14'336, {.rows = 128, .cols = 64}), !formats.b.is_quantized());
    EXPECT_TRUE(uses_pdl(14'336, {.rows = 128, .cols = 128, .splits = 2}));
    EXPECT_TRUE(uses_pdl(512, {.rows = 128, .cols = 64}));
  }
}

}  // namespace
}  // namespace halftile::gpu::hopper
