#include "gpu/hopper/cost_model.hpp"

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "gpu/hopper/aligned_result.hpp"
#include "gpu/hopper/schedule.hpp"
#include "gpu/hopper/shared_memory.hpp"

namespace halftile::gpu::hopper {
namespace {

// The constants were fitted to 52,000 timings of 1,300 products on the H100 and H200, so that the configuration with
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

/// What a block takes of one operand for a step, which is 64 of K.
struct Loads {
  double bytes;
  int sharers;
  double extra_requests;  ///< For each line, beyond the one that an aligned line takes.

  [[nodiscard]] double fetched() const { return bytes / sharers; }
  [[nodiscard]] double requested() const { return fetched() * (1 + extra_requests); }
  [[nodiscard]] double received() const { return bytes * (1 + 0.647 * extra_requests); }
};

/// A line that starts inside a cache line takes more requests, and more again inside a 32-byte sector. Lines start at
/// the multiples of the operand's stride, and within it at those of `cut`.
double misalignment(const ConstMatrixView& operand, std::int64_t cut) {
  const std::int64_t starts = std::max(operand.row_stride, operand.col_stride) | cut | 64;
  const auto grain = static_cast<double>(starts & -starts);
  return 1.57 * (1 - grain / 64) + (grain < 16 ? 1.25 : 0);
}

Loads loads_of_a(const Problem& problem, const Config& config) {
  return {config.rows * kBlockRows * problem.formats().a.bytes_per_element(), config.multicast.across,
          problem.a.is_packed() ? 0 : misalignment(problem.a, 0)};
}

Loads loads_of_b(const Problem& problem, const Config& config) {
  const Layout layout = problem.formats().b.layout;
  const auto bytes = static_cast<double>(b_block_bytes(problem.formats().b, config.cols));
  if (layout == Layout::k_major) return {bytes, config.multicast.down, misalignment(problem.b, 0)};
  const std::int64_t tiles = ceil_div(problem.n(), config.cols);
  const bool ends_in_zero_fill = (tiles - 1) * config.cols + round_up(config.cols, kBlockRows) > problem.n();
  const double fill = ends_in_zero_fill ? 0.714 / static_cast<double>(tiles) : 0;
  return {bytes, config.multicast.down, misalignment(problem.b, tiles > 1 ? config.cols : 0) + fill};
}

/// How the main loops of the two kernels differ. Costs are in microseconds.
struct Loop {
  int k_blocks;        ///< Steps in a stage.
  int rounds;          ///< Blocks or tiles that follow each other on an SM.
  double pause;        ///< Of the tensor cores, at each step.
  double issue;        ///< What the boxes of a step take to start.
  double shared_byte;  ///< For each that passes through shared memory.
  double reading;      ///< The least time that the loads take, as a share of a bare read.
  double rereading;    ///< For each byte that several clusters read.
};

/// What both kernels' times follow from, for one configuration.
class TileCosts {
 public:
  TileCosts(const Chip& chip, const Problem& problem, const Config& config)
      : chip_(chip),
        problem_(problem),
        config_(config),
        clusters_(problem, config),
        waves_(waves_of(chip, problem, config)),
        a_(loads_of_a(problem, config)),
        b_(loads_of_b(problem, config)),
        all_of_a_(static_cast<double>(problem.m()) * static_cast<double>(problem.k()) *
                  problem.formats().a.bytes_per_element()),
        all_of_b_(2 * static_cast<double>(problem.n()) * static_cast<double>(problem.k())),
        mean_steps_(static_cast<double>(ceil_div(problem.k(), kBlockRows)) * clusters_.count() *
                    config.multicast.count() / chip.processors) {}

  [[nodiscard]] int waves() const { return waves_; }
  [[nodiscard]] int b_boxes() const {
    return problem_.formats().b.layout == Layout::k_major ? 1 : ceil_div(config_.cols, kBlockRows);
  }

  /// The next kernel's set-up is hidden in full only if it finds SMs that are free.
  [[nodiscard]] bool leaves_room() const {
    return 2 * clusters_.count() <= chip_.active_clusters(config_.cluster_blocks());
  }

  [[nodiscard]] double main_loop(const Loop& loop) const {
    return slowest({busiest_processor(loop), whole_chip(loop)}) + stalls() * memory();
  }

  /// A product that would draw more than the power limit in `time` lowers the clock.
  [[nodiscard]] double throttled(double time) const {
    const double covered_cols = static_cast<double>(clusters_.across) * config_.multicast.across * config_.cols;
    const double sums = config_.rows * config_.cols * static_cast<double>(problem_.n()) / covered_cols;
    const double step = 2.52e-5 * sums + 6.59e-6 * (a_.bytes + b_.bytes) + 7.61e-6 * (a_.fetched() + b_.fetched());
    const double at_the_limit = mean_steps_ * step + 1.31e-7 * (all_of_a_ + all_of_b_);
    return std::cbrt(time * time * slowest({time, at_the_limit}));
  }

 private:
  /// Groups of SMs, which clusters are dealt out to in turn. Each has one link to L2.
  static constexpr int kGroups = 8;

  /// A bare read of both operands.
  [[nodiscard]] double memory() const { return (all_of_a_ + all_of_b_) / chip_.memory_bytes_per_microsecond; }

  /// The share of a bare read that nothing overlaps. It grows with the size of a stage, and if sharing the small
  /// operand makes blocks wait for each other's parts of the large one.
  [[nodiscard]] double stalls() const {
    const bool in_lockstep = (all_of_a_ >= all_of_b_ ? b_ : a_).sharers > 1;
    return (leaves_room() ? 0.0793 : 0.203) * (config_.rows > 128 ? 1.55 : 1) * (in_lockstep ? 1.28 : 1) *
           (config_.multicast.count() > 2 ? 0.637 : 1);
  }

  /// The limits of one SM: its tensor cores, its copy engine, its link, its shared memory, which is written once and
  /// from which each block of A reads all of B, and the time that a stage takes to be filled again.
  [[nodiscard]] double busiest_processor(const Loop& loop) const {
    const int cols = config_.cols;
    // A narrow instruction is bound by reading A from shared memory.
    const double instruction = problem_.a.is_packed() ? 4.09e-4 * (cols + 32) : 5.03e-4 * std::max(2 * cols, cols + 64);
    const double multiply = instruction * config_.rows / kBlockRows + loop.pause;
    const double copy = 2.91e-6 * (a_.requested() + b_.requested()) + loop.issue;
    const double link = 3.85e-6 * (a_.received() + b_.received());
    const double transposing = problem_.formats().a.layout == Layout::mn_major ? 1.14 : 1;
    const double shared =
        loop.shared_byte * transposing * (a_.bytes + 2 * cols * config_.rows + 2.54 * (a_.bytes + b_.bytes));
    const double refill = (0.884 + 0.751 * multiply) / (config_.stages * loop.k_blocks);
    const std::int64_t steps = round_up(ceil_div(problem_.k(), kBlockRows * config_.splits), loop.k_blocks);
    return static_cast<double>(steps) *
           slowest({waves_ * slowest({multiply, copy, link, shared}), loop.rounds * refill});
  }

  /// The limits that SMs share: memory, and the requests and bytes that the busiest group's link can carry.
  [[nodiscard]] double whole_chip(const Loop& loop) const {
    const double count = clusters_.count();
    const double group_steps = mean_steps_ * (waves_ > 1 ? 1 : std::ceil(count / kGroups) * kGroups / count);
    // All SMs read a small operand at about the same time, so most of those reads are merged.
    const auto bytes = [&](const Loads& loads, double all, int readers) {
      const double share = all / (all_of_a_ + all_of_b_);
      const double if_large = (1.06e-5 + (readers - 1) * loop.rereading) / readers;
      return loads.fetched() * std::lerp(2.71e-6, if_large, share);
    };
    const double links = group_steps * (bytes(a_, all_of_a_, clusters_.across) + bytes(b_, all_of_b_, clusters_.down));
    const double request = config_.cluster_blocks() == 1 ? 6.25e-6 : 5.16e-6;
    const double requests = request * group_steps * (a_.requested() + b_.requested());
    // It takes most SMs to keep the memory busy.
    const double idle = std::max(0.0, 1 - count * config_.cluster_blocks() / waves_ / chip_.processors);
    return slowest({loop.reading * memory(), requests, links + 0.208 * memory()}) + 0.521 * idle * memory();
  }

  const Chip& chip_;
  const Problem& problem_;
  const Config& config_;
  ClusterGrid clusters_;
  int waves_;
  Loads a_;
  Loads b_;
  double all_of_a_;  ///< In bytes.
  double all_of_b_;
  double mean_steps_;  ///< Of an SM.
};

/// Reads of the same lines by a group's SMs are merged on their way to L2, but hardly those of different clusters.
double rereading(const Config& config) {
  if (config.cluster_blocks() == 1) return 2.28e-6;
  return config.multicast.count() > 2 ? 1.37e-5 : 1.89e-5;
}

/// One that takes an exponential. Both models price it at the median of what GELU added to their kernel's timings.
bool has_smooth_activation(const Problem& problem) {
  return problem.epilogue.activation != Activation::none && problem.epilogue.activation != Activation::relu;
}

/// For each element of a result that is not `aligned_result`.
constexpr double kUnalignedWrite = 3e-4;

}  // namespace

double tiled_cost(const Chip& chip, const Problem& problem, const Config& config) {
  const bool aligned = aligned_result(problem).has_value();
  const TileCosts costs(chip, problem, config);
  const int waves = costs.waves();
  const int a_boxes = problem.formats().a.layout == Layout::k_major ? 1 : config.rows / kBlockRows;
  const double loop = costs.main_loop({.k_blocks = 1,
                                       .rounds = waves,
                                       .pause = problem.a.is_packed() ? 0.0839 : 0.02,
                                       .issue = 0.0258 * (a_boxes + costs.b_boxes()),
                                       .shared_byte = config.rows == kBlockRows ? 1.08e-6 : 1.68e-6,
                                       .reading = 0.779,
                                       .rereading = 0.787 * rereading(config)});
  const bool splits_cache_lines = problem.d.col_stride == 1 && config.cols % kBlockRows != 0;
  const double element = (splits_cache_lines ? 9.55e-5 : 7.35e-5) + (aligned ? 0 : kUnalignedWrite);
  const double box = 0.0304 + (has_smooth_activation(problem) ? 2.4e-3 * config.rows : 0);
  const double write = element * config.rows * config.cols + box * ceil_div(config.cols, kBlockRows);
  const double start = problem.formats().a.layout == Layout::mn_major ? 2.34 : 2.24;
  return costs.throttled(start + loop + waves * write + (waves - 1) * 0.713);
}

double streaming_cost(const Chip& chip, const Problem& problem, const Config& config) {
  const bool aligned = aligned_result(problem).has_value();
  const int resident = config.blocks_per_processor;
  const TileCosts costs(chip, problem, config);
  const int rounds = ceil_div(costs.waves(), resident);
  const bool takes_turns = config.rows == kBlockRows;
  const double issue = (takes_turns ? 0.0101 : 0.0258) * (resident > 1 ? 0.48 : 1);
  const double loop = costs.main_loop({.k_blocks = streaming::kKBlocks,
                                       .rounds = rounds,
                                       .pause = problem.a.is_packed() ? 0.0144 : 0.02,
                                       .issue = issue * (ceil_div(config.rows, kBlockRows) + costs.b_boxes()),
                                       .shared_byte = 1.68e-6,
                                       .reading = takes_turns ? 0.707 : 0.779,
                                       .rereading = rereading(config)});
  const double sum = takes_turns ? 1.73e-4 : 1.50e-4;
  const double element = (aligned ? 0 : kUnalignedWrite) + (has_smooth_activation(problem) ? 5e-5 : 0);
  const double meeting = config.splits == 1 ? 0 : (takes_turns ? 0.00298 : 0.00144) * config.splits;
  const double write = config.cols * (config.rows * (sum + element / config.splits) + meeting);
  const double start =
      (config.cluster_blocks() > 1 && !costs.leaves_room() ? 1.84 : 1.66) * (config.multicast.count() > 1 ? 1.09 : 1);
  return costs.throttled(start + loop + costs.waves() * write + (rounds - 1) * 1.78);
}

}  // namespace halftile::gpu::hopper
