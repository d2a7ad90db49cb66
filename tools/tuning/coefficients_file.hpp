// The coefficients as a list, and as the text of src/gpu/hopper/coefficients.hpp.
#pragma once

#include <string>
#include <vector>

#include "gpu/hopper/coefficients.hpp"

namespace halftile::tuning {

using gpu::hopper::Coefficients;

/// In the order of their declaration.
std::vector<double> values_of(const Coefficients& coefficients);
Coefficients coefficients_of(const std::vector<double>& values);

/// Replaces the value in each line "  double name = value;" to four digits, and keeps all else. Throws unless there is
/// one such line for each coefficient.
std::string with_values(const std::string& text, const Coefficients& coefficients);

}  // namespace halftile::tuning
