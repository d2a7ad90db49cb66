#include "gpu/hopper/proposals.hpp"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "gpu/hopper/cost_model.hpp"
#include "gpu/hopper/layout.hpp"
#include "gpu/hopper/plan.hpp"

namespace halftile::gpu::hopper {
namespace {

/// Tensor maps have 32-bit coordinates and 40-bit strides, and cannot be empty.
bool fits_tensor_maps(const Problem& problem) {
  constexpr std::int64_t kMaxSide = std::int64_t{1} << 30;
  const auto fits = [](const ConstMatrixView& view) {
    return std::max({view.rows, view.cols, view.row_stride, view.col_stride}) <= kMaxSide;
  };
  return problem.k() > 0 && fits(problem.a) && fits(problem.b) && fits(problem.d) && fits(problem.addend) &&
         ceil_div(problem.m(), kSide) * ceil_div(problem.n(), 8) <= kMaxSide;
}

/// Calls `body` with each width that is the narrowest for its number of tiles. Those of an N-major B come also rounded
/// up to whole sectors, which take fewer requests to load.
template <class Body>
void for_each_width(const Problem& problem, int least, int most, Body body) {
  const std::int64_t n = problem.n();
  const auto is_narrowest = [&](int cols) { return cols == 8 || ceil_div(n, cols) != ceil_div(n, cols - 8); };
  for (int cols = 8; cols <= most && cols - 8 < n; cols += 8) {
    const bool rounds_up = layout_of_b(problem) == Layout::mn_major && cols % 16 == 0 && is_narrowest(cols - 8);
    if ((is_narrowest(cols) || rounds_up) && (cols >= least || cols >= n)) body(cols);
  }
}

constexpr int kMaxCluster = 8;
constexpr std::array<Sharers, 8> kClusters{{{1, 1}, {2, 1}, {1, 2}, {2, 2}, {4, 1}, {1, 4}, {4, 2}, {2, 4}}};

/// Calls `body` with each way for up to `most` blocks to share their loads that the chip and the tiles allow.
template <class Body>
void for_each_cluster(const Chip& chip, const Problem& problem, int rows, int cols, int most, Body body) {
  const Cover tiles(problem, {rows, cols});
  for (const Sharers sharers : kClusters) {
    const bool fits = sharers.down <= tiles.down && sharers.across <= tiles.across;
    if (fits && sharers.count() <= most && chip.seats(sharers.count()) > 0) body(sharers);
  }
}

std::vector<int> tiled_heights(const Problem& problem, bool aligned) {
  if (!aligned) return {128};
  return problem.sparse ? std::vector{128, 256} : std::vector{64, 128, 192};
}

/// As many as leave each consumer two boxes of its own. But if a tile takes less than a round of the ring, it could be
/// lent a stage while the tile before still has its own.
int tiled_stages(const Problem& problem, Config config, bool aligned) {
  const int ring_bytes = kDataBytes - tiled::consumers(config.rows) * tiled::kMinBoxes * kDenseBlockBytes;
  config.stages = std::min(kMaxStages, ring_bytes / stage_bytes(problem, config.rows, config.cols, 1));
  for (; aligned; --config.stages) {
    const int lent = tiled::Staging(problem, config).lent_stages;
    if (lent == 0 || ceil_div(problem.k(), kSide) + lent >= config.stages) break;
  }
  return config.stages;
}

/// Far more than the streaming kernel is chosen for, and few enough for any grid.
constexpr int kMaxStreamingTiles = 1 << 16;

/// The most stages that let `resident` blocks share an SM, or 0. Consumers that take turns need an even number.
int streaming_stages(const Chip& chip, const Problem& problem, const Config& config, int resident) {
  const int bytes = stage_bytes(problem, config.rows, config.cols, streaming::kKBlocks);
  const int room = chip.shared_bytes_per_processor / resident - 1024;  // The driver keeps 1 KB of each block.
  const streaming::Meeting meeting(config.rows, config.cols, config.splits);
  for (int stages = kMaxStages; stages >= 2; stages -= streaming::kConsumers * kSide / config.rows) {
    if (streaming::shared_bytes(stages * bytes, meeting, config.splits) <= room) return stages;
  }
  return 0;
}

/// With the stages for one block on an SM, and for two if there are that many.
void offer_streaming(const Chip& chip, const Problem& problem, Config config, bool aligned,
                     const Family::Offer& offer) {
  if (chip.seats(config.cluster_blocks()) == 0) return;
  const int load = waves_of(chip, problem, config);
  if (config.cluster_blocks() > 1 && load > 2) return;
  int offered_stages = 0;
  for (int resident = load > 1 ? 2 : 1; resident >= 1; --resident) {
    config.stages = streaming_stages(chip, problem, config, resident);
    if (config.stages == std::exchange(offered_stages, config.stages)) continue;
    config.microseconds = streaming_time(chip, problem, config, resident, aligned);
    offer(config);
  }
}

}  // namespace

void propose_tiled(const Chip& chip, const Problem& problem, const Family::Offer& offer) {
  if (!fits_tensor_maps(problem)) return;
  const bool aligned = aligned_result(problem).has_value();
  for (const int rows : tiled_heights(problem, aligned)) {
    for_each_width(problem, 48, tiled::max_cols(rows), [&](int cols) {
      Config config{rows, cols};
      config.stages = tiled_stages(problem, config, aligned);
      const bool fits_two_waves = Cover(problem, config).count() <= 2 * chip.processors;
      // Over more waves, the SMs that a large cluster leaves unused count for more than the loads it saves.
      for_each_cluster(chip, problem, rows, cols, rows < 256 && fits_two_waves ? kMaxCluster : 2, [&](Sharers sharers) {
        config.sharers = sharers;
        config.microseconds = tiled_time(chip, problem, config, aligned);
        offer(config);
      });
    });
  }
}

void propose_streaming(const Chip& chip, const Problem& problem, const Family::Offer& offer) {
  if (!fits_tensor_maps(problem)) return;
  const bool aligned = aligned_result(problem).has_value();
  const std::int64_t steps = ceil_div(problem.k(), streaming::kKBlocks * kSide);
  const auto narrowest = static_cast<int>(std::min<std::int64_t>(32, problem.n() / 4));
  for (const int rows : {64, 128}) {
    for_each_width(problem, narrowest, streaming::kMaxCols, [&](int cols) {
      if (Cover(problem, {rows, cols}).count() > kMaxStreamingTiles) return;
      for_each_cluster(chip, problem, rows, cols, kMaxCluster, [&](Sharers sharers) {
        const auto most_splits = std::min<std::int64_t>({rows / 16, steps, kMaxCluster / sharers.count()});
        for (int splits = 1; splits <= most_splits; splits *= 2) {
          offer_streaming(chip, problem, {.rows = rows, .cols = cols, .splits = splits, .sharers = sharers}, aligned,
                          offer);
        }
      });
    });
  }
}

}  // namespace halftile::gpu::hopper
