#pragma once

#include "gpu/quantize/token_plan.hpp"

namespace halftile::gpu::hopper {

/// For the plans with more than one block in a team.
void launch_tokens_in_clusters(const detail::QuantizeProblem& problem, const TokenPlan& plan, void* stream);

}  // namespace halftile::gpu::hopper
