// What the host decides for a launch of a Hopper kernel, beyond its configuration.
#pragma once

#include <cstdint>

#include <halftile/kernel/tile_order.hpp>

#include "gpu/select/kernel_table.hpp"

namespace halftile::gpu::hopper {

/// The clusters that it takes to cover the result.
struct ClusterGrid {
  ClusterGrid(const Problem& problem, const Config& config)
      : down(static_cast<int>(ceil_div(problem.m(), config.rows * config.multicast.down))),
        across(static_cast<int>(ceil_div(problem.n(), config.cols * config.multicast.across))) {}

  [[nodiscard]] HALFTILE_HOST_DEVICE int count() const { return down * across; }

  int down;
  int across;
};

/// The blocks or tiles that the busiest SM gets.
int waves_of(const Chip& chip, const Problem& problem, const Config& config);

/// The operand that is loaded with L2's `evict_first`, which leaves the cache to the other.
enum class EvictFirst : std::uint8_t { neither, a, b };

/// How both kernels treat L2, and the kernels before and after them.
struct LaunchOptions {
  EvictFirst evict_first;
  /// Whether this one may start, by programmatic dependent launch (PDL), while the one before is running.
  bool uses_pdl;
  /// Whether the next may start so before this one's last tile ends.
  bool triggers_pdl_early;
};

LaunchOptions streaming_options(const Chip& chip, const Problem& problem, const Config& config);

/// Which clusters of the tiled kernel take which tiles.
struct Schedule {
  kernel::SnakeOrder order;
  int clusters;
  int waves_per_launch;
  LaunchOptions options;
};

Schedule tiled_schedule(const Chip& chip, const Problem& problem, const Config& config);

}  // namespace halftile::gpu::hopper
