#include "gpu/hopper/cost_model.hpp"

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "gpu/hopper/aligned_result.hpp"
#include "gpu/hopper/cost_terms.hpp"
#include "gpu/hopper/schedule.hpp"
#include "gpu/hopper/shared_memory.hpp"

namespace halftile::gpu::hopper {
namespace {

/// Clusters are dealt out to the GPCs in turn. Each has one link to L2.
constexpr int kGpcs = 8;

/// Rows start at the multiples of the operand's stride, and within it at those of `cut`.
void count_misalignment(OperandLoads& loads, const ConstMatrixView& operand, std::int64_t cut) {
  const int line = line_elements(operand.dtype);
  const std::int64_t starts = std::max(operand.row_stride, operand.col_stride) | cut | line;
  const auto grain = static_cast<double>(starts & -starts);
  loads.split_lines = 1 - grain / line;
  loads.splits_sectors = grain * size_of(operand.dtype) < 32;
}

OperandLoads loads_of_a(const Problem& problem, const Config& config, ClusterGrid clusters) {
  const Formats formats = problem.formats();
  const double element = formats.a.bytes_per_element();
  OperandLoads loads{};
  loads.all_bytes = static_cast<double>(problem.m()) * static_cast<double>(problem.k()) * element;
  loads.step_bytes = config.rows * block_depth(formats) * element;
  loads.multicast = config.multicast.across;
  loads.readers = clusters.across;
  if (!formats.a.is_packed()) count_misalignment(loads, problem.a, 0);
  return loads;
}

OperandLoads loads_of_b(const Problem& problem, const Config& config, ClusterGrid clusters) {
  const Format format = problem.formats().b;
  OperandLoads loads{};
  loads.all_bytes = format.bytes_per_element() * static_cast<double>(problem.n()) * static_cast<double>(problem.k());
  loads.step_bytes = b_block_bytes(format, config.cols);
  loads.multicast = config.multicast.down;
  loads.readers = clusters.down;
  if (format.layout == Layout::k_major) {
    count_misalignment(loads, problem.b, 0);
    return loads;
  }
  const std::int64_t tiles = ceil_div(problem.n(), config.cols);
  count_misalignment(loads, problem.b, tiles > 1 ? config.cols : 0);
  const std::int64_t end = (tiles - 1) * config.cols + round_up(config.cols, line_elements(format.element));
  if (end > problem.n()) loads.zero_filled = 1 / static_cast<double>(tiles);
  return loads;
}

/// Whether an expansion takes the general reader of groups. With few tokens, int4 has readers for more formats.
bool has_other_scales(const Problem& problem, bool is_tiled) {
  if (!expands_a(problem.formats())) return false;
  const bool has_long_groups = has_groups_of_multiples(problem, 128);
  // By the problem and not the tile, or narrow tiles side by side would seem cheaper than a wide one.
  const bool has_few_tokens = !is_tiled && problem.n() <= streaming::kNarrowCols;
  if (has_few_tokens && problem.a.dtype == DType::int4 && has_16_bit_groups(problem))
    return problem.quantization.a.zero_points && !has_long_groups;
  return !has_usual_scales(problem) || !has_long_groups;
}

int warp_mma_groups(const Problem& problem, const Config& config) {
  if (!has_warp_mma(problem.formats()) || !has_usual_scales(problem) || config.cols > kWarpMmaCols) return 0;
  return problem.n() <= 8 ? 1 : 2;
}

Work count_work(bool is_tiled, const Chip& chip, const Problem& problem, const Config& config) {
  const Formats formats = problem.formats();
  const ClusterGrid clusters(problem, config);
  const int waves = waves_of(chip, problem, config);
  const int k_blocks = is_tiled ? 1 : streaming::k_blocks(formats, config.cols);
  const int depth = block_depth(formats);
  const OperandLoads a = loads_of_a(problem, config, clusters);
  const OperandLoads b = loads_of_b(problem, config, clusters);
  const int a_boxes = is_tiled && formats.a.layout == Layout::k_major ? 1 : config.rows / kBlockRows;
  const int b_boxes = formats.b.layout == Layout::k_major ? 1 : ceil_div(config.cols, line_elements(formats.b.element));
  const double count = clusters.count();
  const double mean_steps =
      static_cast<double>(ceil_div(problem.k(), depth)) * count * config.multicast.count() / chip.processors;
  const double covered_cols = static_cast<double>(clusters.across) * config.multicast.across * config.cols;
  const Activation activation = problem.epilogue.activation;
  return {.is_tiled = is_tiled,
          .formats = formats,
          .config = config,
          .a = a,
          .b = b,
          .boxes = a_boxes + b_boxes,
          .waves = waves,
          .rounds = ceil_div(waves, config.blocks_per_processor),
          .steps_in_flight = config.stages * k_blocks,
          .block_steps = static_cast<double>(round_up(ceil_div(problem.k(), depth * config.splits), k_blocks)),
          .mean_steps = mean_steps,
          .gpc_steps = mean_steps * (waves > 1 ? 1 : std::ceil(count / kGpcs) * kGpcs / count),
          .accumulators = config.rows * config.cols * static_cast<double>(problem.n()) / covered_cols,
          .idle_share = std::max(0.0, 1 - count * config.cluster_blocks() / waves / chip.processors),
          .bare_read = (a.all_bytes + b.all_bytes) / chip.memory_bytes_per_microsecond,
          .leaves_free_sms = 2 * clusters.count() <= chip.active_clusters(config.cluster_blocks()),
          .has_aligned_result = aligned_result(problem).has_value(),
          .splits_result_lines = problem.d.col_stride == 1 && config.cols % tiled::kBoxCols != 0,
          .has_smooth_activation = activation != Activation::none && activation != Activation::relu,
          .promotes = must_promote(problem) ||
                      (!is_tiled && formats.b.element == DType::fp8 && config.cols <= streaming::kNarrowCols),
          .has_other_scales = has_other_scales(problem, is_tiled),
          .warp_mma_groups = is_tiled ? 0 : warp_mma_groups(problem, config)};
}

/// The times of a candidate's parts, in microseconds.
class Terms {
 public:
  Terms(const Coefficients& price, const Work& work)
      : price_(price),
        work_(work),
        config_(work.config),
        is_quantized_(work.formats.a.is_quantized()),
        is_short_(work.config.rows == kBlockRows) {}

  [[nodiscard]] double launch() const {
    if (is_quantized_) return quantized_launch();
    if (work_.is_tiled) return has_column_major_a() ? price_.column_major_tiled_launch : price_.tiled_launch;
    const bool waits = config_.cluster_blocks() > 1 && !work_.leaves_free_sms;
    return (waits ? price_.cluster_streaming_launch : price_.streaming_launch) *
           (config_.multicast.count() > 1 ? price_.multicast_launch_factor : 1);
  }

  [[nodiscard]] double main_loop() const {
    const double factor = (config_.multicast.count() > 1 ? if_quantized(price_.quantized_multicast_factor) : 1) *
                          (is_half_empty() ? price_.half_empty_loop_factor : 1) *
                          (crowds_dense_bytes() ? price_.crowded_byte_loop_factor : 1);
    return factor * slowest({busiest_processor(), whole_chip()}) + stalls() * work_.bare_read;
  }

  /// What the slowest unit of an SM takes for one step.
  [[nodiscard]] double step() const {
    const double link = price_.received_byte * (received_bytes(work_.a) + received_bytes(work_.b));
    return slowest({tensor_cores(), tma(), link, shared_memory()});
  }

  /// Of one tile.
  [[nodiscard]] double epilogue() const {
    const double unaligned = work_.has_aligned_result ? 0 : price_.unaligned_element;
    if (work_.is_tiled) {
      const double element =
          (work_.splits_result_lines ? price_.tiled_split_line_element : price_.tiled_element) + unaligned;
      const double box =
          price_.stored_box + (work_.has_smooth_activation ? price_.activation_box_row * config_.rows : 0);
      return element * config_.rows * config_.cols + box * ceil_div(config_.cols, tiled::kBoxCols);
    }
    const double accumulator = is_short_ ? price_.short_accumulator : price_.accumulator;
    const double element = unaligned + (work_.has_smooth_activation ? price_.activation_element : 0);
    const double split_k = is_short_ ? price_.short_split_k_column : price_.split_k_column;
    const double reduction = config_.splits == 1 ? 0 : split_k * config_.splits;
    const double factor = work_.formats.b.is_quantized() ? price_.buffer_scales_factor : 1;
    return factor * config_.cols * (config_.rows * (accumulator + element / config_.splits) + reduction);
  }

  /// From one tile or block on an SM to the next.
  [[nodiscard]] double next_round() const {
    return if_quantized(price_.quantized_next_factor) * (work_.is_tiled ? price_.next_tile : price_.next_block);
  }

 private:
  [[nodiscard]] double if_quantized(double factor) const { return is_quantized_ ? factor : 1; }
  [[nodiscard]] bool is_half_empty() const { return config_.blocks_per_processor > work_.waves; }
  [[nodiscard]] bool has_column_major_a() const { return work_.formats.a.layout == Layout::mn_major; }

  [[nodiscard]] bool crowds_dense_bytes() const {
    return work_.formats.a.bytes_per_element() == 1 && config_.blocks_per_processor > 1 && config_.splits == 1;
  }

  [[nodiscard]] double quantized_launch() const {
    const bool prefetches = config_.cols <= streaming::kNarrowCols;
    const double streaming = prefetches ? price_.prefetching_launch : price_.quantized_streaming_launch;
    const double own = (work_.is_tiled ? price_.quantized_tiled_launch : streaming) +
                       (config_.cluster_blocks() > 1 && !work_.leaves_free_sms ? price_.waiting_cluster_launch : 0);
    return own * (is_half_empty() ? price_.half_empty_launch_factor : 1);
  }

  /// For each row, beyond the one that an aligned row takes.
  [[nodiscard]] double extra_requests(const OperandLoads& loads) const {
    return price_.split_line_requests * loads.split_lines + (loads.splits_sectors ? price_.split_sector_requests : 0) +
           price_.zero_fill_requests * loads.zero_filled;
  }

  /// By one block for one step.
  [[nodiscard]] double requested_bytes() const {
    return work_.a.fetched() * (1 + extra_requests(work_.a)) + work_.b.fetched() * (1 + extra_requests(work_.b));
  }

  [[nodiscard]] double received_bytes(const OperandLoads& loads) const {
    return loads.step_bytes * (1 + price_.received_per_extra_request * extra_requests(loads));
  }

  /// For one step of one block of rows. Expanding codes takes the issue slots that `wgmma` needs too.
  [[nodiscard]] double quantized_block() const {
    const bool is_dense = work_.formats.a.sparsity == Sparsity::dense;
    if (!expands_a(work_.formats)) {
      // A narrow instruction is bound by reading A from shared memory.
      const double mma = is_dense ? price_.byte_mma * std::max(config_.cols, config_.cols / 2 + 32)
                                  : price_.sparse_byte_mma * (config_.cols + 32);
      const double pause = work_.is_tiled ? price_.tiled_byte_pause : price_.streaming_byte_pause;
      const double factor = !work_.is_tiled && config_.cols > 64 ? price_.wide_streaming_factor : 1;
      return factor *
             (mma + (work_.promotes ? price_.promoted_column * config_.cols : 0) + pause * kBlockRows / config_.rows);
    }
    // Shared memory is the bound, and a group of tokens takes as many bytes of it as the codes.
    if (work_.warp_mma_groups > 0) return price_.warp_mma_operand * (1 + work_.warp_mma_groups);
    const double expansion = price_.expansion * (work_.has_other_scales ? price_.other_scales_factor : 1) *
                             (work_.formats.a.element == DType::int4 ? 1 : price_.byte_expansion_factor);
    const double issue =
        (is_dense ? 4 : 2) * expansion + (work_.is_tiled ? price_.tiled_issue : price_.streaming_issue);
    const double mma = (is_dense ? price_.expanded_mma : price_.expanded_sparse_mma) * config_.cols;
    return slowest({issue, mma + price_.exposed_issue * issue});
  }

  /// For one step. A narrow instruction is bound by reading A from shared memory.
  [[nodiscard]] double tensor_cores() const {
    const int cols = config_.cols;
    if (is_quantized_) return quantized_block() * config_.rows / kBlockRows;
    if (work_.formats.a.sparsity == Sparsity::dense) {
      return price_.dense_mma * std::max(2 * cols, cols + 64) * config_.rows / kBlockRows + price_.dense_pause;
    }
    const double pause = work_.is_tiled ? price_.tiled_sparse_pause : price_.streaming_sparse_pause;
    return price_.sparse_mma * (cols + 32) * config_.rows / kBlockRows + pause;
  }

  /// For one step.
  [[nodiscard]] double tma() const {
    const double streaming_box = (is_short_ ? price_.short_streaming_box : price_.streaming_box) *
                                 (config_.blocks_per_processor > 1 ? price_.two_blocks_box_factor : 1);
    return price_.tma_byte * requested_bytes() +
           if_quantized(work_.is_tiled ? price_.quantized_tiled_box_factor : price_.quantized_streaming_box_factor) *
               (work_.is_tiled ? price_.tiled_box : streaming_box) * work_.boxes;
  }

  /// For one step. Both operands are written once, and each block of A's rows reads all of B.
  [[nodiscard]] double shared_memory() const {
    const double byte = work_.is_tiled && is_short_ ? price_.short_tiled_shared_byte : price_.shared_byte;
    const double read = work_.a.step_bytes + kLineBytes * config_.cols * (1.0 * config_.rows / kBlockRows);
    const double written = work_.a.step_bytes + work_.b.step_bytes;
    return byte * if_quantized(price_.quantized_shared_factor) *
           (has_column_major_a() ? price_.column_major_shared_factor : 1) *
           (read + price_.shared_write_factor * written);
  }

  /// The limits of one SM: the throughput of its units, and the time that a stage takes to be filled again.
  [[nodiscard]] double busiest_processor() const {
    const double refill = if_quantized(price_.quantized_refill_factor *
                                       (config_.multicast.count() > 1 ? price_.multicast_refill_factor : 1)) *
                          (price_.stage_latency + price_.stage_held_steps * tensor_cores()) / work_.steps_in_flight;
    return work_.block_steps * slowest({work_.waves * step(), work_.rounds * refill});
  }

  /// Reads of the same lines by a GPC's SMs are merged on their way to L2, but hardly those of different clusters.
  [[nodiscard]] double reread_byte() const {
    const double in_cluster =
        config_.multicast.count() > 2 ? price_.wide_multicast_reread_byte : price_.cluster_reread_byte;
    return (work_.is_tiled ? price_.tiled_reread_factor : 1) *
           (config_.cluster_blocks() == 1 ? price_.reread_byte : in_cluster);
  }

  /// For one step of one SM.
  [[nodiscard]] double gpc_link(const OperandLoads& loads) const {
    const double share = loads.all_bytes / (work_.a.all_bytes + work_.b.all_bytes);
    const double if_large = (price_.large_operand_byte + (loads.readers - 1) * reread_byte()) / loads.readers;
    return if_quantized(price_.quantized_link_factor) * loads.fetched() *
           std::lerp(price_.small_operand_byte, if_large, share);
  }

  /// The limits that SMs share: DRAM, and the requests and bytes that the busiest GPC's link can carry.
  [[nodiscard]] double whole_chip() const {
    const double read = work_.bare_read;
    const double dram = (!work_.is_tiled && is_short_ ? price_.short_streaming_dram : price_.dram) *
                        if_quantized(price_.quantized_dram_factor) * read;
    const double request = config_.cluster_blocks() == 1 ? price_.gpc_request : price_.cluster_gpc_request;
    const double link = work_.gpc_steps * (gpc_link(work_.a) + gpc_link(work_.b)) + price_.link_dram * read;
    return slowest({dram, request * work_.gpc_steps * requested_bytes(), link}) +
           price_.idle_dram * work_.idle_share * read;
  }

  /// The share of a bare read that nothing overlaps.
  [[nodiscard]] double stalls() const {
    const bool in_lockstep = (work_.a.all_bytes >= work_.b.all_bytes ? work_.b : work_.a).multicast > 1;
    return (work_.leaves_free_sms ? price_.stall_with_free_sms : price_.stall) *
           (config_.rows > 128 ? price_.tall_stall_factor : 1) * (in_lockstep ? price_.lockstep_stall_factor : 1) *
           (config_.multicast.count() > 2 ? price_.wide_multicast_stall_factor : 1);
  }

  const Coefficients& price_;
  const Work& work_;
  const Config& config_;
  bool is_quantized_;
  bool is_short_;  ///< Whether a tile has one block of rows.
};

constexpr Coefficients kFitted;

}  // namespace

double slowest(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) {
    const double fourth = time * time * time * time;
    sum += fourth * fourth;
  }
  return std::sqrt(std::sqrt(std::sqrt(sum)));
}

Work tiled_work(const Chip& chip, const Problem& problem, const Config& config) {
  return count_work(true, chip, problem, config);
}

Work streaming_work(const Chip& chip, const Problem& problem, const Config& config) {
  return count_work(false, chip, problem, config);
}

double unthrottled(const Coefficients& price, const Work& work) {
  const Terms terms(price, work);
  return terms.launch() + terms.main_loop() + work.waves * terms.epilogue() + (work.rounds - 1) * terms.next_round();
}

double throttled(const Coefficients& price, const Work& work, double microseconds) {
  const double factor = work.formats.a.is_quantized() ? price.quantized_energy_factor : 1;
  const double step = factor * price.accumulator_energy * work.accumulators +
                      price.shared_byte_energy * (work.a.step_bytes + work.b.step_bytes) +
                      price.l2_byte_energy * (work.a.fetched() + work.b.fetched());
  const double at_the_limit = work.mean_steps * step + price.dram_byte_energy * (work.a.all_bytes + work.b.all_bytes);
  // The voltage falls with the clock, so power goes with about its cube.
  return std::cbrt(microseconds * microseconds * slowest({microseconds, at_the_limit}));
}

double cost(const Coefficients& price, const Work& work) { return throttled(price, work, unthrottled(price, work)); }

double step_cost(bool is_tiled, const Chip& chip, const Problem& problem, const Config& config) {
  return Terms(kFitted, count_work(is_tiled, chip, problem, config)).step();
}

double tiled_cost(const Chip& chip, const Problem& problem, const Config& config) {
  return cost(kFitted, tiled_work(chip, problem, config));
}

double streaming_cost(const Chip& chip, const Problem& problem, const Config& config) {
  return cost(kFitted, streaming_work(chip, problem, config));
}

}  // namespace halftile::gpu::hopper
