// The configurations of a Hopper kernel that are worth costing for a problem.
#pragma once

#include "gpu/hopper/variants.hpp"

namespace halftile::gpu::hopper {

void tiled_candidates(const Chip& chip, const Problem& problem, const Variant& variant, const VisitConfig& visit);
void streaming_candidates(const Chip& chip, const Problem& problem, const Variant& variant, const VisitConfig& visit);

}  // namespace halftile::gpu::hopper
