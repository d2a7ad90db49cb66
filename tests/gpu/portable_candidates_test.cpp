#include "gpu/portable/candidates.hpp"

#include <algorithm>

#include <gtest/gtest.h>

namespace halftile::gpu {
namespace {

TEST(PortableCandidates, KeepPartialSumsWithin64MegabytesOnALargeChip) {
  const Chip mi300x{304, 64 * 1024, 5.3e6, 256 << 20};
  Problem problem{};
  problem.d.rows = 14'336;
  problem.d.cols = 256;
  problem.b.rows = 14'336;
  int most_splits = 0;
  portable_candidates(mi300x, problem, {256, 128, 32, 2},
                      [&](const Config& config) { most_splits = std::max(most_splits, config.splits); });
  EXPECT_GT(most_splits, 1);
  EXPECT_LE(most_splits * problem.m() * problem.n() * 4, 64'000'000);
}

}  // namespace
}  // namespace halftile::gpu
