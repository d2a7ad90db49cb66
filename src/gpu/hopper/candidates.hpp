// The configurations of a Hopper kernel that are worth costing for a problem.
#pragma once

#include "gpu/hopper/variants.hpp"

namespace halftile::gpu::hopper {

/// Tensor maps have 32-bit coordinates and 40-bit strides, and cannot be empty.
bool fits_tensor_maps(const Problem& problem);

/// Whether the variant, which has the problem's formats, is one for its scales, its result and its sums.
bool is_variant_for(const Problem& problem, const Variant& variant);

void tiled_candidates(const Chip& chip, const Problem& problem, const Variant& variant, const VisitConfig& visit);
void streaming_candidates(const Chip& chip, const Problem& problem, const Variant& variant, const VisitConfig& visit);

}  // namespace halftile::gpu::hopper
