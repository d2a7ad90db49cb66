#include "gpu/hopper/batched/candidates.hpp"

#include <algorithm>
#include <cstdint>

#include "gpu/hopper/batched/plan.hpp"
#include "gpu/hopper/candidates.hpp"

namespace halftile::gpu::hopper::batched {
namespace {

constexpr std::int64_t kMaxCount = 1 << 30;

/// Whether every member of an array starts at a plane of its tensor map, and `beyond` bytes after it are planes too.
bool lies_on_planes(const Batch& batch, Batch::Array array, std::int64_t beyond = 0) {
  for (int i = 0; i < batch.axes.rank; ++i) {
    const std::int64_t stride = batch.axes.at[i].strides[array];
    if (stride < 0 || stride % kPlaneBytes != 0) return false;
  }
  return (last_offset(batch, array) + beyond) / kPlaneBytes < INT32_MAX;
}

/// Whether TMA can reach all members, and the epilogue has the terms.
bool can_run(const Problem& problem, const AlignedResult& result) {
  const Batch& batch = problem.batch;
  if ((batch.is_grouped() || batch.is_gated) && !result.column_major) return false;
  if (batch.is_gated && !can_pair(problem.epilogue)) return false;
  // The map of such a result starts a box before it, which must still be an address.
  constexpr std::int64_t kMaxLineBytes = 1 << 24;
  const std::int64_t line_bytes = result.d.row_stride * size_of(result.d.dtype);
  if (result.column_major && line_bytes > kMaxLineBytes) return false;
  const bool has_a = problem.a.is_packed() || (lies_on_planes(batch, Batch::kA) && lies_on_planes(batch, Batch::kUp));
  return has_a && batch.axes.count <= kMaxCount && lies_on_planes(batch, Batch::kB) &&
         lies_on_planes(batch, Batch::kAddend) && lies_on_planes(batch, Batch::kD, result.d.rows * line_bytes);
}

bool has_rows(const Problem& problem, const BatchedVariant& variant, int rows) {
  // A consumer has one table of the scales along K, and so one weight.
  if (rows == 256 && problem.batch.is_gated) return !has_block_scales(problem.formats());
  if (rows == variant.rows) return true;
  // Consumers that take turns each need a step.
  return variant.is_streaming() && !problem.batch.is_gated && can_pair(problem.epilogue) &&
         problem.k() > variant.k_blocks * block_depth(variant.formats);
}

/// As many as leave each consumer two boxes of its own, or all that it needs. Consumers that take turns need an even
/// number.
int most_stages(const Chip& chip, const Problem& problem, const BatchedVariant& variant, const Config& config) {
  const SharedMemory memory(chip, problem, variant, config);
  const int room = memory.room - kConsumers * std::min(memory.boxes, tiled::kMinBoxes) * tiled::kBoxBytes;
  int stages = std::min(kMaxStages, room / memory.stage_bytes);
  const std::int64_t steps = ceil_div(problem.k(), variant.k_blocks * block_depth(variant.formats));
  while (!memory.buffers(stages).are_safe(steps, stages)) --stages;
  return Pairing(problem, config).takes_turns ? stages / 2 * 2 : stages;
}

}  // namespace

void candidates(const Chip& chip, const Problem& problem, const BatchedVariant& variant, const VisitConfig& visit) {
  const std::optional<AlignedResult> result = aligned_result(problem);
  if (!result || !fits_tensor_maps(problem) || !can_run(problem, *result)) return;
  if (!is_variant_for(problem, variant) || variant.promotes != must_promote(problem)) return;
  if (variant.is_streaming() && !result->column_major) return;

  const int grain = column_grain(*result, variant);
  const int narrowest = round_up(variant.min_cols, grain);
  const auto visit_tile = [&](Config config) {
    const int tiles_down = static_cast<int>(ceil_div(problem.m(), Pairing(problem, config).result_rows));
    for (int& down = config.multicast.down; down <= std::min(variant.is_streaming() ? 1 : 2, tiles_down); ++down) {
      if (chip.active_clusters(down) == 0 || order_of(chip, problem, config).most_tiles > kMaxCount) continue;
      config.stages = most_stages(chip, problem, variant, config);
      if (config.stages >= (variant.is_streaming() ? 3 : 2)) visit(config);
    }
  };
  for (int cols = narrowest; cols <= variant.max_cols && (cols == narrowest || cols - grain < problem.n());
       cols += grain) {
    // Equal members take only the narrowest width for each number of tiles.
    const bool is_wasteful = cols > narrowest && ceil_div(problem.n(), cols) == ceil_div(problem.n(), cols - grain);
    if (is_wasteful && !problem.batch.is_grouped()) continue;
    for (const int rows : {variant.rows, variant.rows / 2}) {
      if (!has_rows(problem, variant, rows)) continue;
      for (int blocks = 1; blocks <= variant.resident_blocks(); ++blocks)
        visit_tile({.rows = rows, .cols = cols, .blocks_per_processor = blocks});
    }
  }
}

}  // namespace halftile::gpu::hopper::batched
