#pragma once

#include <vector>

#include "tuning/timings.hpp"

namespace halftile::tuning {

/// The case's problem, with addresses that are aligned but hold nothing.
detail::Problem unallocated_problem(const Case& product);

/// The candidates that the library has on a Hopper chip, in its order, found without a GPU. They cannot be launched.
std::vector<Candidate> hopper_candidates(const gpu::Chip& chip, const detail::Problem& problem);

}  // namespace halftile::tuning
