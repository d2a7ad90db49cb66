#pragma once

#include <functional>
#include <vector>

namespace halftile::tuning {

using Vector = std::vector<double>;

/// Levenberg-Marquardt with forward differences: moves `point` downhill in the sum of the squares of its residuals, in
/// up to `steps` steps. The coordinates should have similar scales, and the number of residuals must not change.
Vector minimise_squares(const std::function<Vector(const Vector&)>& residuals, Vector point, int steps);

}  // namespace halftile::tuning
