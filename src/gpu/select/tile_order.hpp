#pragma once

#include <algorithm>
#include <cmath>
#include <optional>

#include <halftile/kernel/tile_order.hpp>

#include "gpu/select/kernel_table.hpp"

namespace halftile::gpu {

/// The snake order over tiles of rows x cols, with the band that makes `workers` tiles at a time load the least.
inline kernel::SnakeOrder tile_order(const Problem& problem, int rows, int cols, int workers,
                                     std::optional<std::int64_t> column_tiles = {}) {
  const auto [a, b] = problem.formats();
  const bool along_rows = problem.m() > problem.n();
  const double a_over_b = rows * a.bytes_per_element() / (cols * b.bytes_per_element());
  const double band = std::sqrt(along_rows ? workers / a_over_b : workers * a_over_b);
  return {static_cast<int>(ceil_div(problem.m(), rows)),
          static_cast<int>(column_tiles.value_or(ceil_div(problem.n(), cols))), along_rows,
          std::max(1, static_cast<int>(std::lround(band)))};
}

}  // namespace halftile::gpu
