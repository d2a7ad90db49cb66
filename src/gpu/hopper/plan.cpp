#include "gpu/hopper/plan.hpp"

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "gpu/aligned_operand.hpp"
#include "gpu/hopper/layout.hpp"
#include "gpu/portable_plan.hpp"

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

/// Cycles of the tensor cores for one block of A.
double block_cycles(const Problem& problem, double cols) {
  return problem.sparse ? cols + 44 : std::max(2 * cols, cols + 64);
}

double memory_microseconds(const Chip& chip, const Problem& problem) {
  const auto m = static_cast<double>(problem.m());
  const auto n = static_cast<double>(problem.n());
  return static_cast<double>(problem.k()) * (m * bytes_per_weight(problem) + 2 * n) /
         (0.93 * chip.memory_bytes_per_microsecond);
}

}  // namespace

void propose_tiled(const Chip& chip, const Problem& problem, const Family::Offer& offer) {
  if (!fits_tensor_maps(problem)) return;
  const auto steps = static_cast<double>(ceil_div(problem.k(), kSide));
  const double memory = memory_microseconds(chip, problem);
  const double write_cycles = aligned_result(problem) ? 0.06 : 0.2;
  for (const int rows : {128, 256}) {
    if (rows == 256 && !(problem.sparse && aligned_result(problem))) continue;
    for_each_width(problem.n(), 48, tiled::max_cols(rows), [&](int cols) {
      const int bytes = stage_bytes(problem, rows, cols, 1);
      const int stages =
          std::min(kMaxStages, (kDataBytes - kConsumers * tiled::kMinBuffers * kDenseBlockBytes) / bytes);
      for (const int sharers : {1, 2}) {
        const std::int64_t tiles = ceil_div(problem.m(), rows * sharers) * ceil_div(problem.n(), cols);
        const auto waves = static_cast<double>(ceil_div(tiles, chip.processors / sharers));
        const double loaded = bytes - b_block_bytes(layout_of_b(problem), cols) * (1 - 1.0 / sharers);
        const double step = std::max(block_cycles(problem, cols) * rows / kSide, loaded / 55);
        const double time = waves * (steps * step + write_cycles * rows * cols + 500) / 1600;
        offer({rows, cols, stages, 1, sharers, 3.5 + 0.3 * sharers + std::max(time, memory)});
      }
    });
  }
}

void propose_streaming(const Chip& chip, const Problem& problem, const Family::Offer& offer) {
  if (!fits_tensor_maps(problem)) return;
  const std::int64_t steps = ceil_div(problem.k(), streaming::kKBlocks * kSide);
  const double memory = memory_microseconds(chip, problem);
  for (const int rows : {64, 128}) {
    for_each_width(problem.n(), std::min<int>(64, problem.n() / 4), streaming::kMaxCols, [&](int cols) {
      const int bytes = stage_bytes(problem, rows, cols, streaming::kKBlocks);
      const std::int64_t tiles = ceil_div(problem.m(), rows) * ceil_div(problem.n(), cols);
      if (tiles > streaming::kMaxTiles) return;
      for (int splits = 1; splits <= streaming::kMaxSplits; splits *= 2) {
        if (splits > 1 && (splits > steps || tiles * splits > std::int64_t{3} * chip.processors)) break;
        for (int stages = 2; stages <= kMaxStages; stages += rows == 64 || stages >= 6 ? 2 : 1) {
          if (streaming::shared_bytes(stages * bytes, {rows, cols, splits}, splits) > kBarrierBytes + kDataBytes) break;
          const auto waves =
              static_cast<double>(ceil_div(tiles * splits, splits > 2 ? chip.processors * 10 / 11 : chip.processors));
          const double step =
              std::max({block_cycles(problem, cols) * 2 * rows / kSide, bytes / 60.0, 2000.0 / stages}) / 1750;
          const double time = waves * (static_cast<double>(ceil_div(steps, splits)) * step + rows * cols / 10000.0);
          offer({rows, cols, stages, splits, 1,
                 2.5 + (splits > 1 ? 0.4 + rows * cols / 12000.0 : 0) + std::max(time, memory) + 0.05 * time -
                     0.02 * stages});
        }
      }
    });
  }
}

bool a_is_read_once(const Chip& chip, const Problem& problem) {
  return problem.m() >= 2 * problem.n() && 2 * problem.n() * problem.k() <= chip.cache_bytes / 3;
}

Schedule make_schedule(const Chip& chip, const Problem& problem, const Config& config) {
  const int available = chip.processors / config.sharers;
  const kernel::SnakeOrder order = tile_order(problem, config.rows * config.sharers, config.cols, available);
  // No more workers than this number of waves needs: the others' power goes into the clock.
  const int workers = ceil_div(order.size(), ceil_div(order.size(), available));
  return {order, workers, a_is_read_once(chip, problem)};
}

std::optional<AlignedResult> aligned_result(const Problem& problem) {
  if (problem.d.dtype != problem.a.dtype) return {};
  for (const bool column_major : {false, true}) {
    const Problem lines = column_major ? problem.transposed() : problem;
    AlignedResult result{lines.d, lines.addend, column_major};
    // Whole chunks only, so that no store depends on how a box is clipped within one.
    if (lines.n() % 8 == 0 && make_aligned_rows(result.d) &&
        (result.addend.data == nullptr || make_aligned_rows(result.addend))) {
      return result;
    }
  }
  return {};
}

}  // namespace halftile::gpu::hopper
