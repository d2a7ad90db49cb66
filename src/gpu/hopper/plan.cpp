#include "gpu/hopper/plan.hpp"

#include <initializer_list>

#include "gpu/aligned_operand.hpp"
#include "gpu/portable_plan.hpp"

namespace halftile::gpu::hopper {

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
