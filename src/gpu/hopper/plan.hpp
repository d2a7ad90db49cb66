// What the host decides for a launch of a Hopper kernel, beyond its configuration.
#pragma once

#include <optional>

#include <halftile/kernel/tile_order.hpp>

#include "gpu/config.hpp"

namespace halftile::gpu::hopper {

/// Whether A is better dropped from L2 first, which leaves the cache to B.
bool a_is_read_once(const Chip& chip, const Problem& problem);

/// Which blocks of the tiled kernel take which tiles.
struct Schedule {
  kernel::SnakeOrder order;
  int workers;
  bool a_is_read_once;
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
