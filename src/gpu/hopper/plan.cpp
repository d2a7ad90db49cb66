#include "gpu/hopper/plan.hpp"

#include <initializer_list>

#include "gpu/aligned_operand.hpp"

namespace halftile::gpu::hopper {

namespace {

// A kernel that starts early gets its SMs in no fixed order. That spoils the merging of reads on their way to L2, which
// costs more than the early start gains once an SM reads more bytes than these, unless clusters do the merging.
constexpr double kShortStreaming = 300e3;
constexpr double kShortTiled = 1.5e6;

double bytes_per_processor(const Chip& chip, const Problem& problem, const Config& config) {
  const auto tiles = static_cast<double>(ceil_div(problem.m(), config.rows) * ceil_div(problem.n(), config.cols));
  const double a = config.rows * bytes_per_weight(problem) / config.sharers.across;
  const double b = 2.0 * config.cols / config.sharers.down;
  return tiles * static_cast<double>(problem.k()) * (a + b) / chip.processors;
}

}  // namespace

int waves_of(const Chip& chip, const Problem& problem, const Config& config) {
  return ceil_div(Cover(problem, config).count(), chip.seats(config.cluster_blocks()));
}

ReadOnce read_once(const Chip& chip, const Problem& problem) {
  // What all SMs read is held in both halves of L2, and the other operand has to pass through.
  const auto stays = [&](std::int64_t lines) { return 2 * lines * problem.k() <= chip.cache_bytes / 3; };
  if (problem.m() >= 2 * problem.n() && stays(problem.n())) return ReadOnce::a;
  return problem.n() >= 2 * problem.m() && stays(problem.m()) ? ReadOnce::b : ReadOnce::neither;
}

bool lets_next_kernel_start(const Chip& chip, const Problem& problem, const Config& config) {
  return problem.n() <= 64 || config.sharers.count() > 1 ||
         bytes_per_processor(chip, problem, config) <= kShortStreaming;
}

Schedule make_schedule(const Chip& chip, const Problem& problem, const Config& config) {
  const int seats = chip.seats(config.sharers.count());
  const int rows = config.rows * config.sharers.down;
  const int cols = config.cols * config.sharers.across;
  const auto [down, across] = Cover(problem, config);
  const int waves = waves_of(chip, problem, config);

  // An operand is read just once only if all the tiles that need a part of it run together.
  const ReadOnce once = read_once(chip, problem);
  kernel::SnakeOrder order = tile_order(problem, rows, cols, seats);
  if (waves > 1 && once == ReadOnce::a && across <= seats) order = {down, across, false, across};
  if (waves > 1 && once == ReadOnce::b && down <= seats) order = {down, across, true, down};

  // Blocks drift apart, until one no longer finds in L2 what another has read. A new launch lines them up again.
  constexpr std::int64_t kDepthPerLaunch = 100'000;
  const std::int64_t launches = ceil_div(waves * problem.k(), kDepthPerLaunch);
  return {.order = order,
          .workers = ceil_div(down * across, waves),  // No more than are needed: the others' power goes into the clock.
          .waves_per_launch = static_cast<int>(ceil_div(std::int64_t{waves}, launches)),
          .read_once = once,
          .lets_next_kernel_start =
              config.sharers.count() > 2 || bytes_per_processor(chip, problem, config) <= kShortTiled};
}

std::optional<AlignedResult> aligned_result(const Problem& problem) {
  if (problem.d.dtype != problem.a.dtype) return {};
  for (const bool column_major : {false, true}) {
    const Problem lines = column_major ? problem.transposed() : problem;
    AlignedResult result{lines.d, lines.addend, column_major};
    // Whole chunks only, so that no store depends on how a box is clipped within one.
    if (lines.n() % 8 == 0 && make_aligned_rows(result.d) &&
        (result.addend.data == nullptr || make_aligned_rows(result.addend))) {
      return result;
    }
  }
  return {};
}

}  // namespace halftile::gpu::hopper
