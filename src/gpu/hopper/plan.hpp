// What the host decides for a launch of a Hopper kernel, beyond its configuration.
#pragma once

#include <optional>

#include <halftile/kernel/tile_order.hpp>

#include "gpu/hopper/chip.hpp"

namespace halftile::gpu::hopper {

/// The clusters that it takes to cover the result.
struct Cover {
  Cover(const Problem& problem, const Config& config)
      : down(static_cast<int>(ceil_div(problem.m(), config.rows * config.sharers.down))),
        across(static_cast<int>(ceil_div(problem.n(), config.cols * config.sharers.across))) {}

  [[nodiscard]] HALFTILE_HOST_DEVICE int count() const { return down * across; }

  int down;
  int across;
};

/// The blocks or tiles that the busiest SM gets.
int waves_of(const Chip& chip, const Problem& problem, const Config& config);

/// The operand that L2 should drop first, which leaves the cache to the other.
enum class ReadOnce : std::uint8_t { neither, a, b };

ReadOnce read_once(const Chip& chip, const Problem& problem);

/// Whether the streaming kernel lets the next kernel start early.
bool lets_next_kernel_start(const Chip& chip, const Problem& problem, const Config& config);

/// Which clusters of the tiled kernel take which tiles.
struct Schedule {
  kernel::SnakeOrder order;
  int workers;
  int waves_per_launch;
  ReadOnce read_once;
  bool lets_next_kernel_start;
};

Schedule make_schedule(const Chip& chip, const Problem& problem, const Config& config);

/// The result and its addend as aligned rows: transposed, if they are column-major.
struct AlignedResult {
  ConstMatrixView d;
  ConstMatrixView addend;
  bool column_major;
};

/// Empty unless the result has the type of the operands, and it and the addend are made of whole aligned chunks.
std::optional<AlignedResult> aligned_result(const Problem& problem);

}  // namespace halftile::gpu::hopper
