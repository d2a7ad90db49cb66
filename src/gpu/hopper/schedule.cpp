#include "gpu/hopper/schedule.hpp"

#include "gpu/select/tile_order.hpp"

namespace halftile::gpu::hopper {
namespace {

// Reads of one line by neighbouring SMs are merged on their way to L2. A kernel that starts early by PDL gets its SMs
// in no fixed order, which spoils that. It costs more than the early start gains once an SM reads more bytes than
// these, unless multicast does the merging.
constexpr double kShortStreaming = 300e3;
constexpr double kShortTiled = 1.5e6;

double bytes_per_processor(const Chip& chip, const Problem& problem, const Config& config) {
  const auto [a, b] = problem.formats();
  const auto tiles = static_cast<double>(ceil_div(problem.m(), config.rows) * ceil_div(problem.n(), config.cols));
  const double bytes_per_k = config.rows * a.bytes_per_element() / config.multicast.across +
                             config.cols * b.bytes_per_element() / config.multicast.down;
  return tiles * static_cast<double>(problem.k()) * bytes_per_k / chip.processors;
}

EvictFirst choose_evict_first(const Chip& chip, const Problem& problem) {
  // What all SMs read is held in both halves of L2, and the other operand has to pass through.
  const auto stays = [&](std::int64_t lines) {
    return size_of(problem.b.dtype) * lines * problem.k() <= chip.cache_bytes / 3;
  };
  if (problem.m() >= 2 * problem.n() && stays(problem.n())) return EvictFirst::a;
  return problem.n() >= 2 * problem.m() && stays(problem.m()) ? EvictFirst::b : EvictFirst::neither;
}

/// A long product holds back the next kernel, which is likely to be another. But one of 8-bit tokens follows their
/// quantiser, which holds back nothing, so it must wait of its own accord. Clusters lose little by starting early.
LaunchOptions launch_options(const Chip& chip, const Problem& problem, const Config& config, bool gains_by_pdl) {
  const bool waits = !gains_by_pdl && problem.formats().b.is_quantized() && config.cluster_blocks() == 1;
  return {.evict_first = choose_evict_first(chip, problem), .uses_pdl = !waits, .triggers_pdl_early = gains_by_pdl};
}

}  // namespace

int waves_of(const Chip& chip, const Problem& problem, const Config& config) {
  return ceil_div(ClusterGrid(problem, config).count(), chip.active_clusters(config.cluster_blocks()));
}

LaunchOptions streaming_options(const Chip& chip, const Problem& problem, const Config& config) {
  const bool is_short = problem.n() <= 64 || bytes_per_processor(chip, problem, config) <= kShortStreaming;
  return launch_options(chip, problem, config, is_short || config.multicast.count() > 1);
}

Schedule tiled_schedule(const Chip& chip, const Problem& problem, const Config& config) {
  const int active = chip.active_clusters(config.multicast.count());
  const int rows = config.rows * config.multicast.down;
  const int cols = config.cols * config.multicast.across;
  const auto [down, across] = ClusterGrid(problem, config);
  const int waves = waves_of(chip, problem, config);
  const bool is_short = bytes_per_processor(chip, problem, config) <= kShortTiled;
  const LaunchOptions options = launch_options(chip, problem, config, is_short || config.multicast.count() > 2);

  // An operand is read just once only if all the tiles that need a part of it run together.
  const EvictFirst once = options.evict_first;
  kernel::SnakeOrder order = tile_order(problem, rows, cols, active);
  if (waves > 1 && once == EvictFirst::a && across <= active) order = {down, across, false, across};
  if (waves > 1 && once == EvictFirst::b && down <= active) order = {down, across, true, down};

  // Blocks drift apart, until one no longer finds in L2 what another has read. A new launch lines them up again.
  constexpr std::int64_t kDepthPerLaunch = 100'000;
  const std::int64_t launches = ceil_div(waves * problem.k(), kDepthPerLaunch);
  return {.order = order,
          .clusters = ceil_div(down * across, waves),  // No more than are needed: idle SMs leave power for the clock.
          .waves_per_launch = static_cast<int>(ceil_div(std::int64_t{waves}, launches)),
          .options = options};
}

}  // namespace halftile::gpu::hopper
