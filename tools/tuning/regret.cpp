#include "tuning/regret.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

namespace halftile::tuning {
namespace {

/// Of a sustained timing against the estimate from the candidate's burst. It is direct, but a single noisy round.
constexpr double kSustainedWeight = 0.6;
constexpr double kLeastUntimedRegret = 0.05;

/// Empty for a candidate without a burst.
std::vector<std::optional<double>> log_times(const Sample& sample, const Coefficients& coefficients) {
  std::vector<std::optional<double>> times;
  std::vector<std::pair<std::size_t, double>> errors;
  double error_sum = 0;
  for (const Observation& one : sample.candidates) {
    if (!one.burst) {
      times.emplace_back();
      continue;
    }
    const double estimate = std::log(gpu::hopper::throttled(coefficients, one.work, *one.burst));
    if (one.sustained) error_sum += errors.emplace_back(times.size(), std::log(*one.sustained) - estimate).second;
    times.emplace_back(estimate);
  }
  // An error that all of a case's estimates share does not change their order.
  for (const auto& [i, error] : errors) {
    times[i] = times[i].value_or(0) + kSustainedWeight * (error - error_sum / static_cast<double>(errors.size()));
  }
  return times;
}

}  // namespace

std::vector<double> regrets(const Sample& sample, const Coefficients& coefficients) {
  const std::vector<std::optional<double>> times = log_times(sample, coefficients);
  std::vector<double> sorted;
  for (const std::optional<double>& time : times) {
    if (time) sorted.push_back(*time);
  }
  std::ranges::sort(sorted);
  const double untimed = std::max(sorted[sorted.size() / 2], sorted.front() + kLeastUntimedRegret);
  std::vector<double> result(times.size());
  std::ranges::transform(times, result.begin(), [&](auto time) { return time.value_or(untimed) - sorted.front(); });
  return result;
}

std::size_t choice(const Sample& sample, const Coefficients& coefficients) {
  const auto cost = [&](const Observation& one) { return gpu::hopper::cost(coefficients, one.work); };
  return std::ranges::min_element(sample.candidates, {}, cost) - sample.candidates.begin();
}

}  // namespace halftile::tuning
