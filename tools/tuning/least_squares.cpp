#include "tuning/least_squares.hpp"

#include <algorithm>
#include <numeric>

namespace halftile::tuning {
namespace {

using Matrix = std::vector<Vector>;

double dot(const Vector& a, const Vector& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }

/// Solves (matrix + damping I) x = right. The sum is positive definite, so elimination needs no pivoting.
Vector solve(Matrix matrix, double damping, Vector right) {
  const std::size_t size = right.size();
  for (std::size_t i = 0; i < size; ++i) matrix[i][i] += damping;
  for (std::size_t pivot = 0; pivot < size; ++pivot) {
    for (std::size_t row = 0; row < size; ++row) {
      if (row == pivot) continue;
      const double factor = matrix[row][pivot] / matrix[pivot][pivot];
      for (std::size_t col = pivot; col < size; ++col) matrix[row][col] -= factor * matrix[pivot][col];
      right[row] -= factor * right[pivot];
    }
  }
  for (std::size_t i = 0; i < size; ++i) right[i] /= matrix[i][i];
  return right;
}

/// For each coordinate, the derivatives of all the residuals, which are `here` at `point`.
Matrix slopes_at(const std::function<Vector(const Vector&)>& residuals, const Vector& point, const Vector& here) {
  constexpr double kNudge = 1e-4;
  Matrix slopes;
  for (std::size_t i = 0; i < point.size(); ++i) {
    Vector nudged = point;
    nudged[i] += kNudge;
    Vector& slope = slopes.emplace_back(residuals(nudged));
    std::ranges::transform(slope, here, slope.begin(), [](double to, double from) { return (to - from) / kNudge; });
  }
  return slopes;
}

}  // namespace

Vector minimise_squares(const std::function<Vector(const Vector&)>& residuals, Vector point, int steps) {
  constexpr double kLeastGain = 1e-4;
  constexpr double kMaxDamping = 1e4;
  const std::size_t size = point.size();
  Vector here = residuals(point);
  double damping = 1;  // Relative to the sum of squares, which keeps the first steps short.
  for (int step = 0; step < steps; ++step) {
    const Matrix slopes = slopes_at(residuals, point, here);
    Matrix curvature(size, Vector(size));
    Vector gradient(size);
    for (std::size_t i = 0; i < size; ++i) {
      gradient[i] = dot(slopes[i], here);
      for (std::size_t j = 0; j <= i; ++j) curvature[i][j] = curvature[j][i] = dot(slopes[i], slopes[j]);
    }
    const double before = dot(here, here);
    for (;; damping *= 4) {
      if (damping > kMaxDamping) return point;
      Vector trial = solve(curvature, damping * before, gradient);
      std::ranges::transform(point, trial, trial.begin(), std::minus{});
      Vector there = residuals(trial);
      if (!(dot(there, there) < before)) continue;  // Also if it is NaN.
      point = std::move(trial);
      here = std::move(there);
      break;
    }
    if (damping < 1 && dot(here, here) > (1 - kLeastGain) * before) break;
    damping /= 4;
  }
  return point;
}

}  // namespace halftile::tuning
