#include "gpu/hopper/batched/plan.hpp"

#include <algorithm>
#include <cmath>

#include "gpu/portable/candidates.hpp"

namespace halftile::gpu::hopper::batched {

std::int64_t last_offset(const Batch& batch, Batch::Array array) {
  std::int64_t offset = 0;
  for (int i = 0; i < batch.axes.rank; ++i) offset += (batch.axes.at[i].size - 1) * batch.axes.at[i].strides[array];
  return offset;
}

SharedMemory::SharedMemory(const Chip& chip, const Problem& problem, const BatchedVariant& variant,
                           const Config& config)
    : stage_bytes(hopper::stage_bytes(problem, config.rows, config.cols, variant.k_blocks)),
      table_bytes(tiled::token_table_bytes(problem, config.cols)),
      boxes(ceil_div(config.cols, tiled::kBoxCols)),
      // The driver keeps 1 KB for each block.
      room(chip.shared_bytes_per_processor / config.blocks_per_processor - 1024 - kBarrierBytes -
           kConsumers * table_bytes) {
  const Pairing pairing(problem, config);
  boxes = pairing.exchanges ? round_up(boxes, 2) : boxes * pairing.result_rows / (kConsumers * kBlockRows);
}

int column_grain(const AlignedResult& result, const BatchedVariant& variant) {
  return result.column_major ? variant.col_step : tiled::kBoxCols;
}

double busy_members(const Problem& problem) {
  const auto members = static_cast<double>(problem.batch.axes.count);
  if (!problem.batch.is_grouped()) return members;
  return members * (1 - std::pow(1 - 1 / members, static_cast<double>(problem.n())));
}

double mean_cols(const Problem& problem) {
  return static_cast<double>(problem.n()) / (problem.batch.is_grouped() ? busy_members(problem) : 1);
}

Order order_of(const Chip& chip, const Problem& problem, const Config& config) {
  const Batch& batch = problem.batch;
  const int active = chip.active_clusters(config.multicast.down) * config.blocks_per_processor;
  const auto down =
      static_cast<int>(ceil_div(problem.m(), Pairing(problem, config).result_rows * config.multicast.down));
  const std::int64_t most_tiles =
      down * most_column_tiles(problem, config.cols) * (batch.is_grouped() ? 1 : batch.axes.count);

  // A band's part of B stays in L2, in both of its halves, while A passes through.
  constexpr std::int64_t kNarrowestBand = 4;
  constexpr std::int64_t kWidestBand = 16;
  const std::int64_t staying = chip.cache_bytes / 3 / (size_of(problem.b.dtype) * problem.k() * config.cols);
  const auto band = static_cast<int>(std::clamp(staying, kNarrowestBand, kWidestBand));
  // The tiles of uneven groups drift apart, so there A must stay for a second one.
  const std::int64_t together =
      batch.is_grouped() ? config.cols * 7 / 8 : std::min<std::int64_t>(staying, band) * config.cols;
  const bool evicts_a = mean_cols(problem) <= static_cast<double>(std::min(together, problem.m() / 2));

  // Equal members need no more clusters than fill their waves: idle SMs leave power for the clock.
  const std::int64_t clusters = batch.is_grouped() ? std::min<std::int64_t>(most_tiles, active)
                                                   : ceil_div(most_tiles, ceil_div(most_tiles, active));
  // More would hold up the first stages. With groups there is more time, as the offsets must be waited for.
  const int prefetched_depth = batch.is_grouped() ? 512 : 256;
  return {down,
          band,
          most_tiles,
          static_cast<int>(clusters),
          evicts_a ? EvictFirst::a : EvictFirst::neither,
          prefetched_depth};
}

}  // namespace halftile::gpu::hopper::batched
