#include "gpu/portable/candidates.hpp"

#include <algorithm>
#include <cmath>

namespace halftile::gpu {
namespace {

std::int64_t count_row_tiles(const Problem& problem, PortableTile tile) {
  return ceil_div(problem.m(), problem.batch.is_gated ? tile.rows / 2 : tile.rows);
}

/// The members that have work, if tokens are spread evenly over the groups.
std::int64_t count_members(const Problem& problem) {
  return problem.batch.is_grouped() ? std::min(problem.batch.axes.count, problem.n()) : problem.batch.axes.count;
}

std::int64_t member_cols(const Problem& problem) {
  return problem.batch.is_grouped() ? ceil_div(problem.n(), count_members(problem)) : problem.n();
}

std::int64_t count_tiles(const Problem& problem, PortableTile tile) {
  return count_members(problem) * count_row_tiles(problem, tile) * ceil_div(member_cols(problem), tile.cols);
}

/// What one SM of an H100 takes to turn a code into 16 bits, in microseconds.
double expansion_time(const Problem& problem) {
  constexpr double kFusedCodes = 8.5e4;
  constexpr double kOtherCodes = 4.5e4;
  const auto [a, b] = problem.formats();
  if (!a.is_quantized() || b.is_quantized()) return 0;
  const QuantizedFormat& format = problem.quantization.a;
  const bool is_fused = format.dtype == DType::int4 && format.scale_dtype == b.element && !format.zero_points &&
                        a.scaling == Scaling::groups && format.granularity.cols % 64 == 0 &&
                        problem.batch.is_one_product();
  return 1 / (is_fused ? kFusedCodes : kOtherCodes);
}

}  // namespace

std::int64_t most_column_tiles(const Problem& problem, int tile_cols) {
  // With this many pieces, each can have a tile with one column.
  const std::int64_t pieces = problem.batch.is_grouped() ? std::min(problem.batch.axes.count + 1, problem.n()) : 1;
  return pieces + (problem.n() - pieces) / tile_cols;
}

void portable_candidates(const Chip& chip, const Problem& problem, PortableTile tile, const VisitConfig& visit) {
  constexpr std::int64_t kMaxCount = 1 << 30;
  constexpr int kMaxSplits = 32;
  constexpr int kMaxArrivals = 4095;  // What the counter of a tile's blocks holds.
  constexpr std::int64_t kMaxScratchBytes = 64'000'000;
  const std::int64_t tiles = count_tiles(problem, tile);
  const std::int64_t steps = ceil_div(problem.k(), tile.depth);
  if (tiles > kMaxCount || steps > kMaxCount) return;
  if (problem.formats().a.is_quantized() && problem.k() / 32 > kMaxCount) return;  // Its groups are counted in an int.
  // A block's int8 sums have 32 bits, so a long K is always split.
  const std::int64_t fewest = problem.b.dtype == DType::int8 ? ceil_div(problem.k(), detail::kMaxInt8Depth) : 1;
  if (!problem.batch.is_one_product()) {
    const bool fits = most_column_tiles(problem, tile.cols) <= kMaxCount / count_row_tiles(problem, tile);
    if (fits && fewest <= 1) visit({tile.rows, tile.cols, tile.stages});
    return;
  }
  if (fewest > kMaxArrivals || tiles * fewest > kMaxCount) return;
  // A tile of 16 rows that reads as much of A as of B pays only while it leaves processors idle.
  const auto [a, b] = problem.formats();
  if (tile.rows == 16 && a.bytes_per_element() >= b.bytes_per_element() && tiles > chip.processors) return;

  for (auto splits = static_cast<int>(fewest); splits == fewest || splits <= kMaxSplits;
       splits += std::max(1, splits / 3)) {
    // Splitting only helps to fill the chip, which also keeps the partial sums within a few tiles for each processor.
    if (splits > fewest && (tiles * splits > std::int64_t{5} * chip.processors || splits > steps)) break;
    // Tiles whose waves divide K have several partial sums for each element, but are too small to come near this.
    if (splits > fewest && tiles * splits * (4 * tile.rows * tile.cols + 8) > kMaxScratchBytes) break;
    visit({tile.rows, tile.cols, tile.stages, splits});
  }
}

double portable_cost(const Chip& chip, const Problem& problem, PortableTile tile, int splits) {
  // Rates of one SM of an H100 for each microsecond, and times in microseconds.
  constexpr double kMultiplyAdds = 2.0e6;
  constexpr double kSparseGain = 1.5;
  constexpr double kLoadedBytes = 9.0e4;
  constexpr double kWrittenElements = 8000;
  constexpr double kReducedElements = 7000;
  constexpr double kLoadLatency = 0.7;
  constexpr double kLaunch = 3;
  constexpr double kRestart = 2;  // Of an SM whose only block has ended.
  constexpr double kReductionStart = 1.9;
  constexpr double kReductionPerSplit = 0.05;
  constexpr double kLoneSlowdown = 1.3;  // With no other block on the SM to cover its waits.

  const auto [a, b] = problem.formats();
  const double elements = 1.0 * tile.rows * tile.cols;
  const double step_bytes = tile.depth * (tile.rows * a.bytes_per_element() + tile.cols * b.bytes_per_element());
  const double step_macs = elements * tile.depth / (a.sparsity == Sparsity::dense ? 1 : kSparseGain);
  const double busy_step =
      std::max(step_macs / kMultiplyAdds + tile.rows * tile.depth * expansion_time(problem), step_bytes / kLoadedBytes);
  const double lone_step = std::max(kLoneSlowdown * busy_step, kLoadLatency / (tile.stages - 1));
  const double resident =
      tile.has_producers ? 1 : std::floor(chip.shared_bytes_per_processor / (step_bytes * tile.stages + 1024));
  const auto blocks = static_cast<double>(ceil_div(count_tiles(problem, tile) * splits, chip.processors));
  const double step = std::max(blocks * busy_step, std::ceil(blocks / resident) * lone_step);
  const double bytes_per_k =
      static_cast<double>(count_members(problem)) *
      (static_cast<double>(problem.m()) * a.bytes_per_element() * (problem.batch.is_gated ? 2 : 1) +
       static_cast<double>(member_cols(problem)) * b.bytes_per_element());
  const double memory = static_cast<double>(problem.k()) * bytes_per_k / chip.memory_bytes_per_microsecond;
  const double loop = std::max(static_cast<double>(ceil_div(ceil_div(problem.k(), tile.depth), splits)) * step, memory);
  const double reduction =
      splits == 1 ? 0 : kReductionStart + splits * kReductionPerSplit + (splits + blocks) * elements / kReducedElements;
  const double restarts = tile.has_producers ? (blocks - 1) * (kRestart + (splits == 1 ? 0 : kReductionStart)) : 0;
  return kLaunch + restarts + loop + blocks * elements / kWrittenElements + reduction;
}

}  // namespace halftile::gpu
