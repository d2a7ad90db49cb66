#include "gpu/hopper/batched/cost_model.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "gpu/hopper/batched/plan.hpp"
#include "gpu/hopper/cost_model.hpp"

namespace halftile::gpu::hopper::batched {
namespace {

// In microseconds, set by hand from `halftile_tune batches` on an H100. A step's time is that of the single products.
constexpr double kLaunch = 2.8;
constexpr double kClusterLaunch = 0.2;
constexpr double kNextTile = 0.6;
constexpr double kWaveStall = 0.2;         ///< Of DRAM, while the tiled kernel's blocks all change tiles.
constexpr double kWrittenColumn = 0.0015;  ///< Of a block of rows in each consumer.
constexpr double kGatedColumn = 0.007;
constexpr double kFetchedByte = 3e-6;  ///< Its energy lowers the clock.
constexpr double kDramEfficiency = 0.92;
constexpr double kTallFactor = 1.03;       ///< Tiles of 256 rows read DRAM less evenly.
constexpr double kExpandingFactor = 0.85;  ///< Of a step of the variants for few tokens.
constexpr double kLoneFactor = 1.15;       ///< With no second block to fill the gaps that expanding leaves.
/// Narrow tiles side by side read A again. L2 gets one request for those of neighbouring SMs, but not of two clusters.
constexpr double kClusterRereadFactor = 1.08;
constexpr int kMostRereadCols = 128;
constexpr double kIdleFactor = 0.2;  ///< For the share of SMs without a tile: the others cannot keep DRAM as busy.

/// Some members, and the columns that each has.
struct Share {
  double members;
  double cols;
};

/// Tokens that choose at random give a normal distribution. Real routers also favour a few experts.
std::array<Share, 5> expected_members(const Problem& problem) {
  const double members = busy_members(problem);
  const double mean = mean_cols(problem);
  if (!problem.batch.is_grouped()) return {{{members, mean}}};
  constexpr double kFavoured = 0.02;
  const double quarter = members * (1 - kFavoured) / 4;
  const double deviation = std::sqrt(std::max(0.0, mean - 1));
  const auto quantile = [&](double deviations) { return std::max(1.0, mean + deviations * deviation); };
  return {{{quarter, quantile(-1.27)},
           {quarter, quantile(-0.32)},
           {quarter, quantile(0.32)},
           {quarter, quantile(1.27)},
           {members * kFavoured, std::min(2.5 * mean, static_cast<double>(problem.n()))}}};
}

/// What an SM takes for a tile of `cols` columns, if DRAM keeps up.
double tile_time(const Chip& chip, const Problem& problem, const BatchedVariant& variant, Config config, double cols) {
  const auto [a, b] = problem.formats();
  const int depth = block_depth(variant.formats);
  config.cols = std::max(round_up(static_cast<int>(std::ceil(cols)), variant.col_step), variant.min_cols);
  const double fetched =
      depth * (config.rows * a.bytes_per_element() + cols * b.bytes_per_element() / config.multicast.down);
  const double factor =
      !variant.is_streaming() ? 1 : kExpandingFactor * (config.blocks_per_processor == 1 ? kLoneFactor : 1);
  const double step = factor * step_cost(!variant.is_streaming(), chip, problem, config) + kFetchedByte * fetched;
  const double column = problem.batch.is_gated ? kGatedColumn : kWrittenColumn * tiled::consumer_blocks(variant.rows);
  return static_cast<double>(ceil_div(problem.k(), depth)) * step + kNextTile + column * config.cols;
}

}  // namespace

double cost(const Chip& chip, const Problem& problem, const BatchedVariant& variant, const Config& config) {
  const int clusters_down = order_of(chip, problem, config).clusters_down;
  double tiles = 0;
  double busy = 0;
  for (const auto [members, cols] : expected_members(problem)) {
    if (members == 0) continue;
    const double across = std::ceil(cols / config.cols);
    tiles += members * across * clusters_down;
    busy += members * across * clusters_down * tile_time(chip, problem, variant, config, cols / across);
  }

  const auto [a, b] = problem.formats();
  const auto k = static_cast<double>(problem.k());
  const auto m = static_cast<double>(problem.m());
  const double read =
      k * (m * a.bytes_per_element() * (problem.batch.is_gated ? 2 : 1) + mean_cols(problem) * b.bytes_per_element());
  const double written = m * mean_cols(problem) * size_of(problem.d.dtype);
  const double per_byte = busy_members(problem) / tiles / (kDramEfficiency * chip.memory_bytes_per_microsecond);
  const double dram = (read + written) * per_byte * (config.rows == 256 ? kTallFactor : 1);

  // The blocks of a last wave that leaves room may still come to share SMs.
  const double places = chip.active_clusters(config.multicast.down) * config.blocks_per_processor;
  const double whole_waves = std::ceil(tiles / places) - 1;
  const double last_tiles = tiles - whole_waves * places;
  const double last_sharing = config.blocks_per_processor == 1 ? 1 : last_tiles > places / 2 ? 2 : 1.5;
  const double stall = variant.is_streaming() ? 0 : kWaveStall;
  const double waves = whole_waves * slowest({config.blocks_per_processor * busy / tiles, places * dram + stall}) +
                       slowest({last_sharing * busy / tiles, last_tiles * dram}) + last_tiles * written * per_byte / 2;
  const bool has_clusters = config.multicast.down > 1;
  const bool rereads = has_clusters && config.cols <= kMostRereadCols && config.cols < mean_cols(problem);
  const double idle_share = std::max(0.0, 1 - tiles * config.multicast.down / chip.processors);
  return kLaunch + (has_clusters ? kClusterLaunch : 0) +
         waves * (rereads ? kClusterRereadFactor : 1) * (1 + kIdleFactor * idle_share);
}

}  // namespace halftile::gpu::hopper::batched
