#include "gpu/hopper/cost_model.hpp"

#include <algorithm>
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

/// Calls `body` with each width that is the narrowest for its number of tiles.
template <class Body>
void for_each_width(std::int64_t n, int least, int most, Body body) {
  std::int64_t previous = 0;
  for (int cols = 8; cols <= most && cols - 8 < n; cols += 8) {
    const std::int64_t tiles = ceil_div(n, cols);
    if (tiles != previous && (cols >= least || tiles == 1)) body(cols);
    previous = tiles;
  }
}

// The constants below are in microseconds. They were fitted to 7,000 timings of 114 shapes on an H100, from the GPU
// benchmark's --sweep, so that the configuration with the lowest prediction is close to the fastest.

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
double misalignment(const ConstMatrixView& operand) {
  return std::max(operand.row_stride, operand.col_stride) % 64 == 0 ? 1 : 1.45;
}

/// What both kernels' times follow from, for one size of tile. A step is 64 of K.
class TileCosts {
 public:
  TileCosts(const Chip& chip, const Problem& problem, int rows, int cols)
      : chip_(chip),
        problem_(problem),
        rows_(rows),
        cols_(cols),
        a_bytes_(rows * kSide * bytes_per_weight(problem) * misalignment(problem.a)),
        b_bytes_(b_block_bytes(layout_of_b(problem), cols) * misalignment(problem.b)) {}

  [[nodiscard]] double multiply_step() const { return cycles(cols_) * (problem_.sparse ? 4.6e-4 : 5.2e-4); }

  /// The SM's link to L2, or its shared memory, which is written once and from which each block of A reads all of B.
  [[nodiscard]] double load_step() const {
    const double a = rows_ * kSide * bytes_per_weight(problem_);
    const double b = 2.0 * kSide * cols_;
    const double shared_bytes = a + b * rows_ / kSide + (problem_.sparse ? 0.38 : 1) * (a + b);
    return slowest({6.5e-6 * (a_bytes_ + b_bytes_), 5.3e-6 * shared_bytes});
  }

  /// The limits that all SMs share: memory, L2 and power.
  [[nodiscard]] double whole_chip(int sharers, int splits) const {
    const auto m = static_cast<double>(problem_.m());
    const auto n = static_cast<double>(problem_.n());
    const auto across = static_cast<double>(ceil_div(problem_.n(), cols_));
    const double steps = across * static_cast<double>(round_up(ceil_div(problem_.m(), rows_), sharers)) *
                         static_cast<double>(ceil_div(problem_.k(), kSide));
    // The hardware merges some of the reads that neighbouring SMs make: fewer when they are multicast, or K is split.
    const double l2_bytes = steps * (a_bytes_ + (sharers > 1 ? 0.77 : 1) * b_bytes_) * (splits > 1 ? 1.5 : 1);
    const double memory_bytes = static_cast<double>(problem_.k()) * (m * bytes_per_weight(problem_) + 2 * n);
    const double power = steps * cycles(n / across) * (problem_.sparse ? 7.5e-4 : 6.45e-4) + 7.7e-7 * l2_bytes;
    return slowest({memory_bytes / chip_.memory_bytes_per_microsecond, 1.06e-5 * l2_bytes / chip_.processors,
                    power / chip_.processors});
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

/// For each element of a result that is not `aligned_result`.
constexpr double kUnalignedWrite = 4e-4;

double tiled_time(const Chip& chip, const Problem& problem, const Config& config, bool aligned) {
  const auto [rows, cols, stages, splits, sharers, unknown] = config;
  const TileCosts costs(chip, problem, rows, cols);
  const std::int64_t tiles = ceil_div(problem.m(), rows * sharers) * ceil_div(problem.n(), cols);
  const auto waves = static_cast<double>(ceil_div(tiles, chip.processors / sharers));
  const double step = slowest({costs.multiply_step(), costs.load_step(), sharers > 1 ? 0.21 : 0.185, 0.75 / stages});
  const double loop = waves * static_cast<double>(ceil_div(problem.k(), kSide)) * step;
  const int boxes = rows / kConsumers / kSide * ceil_div(cols, kSide);
  const bool waits_for_addend =
      problem.addend.data != nullptr && tiled::buffers(stages * stage_bytes(problem, rows, cols, 1)) < boxes;
  const double write = rows * cols * (!aligned ? kUnalignedWrite : waits_for_addend ? 6e-5 : 3.1e-5);
  return (sharers > 1 ? 2.75 : 2.15) + 1.2e-5 * rows * cols + slowest({costs.whole_chip(sharers, 1), loop}) +
         waves * write + (waves - 1) * 0.5;
}

/// The blocks that the busiest SM gets. Large clusters leave a few SMs of each group unused.
std::int64_t streaming_load(const Chip& chip, const Problem& problem, const Config& config) {
  return ceil_div(ceil_div(problem.m(), config.rows) * ceil_div(problem.n(), config.cols) * config.splits,
                  config.splits > 2 ? chip.processors * 10 / 11 : chip.processors);
}

double streaming_time(const Chip& chip, const Problem& problem, const Config& config, int resident, bool aligned) {
  const TileCosts costs(chip, problem, config.rows, config.cols);
  const auto blocks = static_cast<double>(streaming_load(chip, problem, config));
  const double rounds = std::ceil(blocks / resident);
  const double multiply = streaming::kKBlocks * costs.multiply_step();
  const double refill = (0.915 + multiply * kConsumers * kSide / config.rows) / config.stages;
  const double loop = static_cast<double>(ceil_div(problem.k(), streaming::kKBlocks * kSide * config.splits)) *
                      slowest({blocks * multiply, blocks * streaming::kKBlocks * costs.load_step(), rounds * refill});
  const double ending = config.cols * (0.0076 + (aligned ? 0 : kUnalignedWrite * config.rows / config.splits)) +
                        (config.splits > 1 ? 0.37 + 0.0146 * config.cols : 0);
  return 2 + slowest({costs.whole_chip(1, config.splits), loop}) + 0.02 * loop + (rounds - 1) * 1.8 + blocks * ending;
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
    for_each_width(problem.n(), 48, tiled::max_cols(rows), [&](int cols) {
      constexpr int kRingBytes = kDataBytes - kConsumers * tiled::kMinBuffers * kDenseBlockBytes;
      Config config{rows, cols, std::min(kMaxStages, kRingBytes / stage_bytes(problem, rows, cols, 1))};
      for (; config.sharers <= 2; ++config.sharers) {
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
    for_each_width(problem.n(), narrowest, streaming::kMaxCols, [&](int cols) {
      if (ceil_div(problem.m(), rows) * ceil_div(problem.n(), cols) > streaming::kMaxTiles) return;
      for (Config config{rows, cols}; config.splits <= std::min<std::int64_t>(rows / 16, steps); config.splits *= 2) {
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
