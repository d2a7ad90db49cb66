#include "gpu/hopper/candidates.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "gpu/hopper/aligned_result.hpp"
#include "gpu/hopper/schedule.hpp"
#include "gpu/hopper/shared_memory.hpp"

namespace halftile::gpu::hopper {
namespace {

/// Calls `body` with each width that is the narrowest for its number of tiles. Those of an N-major B come also rounded
/// up to whole 32-byte sectors, which take fewer requests to load.
template <class Body>
void for_each_width(const Problem& problem, const Variant& variant, int least, Body body) {
  const std::int64_t n = problem.n();
  const int step = variant.col_step;
  const int sector = 32 / size_of(problem.b.dtype);
  const int first = round_up(variant.min_cols, step);
  const auto is_narrowest = [&](int cols) { return cols == first || ceil_div(n, cols) != ceil_div(n, cols - step); };
  for (int cols = first; cols <= variant.max_cols && cols - step < n; cols += step) {
    const bool rounds_up = variant.formats.b.layout == Layout::mn_major && step < sector && cols % sector == 0 &&
                           is_narrowest(cols - step);
    if ((is_narrowest(cols) || rounds_up) && (cols >= least || cols >= n)) body(cols);
  }
}

constexpr std::array<ClusterShape, 8> kClusterShapes{{{1, 1}, {2, 1}, {1, 2}, {2, 2}, {4, 1}, {1, 4}, {4, 2}, {2, 4}}};

/// Calls `body` with each cluster shape of up to `most` blocks that the chip and the tiles allow.
template <class Body>
void for_each_cluster_shape(const Chip& chip, const Problem& problem, int rows, int cols, int most, Body body) {
  const ClusterGrid tiles(problem, {rows, cols});
  for (const ClusterShape shape : kClusterShapes) {
    // A quantised A is the smaller operand of a stage, and is not multicast.
    const bool fits = shape.down <= tiles.down && shape.across <= (detail::is_code(problem.a.dtype) ? 1 : tiles.across);
    if (fits && shape.count() <= most && chip.active_clusters(shape.count()) > 0) body(shape);
  }
}

/// As many as leave each consumer two boxes of its own.
int tiled_stages(const Problem& problem, Config config, bool stores_by_tma) {
  const std::int64_t steps = ceil_div(problem.k(), block_depth(problem.formats()));
  const int room = tiled::room(problem, config) - tiled::consumers(config.rows) * tiled::kMinBoxes * tiled::kBoxBytes;
  config.stages = std::min(kMaxStages, room / stage_bytes(problem, config.rows, config.cols, 1));
  while (stores_by_tma && !tiled::EpilogueBuffers(problem, config).are_safe(steps, config.stages)) --config.stages;
  return config.stages;
}

/// Far more than the streaming kernel is chosen for, and few enough for any grid.
constexpr int kMaxStreamingTiles = 1 << 16;

/// The most stages that leave room for the configuration's blocks on an SM, or 0. Consumers that take turns along K
/// need an even number.
int streaming_stages(const Chip& chip, const Problem& problem, const Config& config) {
  const Formats formats = problem.formats();
  const int bytes = stage_bytes(problem, config.rows, config.cols, streaming::k_blocks(formats, config.cols));
  const int room = chip.shared_bytes_per_processor / config.blocks_per_processor - 1024;  // The driver keeps 1 KB.
  const streaming::Reduction reduction(config.rows, config.cols, config.splits);
  // With two, a consumer that takes turns has one stage, and waits for each refill. The model misses that for codes.
  const int least = formats.a.is_quantized() ? 3 : 2;
  for (int stages = kMaxStages; stages >= least; stages -= streaming::kConsumers * kBlockRows / config.rows) {
    if (streaming::shared_bytes(formats, stages * bytes, reduction, config.splits) <= room) return stages;
  }
  return 0;
}

/// With the stages for one block on an SM, and for two if there are that many.
void visit_streaming(const Chip& chip, const Problem& problem, Config config, const VisitConfig& visit) {
  if (chip.active_clusters(config.cluster_blocks()) == 0) return;
  const int waves = waves_of(chip, problem, config);
  if (config.cluster_blocks() > 1 && waves > 2) return;
  // The narrow tiles of a quantised product may also leave half of an SM to the next kernel, to prefetch from.
  const bool is_wide = config.cols > streaming::kNarrowCols;
  const int most = problem.formats().a.is_quantized() ? (is_wide ? 1 : 2) : std::min(waves, 2);
  int visited_stages = 0;
  for (config.blocks_per_processor = most; config.blocks_per_processor > 0; --config.blocks_per_processor) {
    config.stages = streaming_stages(chip, problem, config);
    if (config.stages != std::exchange(visited_stages, config.stages)) visit(config);
  }
}

}  // namespace

bool fits_tensor_maps(const Problem& problem) {
  constexpr std::int64_t kMaxSide = std::int64_t{1} << 30;
  const auto fits = [](const ConstMatrixView& view) {
    return std::max({view.rows, view.cols, view.row_stride, view.col_stride}) <= kMaxSide;
  };
  return problem.k() > 0 && fits(problem.a) && fits(problem.b) && fits(problem.d) && fits(problem.epilogue.addend) &&
         ceil_div(problem.m(), kBlockRows) * ceil_div(problem.n(), 8) <= kMaxSide;
}

bool is_variant_for(const Problem& problem, const Variant& variant) {
  // The tallest tiles have no main loop for short groups.
  if (expands_a(variant.formats) && variant.rows == 256) return has_groups_of_multiples(problem, CodeBlock::kSide);
  if (!variant.formats.b.is_quantized()) return true;
  if (problem.d.dtype == DType::i32) return false;
  if (problem.b.dtype == DType::int8 && problem.k() > detail::kMaxInt8Depth) return false;
  return (problem.d.dtype == DType::bf16) == (variant.result == DType::bf16);
}

void tiled_candidates(const Chip& chip, const Problem& problem, const Variant& variant, const VisitConfig& visit) {
  const bool stores_by_tma = aligned_result(problem).has_value();
  if (!fits_tensor_maps(problem) || !(stores_by_tma || variant.writes_any_result)) return;
  if (!is_variant_for(problem, variant) || variant.promotes != must_promote(problem)) return;
  for_each_width(problem, variant, 48, [&](int cols) {
    Config config{variant.rows, cols};
    config.stages = tiled_stages(problem, config, stores_by_tma);
    // Over more waves, the SMs that a large cluster leaves unused count for more than the loads it saves.
    const bool fits_two_waves = ClusterGrid(problem, config).count() <= 2 * chip.processors;
    const int most = variant.rows < 256 && fits_two_waves ? Chip::kLargestCluster : 2;
    for_each_cluster_shape(chip, problem, variant.rows, cols, most, [&](ClusterShape shape) {
      config.multicast = shape;
      visit(config);
    });
  });
}

void streaming_candidates(const Chip& chip, const Problem& problem, const Variant& variant, const VisitConfig& visit) {
  if (!fits_tensor_maps(problem) || !is_variant_for(problem, variant)) return;
  const int step_depth = streaming::k_blocks(variant.formats, variant.max_cols) * block_depth(variant.formats);
  const std::int64_t steps = ceil_div(problem.k(), step_depth);
  const auto narrowest = static_cast<int>(std::min<std::int64_t>(32, problem.n() / 4));
  for (const int rows : {variant.rows / 2, variant.rows}) {
    for_each_width(problem, variant, narrowest, [&](int cols) {
      if (ClusterGrid(problem, {rows, cols}).count() > kMaxStreamingTiles) return;
      for_each_cluster_shape(chip, problem, rows, cols, Chip::kLargestCluster, [&](ClusterShape shape) {
        const auto most_splits =
            std::min<std::int64_t>({rows / kFragmentRows, steps, Chip::kLargestCluster / shape.count()});
        for (int splits = 1; splits <= most_splits; splits *= 2) {
          visit_streaming(chip, problem, {.rows = rows, .cols = cols, .splits = splits, .multicast = shape}, visit);
        }
      });
    });
  }
}

}  // namespace halftile::gpu::hopper
