// The microseconds that a configuration of a Hopper kernel is predicted to take.
#pragma once

#include "gpu/hopper/chip.hpp"

namespace halftile::gpu::hopper {

/// `aligned` is whether there is an `aligned_result`.
double tiled_time(const Chip& chip, const Problem& problem, const Config& config, bool aligned);

/// With room for `resident` blocks on an SM.
double streaming_time(const Chip& chip, const Problem& problem, const Config& config, int resident, bool aligned);

}  // namespace halftile::gpu::hopper
