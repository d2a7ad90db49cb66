// Which member of a batch a block works on, and which of its tiles.
#pragma once

#include <cstdint>

#include <halftile/kernel/arch/early_launch.hpp>

#include "gpu/portable/candidates.hpp"
#include "gpu/select/tile_order.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

struct Assignment {
  /// With groups, the member after the last stands for the columns that none of them takes.
  unsigned member;
  std::int64_t row;
  std::int64_t col;
  std::int64_t end_col;  ///< Of the member. If it is not past `col`, the block has nothing to do.
};

/// Each group starts a new tile. The host cannot know how many tiles that makes, so it launches blocks for the most
/// that there can be, and each finds its own by walking the offsets. So all blocks have the same work, however uneven
/// the groups.
template <int kCols>
class BatchScheduler {
 public:
  BatchScheduler(const Problem& problem, int rows, int workers)
      : batch(problem.batch),
        rows_(rows),
        cols_(problem.n()),
        order_(tile_order(problem, rows, kCols, workers, most_column_tiles(problem, kCols))) {}

  [[nodiscard]] int blocks() const {
    return order_.size() * (batch.is_grouped() ? 1 : static_cast<int>(batch.axes.count));
  }

  [[nodiscard]] HALFTILE_DEVICE Assignment at(unsigned block) const {
    const auto tiles = static_cast<unsigned>(order_.size());
    const kernel::Position tile = order_.at(static_cast<int>(block % tiles));
    const std::int64_t row = std::int64_t{tile.row} * rows_;
    std::int64_t skipped = std::int64_t{tile.col} * kCols;
    if (!batch.is_grouped()) return {block / tiles, row, skipped, cols_};

    kernel::wait_for_earlier_kernels();  // One of them may be writing the offsets.
    std::int64_t begin = 0;
    int member = 0;
    for (; member < batch.axes.count; ++member) {
      const std::int64_t end = batch.group_end(member, begin, cols_);
      if (begin + skipped < end) return {static_cast<unsigned>(member), row, begin + skipped, end};
      skipped -= kernel::round_up(end - begin, kCols);
      begin = end;
    }
    return {static_cast<unsigned>(member), row, begin + skipped, cols_};
  }

  detail::Batch batch;

 private:
  int rows_;
  std::int64_t cols_;
  kernel::SnakeOrder order_;
};

}  // namespace halftile::gpu::inline HALFTILE_TARGET
