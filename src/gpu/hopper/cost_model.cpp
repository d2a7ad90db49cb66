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

/// Lines that start inside a cache line take more requests.
bool starts_on_cache_lines(const ConstMatrixView& operand) {
  return std::max(operand.row_stride, operand.col_stride) % 64 == 0;
}

/// What both kernels' times follow from, for one size of tile. A step is 64 of K.
class TileCosts {
 public:
  TileCosts(const Chip& chip, const Problem& problem, int rows, int cols)
      : chip_(chip),
        problem_(problem),
        rows_(rows),
        cols_(cols),
        a_bytes_(rows * kSide * bytes_per_weight(problem)),
        b_bytes_(b_block_bytes(layout_of_b(problem), cols)) {
    if (!starts_on_cache_lines(problem.a)) a_bytes_ *= 1.87;
    // Tiles of an N-major B can start inside a cache line, or even inside a 32-byte sector of one.
    const bool cut_anywhere = layout_of_b(problem) == Layout::mn_major && cols % kSide != 0 && cols < problem.n();
    if (cut_anywhere && cols % 16 != 0) {
      b_bytes_ *= 2.07;
    } else if (cut_anywhere || !starts_on_cache_lines(problem.b)) {
      b_bytes_ *= 1.42;
    }
  }

  [[nodiscard]] double multiply_step() const { return cycles(cols_) * (problem_.sparse ? 3.21e-4 : 7.12e-4); }

  /// The SM's link to L2, or its shared memory, which is written once and from which each block of A reads all of B.
  [[nodiscard]] double load_step() const {
    const double a = rows_ * kSide * bytes_per_weight(problem_);
    const double b = 2.0 * kSide * cols_;
    const double shared_bytes = a + b * rows_ / kSide + (problem_.sparse ? 0.922 : 1.11) * (a + b);
    return slowest({4.27e-6 * (a_bytes_ + b_bytes_), 4.18e-6 * shared_bytes});
  }

  /// A bare read of both operands.
  [[nodiscard]] double memory() const {
    const auto m = static_cast<double>(problem_.m());
    const auto n = static_cast<double>(problem_.n());
    const double bytes = static_cast<double>(problem_.k()) * (m * bytes_per_weight(problem_) + 2 * n);
    return bytes / chip_.memory_bytes_per_microsecond;
  }

  /// The limits that all SMs share: memory, L2 and power. `unmerged` scales the reads that reach L2.
  [[nodiscard]] double whole_chip(Sharers sharers, double unmerged = 1) const {
    const std::int64_t across = ceil_div(problem_.n(), cols_);
    const auto column_steps = static_cast<double>(round_up(ceil_div(problem_.m(), rows_), sharers.down)) *
                              static_cast<double>(ceil_div(problem_.k(), kSide));
    const double a_share = sharers.across == 1 ? 1 : sharers.across == 2 ? 0.707 : 0.489;
    const double b_share = sharers.down == 1 ? 1 : sharers.down == 2 ? 0.514 : 0.307;
    const double l2_bytes = column_steps * static_cast<double>(round_up(across, sharers.across)) *
                            (a_share * a_bytes_ + b_share * b_bytes_) * unmerged;
    const auto columns = static_cast<double>(across);
    const double all_cycles = column_steps * columns * cycles(static_cast<double>(problem_.n()) / columns);
    const double power = (all_cycles * (problem_.sparse ? 2.94e-4 : 2.79e-4) + 6.72e-7 * l2_bytes) / chip_.processors;
    return slowest({1.07 * memory(), 1.4e-5 * l2_bytes / chip_.processors, power + 0.0924 * memory()});
  }

 private:
  /// Of the tensor cores. A narrow instruction is bound by reading A from shared memory.
  [[nodiscard]] double cycles(double cols) const {
    return (problem_.sparse ? cols + 32 : std::max(2 * cols, cols + 64)) * rows_ / kSide;
  }

  const Chip& chip_;
  const Problem& problem_;
  int rows_;
  int cols_;
  double a_bytes_;
  double b_bytes_;
};

/// One that takes an exponential. Both models price it at the median of what GELU added to their kernel's timings.
bool has_smooth_activation(const Problem& problem) {
  return problem.activation != Activation::none && problem.activation != Activation::relu;
}

/// For each element of a result that is not `aligned_result`.
constexpr double kUnalignedWrite = 3e-4;

double tiled_time(const Chip& chip, const Problem& problem, const Config& config, bool aligned) {
  const auto [rows, cols, stages, splits, sharers, unknown] = config;
  const TileCosts costs(chip, problem, rows, cols);
  const std::int64_t tiles = ceil_div(problem.m(), rows * sharers.down) * ceil_div(problem.n(), cols * sharers.across);
  const auto waves = static_cast<double>(ceil_div(tiles, chip.seats(sharers.count())));
  const bool shares = sharers.count() > 1;
  // A sparse step is not started before the last has ended.
  const double multiply = costs.multiply_step() + (!problem.sparse ? 0 : shares ? 0.112 : 0.0678);
  // The shared parts of an N-major B are many small boxes.
  const double refill = sharers.down == 1 ? 1.23 : layout_of_b(problem) == Layout::k_major ? 1.15 : 1.96;
  const double step = slowest({multiply, costs.load_step(), shares ? 0.193 : 0.113, refill / stages});
  const double loop = waves * static_cast<double>(ceil_div(problem.k(), kSide)) * step +
                      (sharers.count() > 2 ? 0.147 : 0.379) * costs.memory();
  const bool splits_cache_lines = problem.d.col_stride == 1 && cols % kSide != 0;
  const double aligned_write = splits_cache_lines ? 3.61e-5 : rows > 128 ? 6.2e-5 : 3.1e-5;
  const double activation = has_smooth_activation(problem) ? 3.7e-5 * round_up(cols, kSide) : 0;
  const double write = rows * (cols * (aligned ? aligned_write : kUnalignedWrite) + activation);
  const double start = (shares ? 2.32 : 2.27) + 3.4e-6 * rows * cols;
  return start + slowest({costs.whole_chip(sharers), loop}) + waves * write + (waves - 1) * 0.418;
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

/// The blocks that the busiest SM gets.
std::int64_t streaming_load(const Chip& chip, const Problem& problem, const Config& config) {
  return ceil_div(ceil_div(problem.m(), config.rows) * ceil_div(problem.n(), config.cols) * config.splits,
                  chip.seats(config.splits) * config.splits);
}

/// Successive blocks go to different groups of SMs. A group's reads of the same lines are merged on their way to L2,
/// and there are more of those if the number of tiles along the grid's fast side fits the number of groups.
double unmerged_share(const Chip& chip, const Problem& problem, const Config& config) {
  if (config.splits > 1) return config.splits > 2 ? 1.59 : 1.25;
  if (streaming_load(chip, problem, config) > 1) return 0.985;
  const std::int64_t fast = std::min(ceil_div(problem.m(), config.rows), ceil_div(problem.n(), config.cols));
  return 8 % fast == 0 ? 0.749 : 0.852;
}

double streaming_time(const Chip& chip, const Problem& problem, const Config& config, int resident, bool aligned) {
  const TileCosts costs(chip, problem, config.rows, config.cols);
  const auto blocks = static_cast<double>(streaming_load(chip, problem, config));
  const double rounds = std::ceil(blocks / resident);
  const double multiply = streaming::kKBlocks * costs.multiply_step();
  const double refill = (config.rows == kSide ? 0.692 + kConsumers * multiply : 1.7 + multiply) / config.stages;
  const double step = slowest({0.567 * blocks * multiply, 1.516 * blocks * costs.load_step(), rounds * refill});
  const double loop = static_cast<double>(ceil_div(problem.k(), streaming::kKBlocks * kSide * config.splits)) * step;
  const double extra = (aligned ? 0 : kUnalignedWrite) + (has_smooth_activation(problem) ? 5e-5 : 0);
  const double write = config.cols * (0.0147 + extra * config.rows / config.splits);
  const double meeting = config.splits == 1 ? 0 : (0.055 + 5e-4 * config.cols) * config.splits + 0.0018 * config.rows;
  const double start = lets_next_kernel_start(chip, problem, config) ? 1.67 : 1.38;
  const double whole_chip = costs.whole_chip({}, unmerged_share(chip, problem, config));
  return start + slowest({whole_chip, loop}) + 0.012 * loop + (rounds - 1) * 1.42 + blocks * (write + meeting);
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
  const auto narrowest = static_cast<int>(std::min<std::int64_t>(64, problem.n() / 4));
  for (const int rows : {64, 128}) {
    for_each_width(problem, narrowest, streaming::kMaxCols, [&](int cols) {
      if (ceil_div(problem.m(), rows) * ceil_div(problem.n(), cols) > kMaxStreamingTiles) return;
      for (Config config{rows, cols}; config.splits <= std::min<std::int64_t>(rows / 16, steps); config.splits *= 2) {
        if (chip.seats(config.splits) == 0) break;
        const std::int64_t load = streaming_load(chip, problem, config);
        if (config.splits > 1 && load > 2) break;
        int offered_stages = 0;
        for (int resident = load > 1 ? 2 : 1; resident >= 1; --resident) {
          config.stages = streaming_stages(chip, problem, config, resident);
          if (config.stages == std::exchange(offered_stages, config.stages)) continue;
          config.microseconds = streaming_time(chip, problem, config, resident, aligned);
          offer(config);
        }
      }
    });
  }
}

}  // namespace halftile::gpu::hopper
