#include "gpu/hopper/cost_model.hpp"

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "gpu/hopper/layout.hpp"
#include "gpu/hopper/plan.hpp"

namespace halftile::gpu::hopper {
namespace {

// The constants were fitted to 87,000 timings of 2,200 products on the H100 and H200, so that the configuration with
// the lowest prediction is close to the fastest. They rank configurations; one alone is not a measurement of the
// hardware.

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
  return 1 + 1.85 * (1 - grain / 64) + (grain < 16 ? 0.813 : 0);
}

/// What both kernels' times follow from, for one configuration. A step is 64 of K.
class TileCosts {
 public:
  TileCosts(const Chip& chip, const Problem& problem, const Config& config)
      : chip_(chip),
        problem_(problem),
        config_(config),
        clusters_(problem, config),
        a_bytes_(config.rows * kSide * bytes_per_weight(problem)),
        b_bytes_(b_block_bytes(layout_of_b(problem), config.cols)),
        a_requests_(problem.sparse ? 1.3 : requests_per_line(problem.a, 0)),
        b_requests_(requests_per_line(
            problem.b, layout_of_b(problem) == Layout::mn_major && config.cols < problem.n() ? config.cols : 0)) {}

  [[nodiscard]] double multiply_step() const { return cycles(config_.cols) * (problem_.sparse ? 4.96e-4 : 6.18e-4); }

  /// The copy engine's work on this block's part of the loads, the SM's link to L2, or its shared memory, which is
  /// written once and from which each block of A reads all of B.
  [[nodiscard]] double load_step(int a_boxes) const {
    const int boxes = a_boxes + (layout_of_b(problem_) == Layout::k_major ? 1 : ceil_div(config_.cols, kSide));
    const double bytes = a_bytes_ + b_bytes_;
    const double shared_bytes =
        a_bytes_ + 2.0 * config_.cols * config_.rows + (problem_.sparse ? 0.861 : 0.367) * bytes;
    return slowest({2.74e-6 * requested_bytes() + 0.0176 * boxes, 8.51e-6 * bytes, 3.37e-6 * shared_bytes});
  }

  /// A bare read of both operands.
  [[nodiscard]] double memory() const {
    const auto m = static_cast<double>(problem_.m());
    const auto n = static_cast<double>(problem_.n());
    const double bytes = static_cast<double>(problem_.k()) * (m * bytes_per_weight(problem_) + 2 * n);
    return bytes / chip_.memory_bytes_per_microsecond;
  }

  /// The limits that all SMs share: memory, the links of their groups, L2 and power. `unmerged` scales the reads that
  /// reach L2.
  [[nodiscard]] double whole_chip(double unmerged) const {
    const Sharers sharers = config_.sharers;
    const double steps = static_cast<double>(ceil_div(problem_.k(), kSide)) / chip_.processors;
    const double tile_steps = steps * clusters_.count() * sharers.count();
    const double l2_bytes = tile_steps * unmerged * (a_bytes_ / sharers.across + b_bytes_ / sharers.down);
    const auto columns = static_cast<double>(ceil_div(problem_.n(), config_.cols));
    const double all_cycles =
        steps * clusters_.down * sharers.down * columns * cycles(static_cast<double>(problem_.n()) / columns);
    const double power = all_cycles * (problem_.sparse ? 3.97e-5 : 8.49e-5) + 1.08e-5 * l2_bytes;
    // Reads of the smaller operand, which come from L2, get in the way of those from memory.
    const double cached =
        (problem_.m() >= problem_.n() ? b_bytes_ / sharers.down : a_bytes_ / sharers.across) / (a_bytes_ + b_bytes_);
    return slowest({(0.908 + 0.179 * cached) * memory(), 7.83e-6 * tile_steps * requested_bytes(), 1.50e-5 * l2_bytes,
                    power + 0.462 * memory()});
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
  Cover clusters_;
  double a_bytes_;
  double b_bytes_;
  double a_requests_;  ///< For each line.
  double b_requests_;
};

/// One that takes an exponential. Both models price it at the median of what GELU added to their kernel's timings.
bool has_smooth_activation(const Problem& problem) {
  return problem.activation != Activation::none && problem.activation != Activation::relu;
}

/// For each element of a result that is not `aligned_result`.
constexpr double kUnalignedWrite = 3e-4;

/// Successive blocks go to different groups of SMs. A group's reads of the same lines are merged on their way to L2,
/// and there are more of those if the number of tiles along the grid's fast side fits the number of groups.
double unmerged_share(const Chip& chip, const Problem& problem, const Config& config) {
  if (config.sharers.count() > 1) return config.splits > 1 ? 1.18 : 0.997;
  if (config.splits > 1) return config.splits > 2 ? 1.08 : 0.808;
  if (waves_of(chip, problem, config) > 1) return 0.556;
  const std::int64_t fast = std::min(ceil_div(problem.m(), config.rows), ceil_div(problem.n(), config.cols));
  return 8 % fast == 0 ? 0.429 : 0.506;
}

/// The next kernel's set-up is hidden in full only if it finds SMs that are free.
double streaming_start(const Chip& chip, const Problem& problem, const Config& config) {
  if (!lets_next_kernel_start(chip, problem, config)) return 2.1;
  return 2 * Cover(problem, config).count() > chip.seats(config.cluster_blocks()) ? 1.78 : 1.54;
}

}  // namespace

double tiled_time(const Chip& chip, const Problem& problem, const Config& config, bool aligned) {
  const auto [rows, cols, stages, splits, sharers, unknown] = config;
  const TileCosts costs(chip, problem, config);
  const auto waves = static_cast<double>(waves_of(chip, problem, config));
  const bool shares = sharers.count() > 1;
  // A sparse step is not started before the last has ended.
  const double multiply = costs.multiply_step() + (!problem.sparse ? 0 : shares ? 0.0992 : 0.11);
  // The shared parts of an N-major B are many small boxes.
  const double refill = sharers.down == 1 ? 1.38 : layout_of_b(problem) == Layout::k_major ? 0.928 : 1.77;
  const int a_boxes = layout_of_a(problem) == Layout::k_major ? 1 : rows / kSide;
  const double step = slowest({multiply, costs.load_step(a_boxes), shares ? 0.217 : 0.14, refill / stages});
  const double loop = waves * static_cast<double>(ceil_div(problem.k(), kSide)) * step +
                      (sharers.count() > 2 ? 0.132 : 0.216) * costs.memory();
  const bool splits_cache_lines = problem.d.col_stride == 1 && cols % kSide != 0;
  const double aligned_write = splits_cache_lines ? 4.94e-5 : rows > 128 && problem.sparse ? 5.90e-5 : 3.27e-5;
  const double activation = has_smooth_activation(problem) ? 3.7e-5 * round_up(cols, kSide) : 0;
  const double write = rows * (cols * (aligned ? aligned_write : kUnalignedWrite) + activation);
  const double start = (shares ? 3.07 : 2.9) + 8.86e-6 * rows * cols;
  return start + slowest({costs.whole_chip(shares ? 0.902 : 0.794), loop}) + waves * write + (waves - 1) * 0.49;
}

double streaming_time(const Chip& chip, const Problem& problem, const Config& config, int resident, bool aligned) {
  const TileCosts costs(chip, problem, config);
  const auto blocks = static_cast<double>(waves_of(chip, problem, config));
  const double rounds = std::ceil(blocks / resident);
  const double multiply = streaming::kKBlocks * costs.multiply_step();
  const double own_refill = config.rows == kSide ? 0.769 + 1.19 * multiply : 0.4 + multiply;
  const double refill = (own_refill + (config.sharers.count() > 1 ? 0.747 : 0)) / config.stages;
  const double step = slowest(
      {1.08 * blocks * multiply, streaming::kKBlocks * blocks * costs.load_step(config.rows / kSide), rounds * refill});
  const double loop = static_cast<double>(ceil_div(problem.k(), streaming::kKBlocks * kSide * config.splits)) * step;
  const double extra = (aligned ? 0 : kUnalignedWrite) + (has_smooth_activation(problem) ? 5e-5 : 0);
  const double column = config.rows > kSide ? 0.0198 : problem.addend.data == nullptr ? 0.00737 : 0.0134;
  const double write = config.cols * (column + extra * config.rows / config.splits);
  const double meeting = config.splits == 1 ? 0 : 0.00219 * config.cols * config.splits;
  // It takes most SMs to keep the memory busy.
  const auto busy = static_cast<double>(Cover(problem, config).count() * config.cluster_blocks()) / chip.processors;
  const double starved = 0.375 * std::max(1 - busy, 0.0) * costs.memory();
  const double whole_chip = costs.whole_chip(unmerged_share(chip, problem, config));
  return streaming_start(chip, problem, config) + slowest({whole_chip + starved, loop}) + 0.0137 * loop +
         (rounds - 1) * 2.0 + blocks * (write + meeting);
}

}  // namespace halftile::gpu::hopper
