#include "gpu/portable_plan.hpp"

#include <algorithm>
#include <cmath>

namespace halftile::gpu {

void propose_portable(const Chip& chip, const Problem& problem, PortableTile tile, const Family::Offer& offer) {
  constexpr std::int64_t kMaxCount = 1 << 30;
  constexpr int kMaxSplits = 32;
  constexpr std::int64_t kMaxScratchBytes = 64'000'000;
  const std::int64_t tiles = ceil_div(problem.m(), tile.rows) * ceil_div(problem.n(), tile.cols);
  const std::int64_t steps = ceil_div(problem.k(), tile.depth);
  if (tiles > kMaxCount || steps > kMaxCount) return;
  // The lowest dense tile reads as much of B as of A, which pays only while it leaves processors idle.
  if (!problem.sparse && tile.rows == 16 && tiles > chip.processors) return;

  const double step_bytes = tile.depth * (tile.rows * bytes_per_weight(problem) + 2.0 * tile.cols);
  const double step_macs = 1.0 * tile.rows * tile.cols * tile.depth / (problem.sparse ? 1.5 : 1);
  const double busy_step = std::max(step_macs / 2.0e6, step_bytes / 9.0e4);
  const double lone_step = std::max(1.3 * busy_step, 0.7 / (tile.stages - 1));
  const double resident = std::floor(chip.shared_bytes_per_processor / (step_bytes * tile.stages + 1024));
  const double memory = static_cast<double>(problem.k()) *
                        (static_cast<double>(problem.m()) * bytes_per_weight(problem) + 2.0 * problem.n()) /
                        chip.memory_bytes_per_microsecond;
  for (int splits = 1; splits <= kMaxSplits; splits += std::max(1, splits / 3)) {
    // Splitting only helps to fill the chip, which also keeps the partial sums within a few tiles for each processor.
    if (splits > 1 && (tiles * splits > std::int64_t{5} * chip.processors || splits > steps)) break;
    // Tiles whose waves divide K have several sums for each element, but are too small to come near this.
    if (splits > 1 && tiles * splits * (4 * tile.rows * tile.cols + 8) > kMaxScratchBytes) break;
    const auto blocks = static_cast<double>(ceil_div(tiles * splits, chip.processors));
    const double step = std::max(blocks * busy_step, std::ceil(blocks / resident) * lone_step);
    const double ending = blocks * tile.rows * tile.cols / 8000.0;
    const double meeting = splits == 1 ? 0 : 1.9 + splits * 0.05 + (splits + blocks) * tile.rows * tile.cols / 7000.0;
    const double loop = std::max(static_cast<double>(ceil_div(steps, splits)) * step, memory);
    offer({tile.rows, tile.cols, tile.stages, splits, {}, 3 + loop + ending + meeting});
  }
}

}  // namespace halftile::gpu
