// How much slower a model's choice is than the best candidate.
#pragma once

#include <cstddef>
#include <vector>

#include "tuning/coefficients_file.hpp"
#include "tuning/samples.hpp"

namespace halftile::tuning {

/// For each candidate, the logarithm of its time in sustained use over the best one's.
///
/// Most have only a burst, to which the model's power limit is applied. One that was never timed is counted against
/// the model: it gets the median of the others, and at least 5%.
std::vector<double> regrets(const Sample& sample, const Coefficients& coefficients);

/// The index of the candidate that the library would choose with these coefficients.
std::size_t choice(const Sample& sample, const Coefficients& coefficients);

}  // namespace halftile::tuning
