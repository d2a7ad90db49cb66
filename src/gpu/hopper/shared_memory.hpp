// How the Hopper kernels divide their shared memory. The cost model and the kernels both go by this.
#pragma once

#include <algorithm>
#include <numeric>

#include "gpu/pack/quantized_packing.hpp"
#include "gpu/select/kernel_table.hpp"

namespace halftile::gpu::hopper {

/// Operands move and multiply in blocks: the 64 rows of one `wgmma`, by as much of K as fills a line of the 128-byte
/// swizzle.
inline constexpr int kBlockRows = 64;
inline constexpr int kLineBytes = 128;
inline constexpr int kDenseBlockBytes = kBlockRows * kLineBytes;

constexpr int line_elements(DType element) { return kLineBytes / size_of(element); }

/// The part of K in one block.
constexpr int block_depth(Formats formats) { return line_elements(formats.b.element); }

/// Shared memory starts with the mbarriers. What follows is aligned for the swizzle.
inline constexpr int kBarrierBytes = 1024;
inline constexpr int kDataBytes = 227 * 1024 - kBarrierBytes;
inline constexpr int kMaxStages = 8;

/// Whether A's codes become 16-bit weights in registers.
constexpr bool expands_a(Formats formats) { return formats.a.is_quantized() && !formats.b.is_quantized(); }

/// Whether each row has groups of its own, with scales of the activations' type.
constexpr bool has_16_bit_groups(const Problem& problem) {
  const QuantizedFormat& format = problem.quantization.a;
  return format.granularity.scale_cols(problem.k()) > 1 && format.granularity.rows == 1 &&
         format.scale_dtype == problem.b.dtype;
}

/// Whether a weight that is expanded has the scales that get the fastest main loop: in int4 such groups, and else one
/// for each row. Neither has zero points.
constexpr bool has_usual_scales(const Problem& problem) {
  const QuantizedFormat& format = problem.quantization.a;
  if (format.zero_points) return false;
  return format.dtype == DType::int4 ? has_16_bit_groups(problem) : format.granularity.scale_cols(problem.k()) <= 1;
}

/// Whether tiles of up to `kWarpMmaCols` multiply by `mma`, if they have the usual scales.
constexpr bool has_warp_mma(Formats formats) {
  return expands_a(formats) && formats.a.element != DType::int4 && formats.a.sparsity == Sparsity::dense;
}
inline constexpr int kWarpMmaCols = 16;

constexpr bool has_groups_of_multiples(const Problem& problem, int cols) {
  const Granularity granularity = problem.quantization.a.granularity;
  return granularity.scale_cols(problem.k()) == 1 || granularity.cols % cols == 0;
}

constexpr CodeBlock code_block(Format a) { return {a.element == DType::int4, a.sparsity == Sparsity::two_of_four}; }

/// A quantised A's codes for one block of the main loop. With an 8-bit B, those are two blocks of its packing.
constexpr int code_bytes(Formats formats) {
  return block_depth(formats) / CodeBlock::kSide * code_block(formats.a).bytes();
}

/// Codes that are expanded come with room for the records of the shortest groups: 32 columns, or fp8's blocks.
constexpr int a_block_bytes(Formats formats) {
  if (!formats.a.is_quantized()) return formats.a.is_packed() ? kernel::detail::Packing::kBlockBytes : kDenseBlockBytes;
  const int records = formats.a.element == DType::fp8 ? 16 : 2 * ScaleRecord::kMaxBytes;
  return code_bytes(formats) + (expands_a(formats) ? records : 0);
}

/// What a stage loads of one band's records: those of the most groups that it can meet.
inline int loaded_record_bytes(const Problem& problem, int k_blocks) {
  if (!expands_a(problem.formats()) || (problem.a.dtype != DType::int4 && has_usual_scales(problem))) return 0;
  const QuantizedPacking packing(problem.weight());
  const std::int64_t depth = std::int64_t{k_blocks} * CodeBlock::kSide;
  const std::int64_t latest_start = packing.group_cols - std::gcd(packing.group_cols, depth);
  const std::int64_t groups = std::min(ceil_div(latest_start + depth, packing.group_cols), packing.groups);
  return static_cast<int>(groups) * packing.record.bytes();
}

/// Of 64 rows of A in a stage. The tiled kernel needs it to be a constant. The streaming kernel needs as many stages as
/// it can get, and has room for the weight's own records alone.
inline int band_bytes(const Problem& problem, int k_blocks) {
  const Formats formats = problem.formats();
  if (k_blocks == 1 || !expands_a(formats)) return k_blocks * a_block_bytes(formats);
  return k_blocks * code_bytes(formats) + loaded_record_bytes(problem, k_blocks);
}

/// For one block along K. An N-major B comes in whole lines.
constexpr int b_block_bytes(Format b, int cols) {
  return kLineBytes * (b.layout == Layout::k_major ? cols : round_up(cols, line_elements(b.element)));
}

/// A stage holds B's blocks along K, then A's blocks row after row. It ends where the swizzle repeats.
inline int stage_bytes(const Problem& problem, int rows, int cols, int k_blocks) {
  const int b_bytes = k_blocks * b_block_bytes(problem.formats().b, cols);
  return round_up(b_bytes + rows / kBlockRows * band_bytes(problem, k_blocks), 1024);
}

/// Whether an fp8 product has scales that change along K, and so must be applied as its sums are promoted.
constexpr bool has_block_scales(Formats formats) {
  return formats.b.element == DType::fp8 && std::max(formats.a.scaling, formats.b.scaling) == Scaling::groups;
}

constexpr bool must_promote(const Problem& problem) {
  return problem.b.dtype == DType::fp8 &&
         (!problem.quantization.fast_accumulation || has_block_scales(problem.formats()));
}

/// One warp's 16x8 accumulators as its lanes hold them, padded to spread neighbouring fragments over the banks.
inline constexpr int kFragmentRows = 16;
inline constexpr int kFragmentBytes = kFragmentRows * 8 * 4 + 16;

/// A column of fragments takes an odd number of 16-byte chunks, to do the same for neighbouring columns.
constexpr int fragment_column_bytes(int fragments) { return fragments * kFragmentBytes | 16; }

namespace tiled {

/// Warpgroups that multiply.
constexpr int consumers(int rows) { return rows == 256 ? 2 : rows / kBlockRows; }

/// The blocks of rows that each of them takes.
constexpr int consumer_blocks(int rows) { return rows / consumers(rows) / kBlockRows; }

/// TMA stores results in boxes of one block of rows, by one line of 16-bit elements.
inline constexpr int kBoxCols = 64;
inline constexpr int kBoxBytes = kBlockRows * kLineBytes;
inline constexpr int kMinBoxes = 2;
inline constexpr int kMaxBoxes = 6;

/// Each consumer has a table at the end of shared memory, with one or two words for each token of an 8-bit B.
constexpr int token_table_bytes(const Problem& problem, int cols) {
  if (!problem.formats().b.is_quantized()) return 0;
  const bool has_two = problem.quantization.b_zero_points.data != nullptr || has_block_scales(problem.formats());
  return (has_two ? 8 : 4) * round_up(cols, kBoxCols);  // The epilogue reads whole boxes.
}

/// For the stages and the boxes.
constexpr int room(const Problem& problem, const Config& config) {
  return kDataBytes - consumers(config.rows) * token_table_bytes(problem, config.cols);
}

/// Where a consumer's boxes wait to be stored. Those that do not fit in the room that the stages leave go to stages
/// that the epilogue reuses, once for each tile.
struct EpilogueBuffers {
  /// For `boxes` of each consumer, in `room` bytes with the stages.
  EpilogueBuffers(int consumers, int boxes, int room, int stages, int stage_bytes)
      : own_boxes(std::min(boxes, (room - stages * stage_bytes) / (consumers * kBoxBytes))),
        boxes_per_stage(stage_bytes / (consumers * kBoxBytes)),
        reused_stages(own_boxes == boxes ? 0 : ceil_div(boxes - own_boxes, boxes_per_stage)) {}

  EpilogueBuffers(const Problem& problem, const Config& config)
      : EpilogueBuffers(consumers(config.rows),
                        std::max(consumer_blocks(config.rows) * ceil_div(config.cols, kBoxCols), kMinBoxes),
                        room(problem, config), config.stages, stage_bytes(problem, config.rows, config.cols, 1)) {}

  /// If a tile takes less than a round of the pipeline, its epilogue could be given a stage that the tile before still
  /// uses.
  [[nodiscard]] bool are_safe(std::int64_t steps, int stages) const {
    return reused_stages == 0 || steps + reused_stages >= stages;
  }

  int own_boxes;
  int boxes_per_stage;
  int reused_stages;
};

}  // namespace tiled

namespace streaming {

inline constexpr int kConsumers = 2;  ///< Warpgroups that multiply.

/// Quantised tiles up to this wide leave the registers for two blocks on an SM.
inline constexpr int kNarrowCols = 32;

/// In a stage. Those of a quantised A are small, so its stages take 256 of K unless B would make them too large.
constexpr int k_blocks(Formats formats, int cols) { return expands_a(formats) && cols <= 64 ? 4 : 2; }

/// A quantised product's tables end shared memory: two words for each row and token, then each consumer's own tokens.
/// They also keep a consumer inside it that reads records past K, beyond the last stage.
inline constexpr int kMaxQuantizedCols = 128;
inline constexpr int kSumScalesBytes = 8 * (kConsumers * kBlockRows + kMaxQuantizedCols);
inline constexpr int kTokenTableBytes = 8 * kMaxQuantizedCols;

constexpr int table_bytes(Formats formats) {
  return formats.a.is_quantized() ? kSumScalesBytes + kConsumers * kTokenTableBytes : 0;
}

/// The split-K reduction of a tile, in distributed shared memory. Its rows of fragments are dealt out to the blocks
/// that split its K, and each block's buffer takes all the partial sums of its own rows.
struct Reduction {
  constexpr Reduction(int rows, int cols, int splits)
      : partials(splits * kConsumers * kBlockRows / rows),
        fragment_rows(rows / kFragmentRows / splits),
        partial_bytes(cols / 8 * fragment_column_bytes(fragment_rows)) {}

  [[nodiscard]] constexpr int buffer_bytes() const { return partials * partial_bytes; }

  int partials;       ///< Of each element.
  int fragment_rows;  ///< That one block finishes.
  int partial_bytes;  ///< Of one partial sum of those rows.
};

/// A buffer beside the stages can be filled at any time. One that takes their place has to wait for all of them.
constexpr bool has_own_buffer(Formats formats, int pipeline_bytes, const Reduction& reduction, int splits) {
  return splits > 1 && pipeline_bytes + reduction.buffer_bytes() + table_bytes(formats) <= kDataBytes;
}

constexpr int shared_bytes(Formats formats, int pipeline_bytes, const Reduction& reduction, int splits) {
  const int buffer = reduction.buffer_bytes();
  const bool apart = has_own_buffer(formats, pipeline_bytes, reduction, splits);
  return kBarrierBytes + (apart ? pipeline_bytes + buffer : std::max(pipeline_bytes, buffer)) + table_bytes(formats);
}

}  // namespace streaming
}  // namespace halftile::gpu::hopper
