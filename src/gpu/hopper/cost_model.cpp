#include "gpu/hopper/cost_model.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <initializer_list>
#include <utility>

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

// Times are in microseconds. The constants were fitted to 15,000 timings of 600 products on an H100, from the GPU
// benchmark's --sweep, so that the configuration with the lowest prediction is close to the fastest. They rank
// configurations; one alone is not a measurement of the hardware.

/// A maximum with a rounded corner, as limits that are close to each other overlap imperfectly.
double slowest(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) {
    const double fourth = time * time * time * time;
    sum += fourth * fourth;
  }
  return std::sqrt(std::sqrt(std::sqrt(sum)));
}

/// A line that starts inside a cache line takes more requests than an aligned one, and more again inside a 32-byte
/// sector. Lines start at the multiples of the operand's stride, and within it at those of `cut`.
double requests_per_line(const ConstMatrixView& operand, std::int64_t cut) {
  const std::int64_t starts = std::max(operand.row_stride, operand.col_stride) | cut | 64;
  const auto grain = static_cast<double>(starts & -starts);
  return 1 + 1.53 * (1 - grain / 64) + (grain < 16 ? 0.753 : 0);
}

/// What both kernels' times follow from, for one configuration. A step is 64 of K.
class TileCosts {
 public:
  TileCosts(const Chip& chip, const Problem& problem, const Config& config)
      : chip_(chip),
        problem_(problem),
        config_(config),
        down_(static_cast<double>(ceil_div(problem.m(), config.rows * config.sharers.down))),
        across_(static_cast<double>(ceil_div(problem.n(), config.cols * config.sharers.across))),
        a_bytes_(config.rows * kSide * bytes_per_weight(problem)),
        b_bytes_(b_block_bytes(layout_of_b(problem), config.cols)),
        a_requests_(problem.sparse ? 1.1 : requests_per_line(problem.a, 0)),
        b_requests_(requests_per_line(
            problem.b, layout_of_b(problem) == Layout::mn_major && config.cols < problem.n() ? config.cols : 0)) {}

  [[nodiscard]] double multiply_step() const { return cycles(config_.cols) * (problem_.sparse ? 5.14e-4 : 6.30e-4); }

  /// The copy engine's work on this block's part of the loads, the SM's link to L2, or its shared memory, which is
  /// written once and from which each block of A reads all of B.
  [[nodiscard]] double load_step(int a_boxes) const {
    const int boxes = a_boxes + (layout_of_b(problem_) == Layout::k_major ? 1 : ceil_div(config_.cols, kSide));
    const double bytes = a_bytes_ + b_bytes_;
    const double shared_bytes =
        a_bytes_ + 2.0 * config_.cols * config_.rows + (problem_.sparse ? 0.913 : 0.346) * bytes;
    return slowest({2.60e-6 * requested_bytes() + 0.0142 * boxes, 8.55e-6 * bytes, 3.17e-6 * shared_bytes});
  }

  /// A bare read of both operands.
  [[nodiscard]] double memory() const {
    const auto m = static_cast<double>(problem_.m());
    const auto n = static_cast<double>(problem_.n());
    const double bytes = static_cast<double>(problem_.k()) * (m * bytes_per_weight(problem_) + 2 * n);
    return bytes / chip_.memory_bytes_per_microsecond;
  }

  /// The limits that all SMs share: memory, the links of their groups, L2 and power.
  [[nodiscard]] double whole_chip(double unmerged) const {
    const Sharers sharers = config_.sharers;
    const double steps = static_cast<double>(ceil_div(problem_.k(), kSide)) / chip_.processors;
    const double tile_steps = down_ * across_ * sharers.count() * steps;
    const double l2_bytes = tile_steps * unmerged * (a_bytes_ / sharers.across + b_bytes_ / sharers.down);
    const auto columns = static_cast<double>(ceil_div(problem_.n(), config_.cols));
    const double all_cycles =
        down_ * sharers.down * steps * columns * cycles(static_cast<double>(problem_.n()) / columns);
    const double power = all_cycles * (problem_.sparse ? 5.11e-5 : 1.07e-4) + 1.22e-5 * l2_bytes;
    return slowest({0.967 * memory() + 5.75e-7 * tile_steps * requested_bytes(),
                    8.74e-6 * tile_steps * requested_bytes(), 1.36e-5 * l2_bytes, power + 0.289 * memory()});
  }

 private:
  [[nodiscard]] double requested_bytes() const {
    return a_bytes_ * a_requests_ / config_.sharers.across + b_bytes_ * b_requests_ / config_.sharers.down;
  }

  /// Of the tensor cores. A narrow instruction is bound by reading A from shared memory.
  [[nodiscard]] double cycles(double cols) const {
    return (problem_.sparse ? cols + 32 : std::max(2 * cols, cols + 64)) * config_.rows / kSide;
  }

  const Chip& chip_;
  const Problem& problem_;
  const Config& config_;
  double down_;  ///< Clusters
  double across_;
  double a_bytes_;
  double b_bytes_;
  double a_requests_;
  double b_requests_;
};

/// One that takes an exponential. Both models price it at the median of what GELU added to their kernel's timings.
bool has_smooth_activation(const Problem& problem) {
  return problem.activation != Activation::none && problem.activation != Activation::relu;
}

/// For each element of a result that is not `aligned_result`.
constexpr double kUnalignedWrite = 3e-4;

double tiled_time(const Chip& chip, const Problem& problem, const Config& config, bool aligned) {
  const auto [rows, cols, stages, splits, sharers, unknown] = config;
  const TileCosts costs(chip, problem, config);
  const std::int64_t tiles = ceil_div(problem.m(), rows * sharers.down) * ceil_div(problem.n(), cols * sharers.across);
  const auto waves = static_cast<double>(ceil_div(tiles, chip.seats(sharers.count())));
  const bool shares = sharers.count() > 1;
  // A sparse step is not started before the last has ended.
  const double multiply = costs.multiply_step() + (!problem.sparse ? 0 : shares ? 0.0965 : 0.11);
  // The shared parts of an N-major B are many small boxes.
  const double refill = sharers.down == 1 ? 1.45 : layout_of_b(problem) == Layout::k_major ? 1.03 : 1.76;
  const double step = slowest({multiply, costs.load_step(layout_of_a(problem) == Layout::k_major ? 1 : rows / kSide),
                               shares ? 0.232 : 0.153, refill / stages});
  const double loop = waves * static_cast<double>(ceil_div(problem.k(), kSide)) * step +
                      (sharers.count() > 2 ? 0.112 : 0.218) * costs.memory();
  const bool splits_cache_lines = problem.d.col_stride == 1 && cols % kSide != 0;
  const double aligned_write = splits_cache_lines ? 5.02e-5 : rows > 128 ? 5.50e-5 : 3.14e-5;
  const double activation = has_smooth_activation(problem) ? 3.7e-5 * round_up(cols, kSide) : 0;
  const double write = rows * (cols * (aligned ? aligned_write : kUnalignedWrite) + activation);
  const double start = (shares ? 3.07 : 3.03) + 8.74e-6 * rows * cols;
  return start + slowest({costs.whole_chip(sharers.count() > 1 ? 0.92 : 0.809), loop}) + waves * write +
         (waves - 1) * 0.435;
}

constexpr std::array<Sharers, 8> kClusters{{{1, 1}, {2, 1}, {1, 2}, {2, 2}, {4, 1}, {1, 4}, {4, 2}, {2, 4}}};

/// As many as leave each consumer two boxes of its own. But if a tile takes less than a round of the ring, it could be
/// lent a stage while the tile before still has its own.
int tiled_stages(const Problem& problem, Config config, bool aligned) {
  constexpr int kRingBytes = kDataBytes - kConsumers * tiled::kMinBoxes * kDenseBlockBytes;
  config.stages = std::min(kMaxStages, kRingBytes / stage_bytes(problem, config.rows, config.cols, 1));
  for (; aligned; --config.stages) {
    const int lent = tiled::Staging(problem, config).lent_stages;
    if (lent == 0 || ceil_div(problem.k(), kSide) + lent >= config.stages) break;
  }
  return config.stages;
}

/// Far more than the streaming kernel is chosen for, and few enough for any grid.
constexpr int kMaxStreamingTiles = 1 << 16;

std::int64_t streaming_clusters(const Problem& problem, const Config& config) {
  return ceil_div(problem.m(), config.rows * config.sharers.down) *
         ceil_div(problem.n(), config.cols * config.sharers.across);
}

/// The blocks that the busiest SM gets.
std::int64_t streaming_load(const Chip& chip, const Problem& problem, const Config& config) {
  return ceil_div(streaming_clusters(problem, config), chip.seats(config.splits * config.sharers.count()));
}

/// Successive blocks go to different groups of SMs. A group's reads of the same lines are merged on their way to L2,
/// and there are more of those if the number of tiles along the grid's fast side fits the number of groups.
double unmerged_share(const Chip& chip, const Problem& problem, const Config& config) {
  if (config.sharers.count() > 1) return config.splits > 1 ? 1.21 : 1.06;
  if (config.splits > 1) return config.splits > 2 ? 1.11 : 0.901;
  if (streaming_load(chip, problem, config) > 1) return 0.609;
  const std::int64_t fast = std::min(ceil_div(problem.m(), config.rows), ceil_div(problem.n(), config.cols));
  return 8 % fast == 0 ? 0.324 : 0.483;
}

double streaming_time(const Chip& chip, const Problem& problem, const Config& config, int resident, bool aligned) {
  const TileCosts costs(chip, problem, config);
  const auto blocks = static_cast<double>(streaming_load(chip, problem, config));
  const double rounds = std::ceil(blocks / resident);
  const double multiply = streaming::kKBlocks * costs.multiply_step();
  const double refill =
      ((config.rows == kSide ? 0.81 + 0.982 * multiply : 0.458 + multiply) + (config.sharers.count() > 1 ? 0.656 : 0)) /
      config.stages;
  const double step =
      slowest({1.06 * blocks * multiply, 2.0 * blocks * costs.load_step(config.rows / kSide), rounds * refill});
  const double loop = static_cast<double>(ceil_div(problem.k(), streaming::kKBlocks * kSide * config.splits)) * step;
  const double extra = (aligned ? 0 : kUnalignedWrite) + (has_smooth_activation(problem) ? 5e-5 : 0);
  const double write = config.cols * ((config.rows == kSide ? 0.00848 : 0.0195) + extra * config.rows / config.splits);
  const double meeting = config.splits == 1 ? 0 : 0.00226 * config.cols * config.splits;
  const int cluster = config.splits * config.sharers.count();
  const auto clusters = static_cast<double>(streaming_clusters(problem, config));
  // The next kernel's set-up is hidden only if it finds SMs that are free.
  const double start = !lets_next_kernel_start(chip, problem, config) ? 2.19
                       : 2 * clusters > chip.seats(cluster)           ? 1.86
                                                                      : 1.64;
  // It takes most SMs to keep the memory busy.
  const double idle = std::max(1 - clusters * cluster / chip.processors, 1.00e-9);
  const double starved = 0.274 * idle * costs.memory();
  const double whole_chip = costs.whole_chip(unmerged_share(chip, problem, config));
  return start + slowest({whole_chip + starved, loop}) + 0.0141 * loop + (rounds - 1) * 2.0 +
         blocks * (write + meeting);
}

/// The most stages that let `resident` blocks share an SM, or 0. Consumers that take turns need an even number.
int streaming_stages(const Chip& chip, const Problem& problem, const Config& config, int resident) {
  const int bytes = stage_bytes(problem, config.rows, config.cols, streaming::kKBlocks);
  const int room = chip.shared_bytes_per_processor / resident - 1024;  // The driver keeps 1 KB of each block.
  const streaming::Meeting meeting(config.rows, config.cols, config.splits);
  for (int stages = kMaxStages; stages >= 2; stages -= kConsumers * kSide / config.rows) {
    if (streaming::shared_bytes(stages * bytes, meeting, config.splits) <= room) return stages;
  }
  return 0;
}

/// With the stages for one block on an SM, and for two if there are that many.
void offer_streaming(const Chip& chip, const Problem& problem, Config config, bool aligned,
                     const Family::Offer& offer) {
  const int cluster = config.splits * config.sharers.count();
  if (chip.seats(cluster) == 0) return;
  const std::int64_t load = streaming_load(chip, problem, config);
  if (cluster > 1 && load > 2) return;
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
  for (const int rows : {128, 256}) {
    if (rows == 256 && !(problem.sparse && aligned)) break;
    for_each_width(problem, 48, tiled::max_cols(rows), [&](int cols) {
      Config config{rows, cols};
      config.stages = tiled_stages(problem, config, aligned);
      const std::int64_t down = ceil_div(problem.m(), rows);
      const std::int64_t across = ceil_div(problem.n(), cols);
      for (const Sharers sharers : kClusters) {
        // Over several waves, the SMs that a large cluster leaves unused count for more than the loads it saves.
        if (sharers.count() > 2 && (rows > 128 || down * across > 2 * chip.processors)) break;
        if (sharers.down > down || sharers.across > across || chip.seats(sharers.count()) == 0) continue;
        config.sharers = sharers;
        config.microseconds = tiled_time(chip, problem, config, aligned);
        offer(config);
      }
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
      if (ceil_div(problem.m(), rows) * ceil_div(problem.n(), cols) > kMaxStreamingTiles) return;
      for (const Sharers sharers : kClusters) {
        if (sharers.down > ceil_div(problem.m(), rows) || sharers.across > ceil_div(problem.n(), cols)) continue;
        const std::int64_t most_splits = std::min<std::int64_t>({rows / 16, steps, 8 / sharers.count()});
        for (int splits = 1; splits <= most_splits; splits *= 2) {
          offer_streaming(chip, problem, {.rows = rows, .cols = cols, .splits = splits, .sharers = sharers}, aligned,
                          offer);
        }
      }
    });
  }
}

}  // namespace halftile::gpu::hopper
