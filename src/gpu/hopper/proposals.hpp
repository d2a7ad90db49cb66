// The configurations of the Hopper kernels that suit a problem, each with its predicted time.
#pragma once

#include "gpu/hopper/chip.hpp"

namespace halftile::gpu::hopper {

void propose_tiled(const Chip& chip, const Problem& problem, const Family::Offer& offer);
void propose_streaming(const Chip& chip, const Problem& problem, const Family::Offer& offer);

}  // namespace halftile::gpu::hopper
