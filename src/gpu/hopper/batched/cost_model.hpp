#pragma once

#include "gpu/hopper/batched/variants.hpp"

namespace halftile::gpu::hopper::batched {

/// The time of a candidate, in microseconds. The host does not know the groups, so it expects random ones.
double cost(const Chip& chip, const Problem& problem, const BatchedVariant& variant, const Config& config);

}  // namespace halftile::gpu::hopper::batched
