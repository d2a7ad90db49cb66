#pragma once

#include <span>

#include "tuning/coefficients_file.hpp"
#include "tuning/samples.hpp"

namespace halftile::tuning {

/// Fits the predicted times to the samples that are not held out, and then trades some of that accuracy for better
/// choices. The same arguments give the same result. Throws if there is nothing to fit.
Coefficients fit(std::span<const Sample> samples, const Coefficients& start);

}  // namespace halftile::tuning
