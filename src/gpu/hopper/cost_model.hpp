// The microseconds that a configuration of a Hopper kernel is predicted to take.
#pragma once

#include <initializer_list>

#include "gpu/select/kernel_table.hpp"

namespace halftile::gpu::hopper {

double tiled_cost(const Chip& chip, const Problem& problem, const Config& config);
double streaming_cost(const Chip& chip, const Problem& problem, const Config& config);

/// What one SM takes for one block along K of a tile, if its operands are in L2.
double step_cost(bool is_tiled, const Chip& chip, const Problem& problem, const Config& config);

/// A maximum with a rounded corner, as limits that are close to each other overlap imperfectly.
double slowest(std::initializer_list<double> times);

}  // namespace halftile::gpu::hopper
