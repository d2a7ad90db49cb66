// The configurations of the batched kernel that can run a problem.
#pragma once

#include "gpu/hopper/batched/variants.hpp"

namespace halftile::gpu::hopper::batched {

void candidates(const Chip& chip, const Problem& problem, const BatchedVariant& variant, const VisitConfig& visit);

}  // namespace halftile::gpu::hopper::batched
