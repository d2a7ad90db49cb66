// The microseconds that a configuration of a Hopper kernel is predicted to take.
#pragma once

#include "gpu/select/kernel_table.hpp"

namespace halftile::gpu::hopper {

double tiled_cost(const Chip& chip, const Problem& problem, const Config& config);
double streaming_cost(const Chip& chip, const Problem& problem, const Config& config);

}  // namespace halftile::gpu::hopper
