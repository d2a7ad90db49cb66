// What the Hopper kernels offer, on chips and shapes that the tests on a GPU do not reach.
#include <cmath>
#include <string>

#include <gtest/gtest.h>

#include "gpu/hopper/layout.hpp"
#include "gpu/hopper/proposals.hpp"

namespace halftile::gpu::hopper {
namespace {

constexpr Chip kWhole{{132, 228 * 1024, 3.3e6, 50 << 20}, {132, 66, 30, 15}};
constexpr Chip kPartition{{6, 228 * 1024, 4e5, 5 << 20}, {6, 3, 1, 0}};

/// Rating reads no element, so the operands need an address but no memory.
Problem layer(std::int64_t m, std::int64_t n, std::int64_t k, bool sparse) {
  alignas(16) static char somewhere;
  Problem problem{};
  problem.a = {&somewhere, DType::f16, m, k, k, 1};
  problem.b = {&somewhere, DType::f16, k, n, 1, k};
  problem.d = {&somewhere, DType::f16, m, n, 1, m};
  problem.sparse = sparse;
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
      }
    }
  }
}

TEST(HopperProposals, AreRatedAndHaveSeats) {
  for (const Chip& chip : {kWhole, kPartition}) {
    for_each_problem([&](const Problem& problem) {
      int offers = 0;
      const Family::Offer check = [&](const Config& config) {
        ++offers;
        ASSERT_TRUE(std::isfinite(config.microseconds) && config.microseconds > 0) << config.microseconds;
        ASSERT_GT(chip.seats(config.cluster_blocks()), 0);
      };
      propose_tiled(chip, problem, check);
      EXPECT_GT(offers, 0);
      propose_streaming(chip, problem, check);
    });
  }
}

TEST(HopperProposals, LeaveTiledResultsRoom) {
  for_each_problem([](const Problem& problem) {
    propose_tiled(kWhole, problem, [&](const Config& config) {
      const tiled::Staging staging(problem, config);
      ASSERT_GE(config.stages, 2);
      ASSERT_GE(staging.own_boxes, tiled::kMinBoxes);
      ASSERT_LT(staging.lent_stages, config.stages);
    });
  });
}

}  // namespace
}  // namespace halftile::gpu::hopper
