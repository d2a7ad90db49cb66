#include "tuning/fit.hpp"

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "core/fail.hpp"
#include "tuning/least_squares.hpp"
#include "tuning/regret.hpp"

namespace halftile::tuning {
namespace {

namespace hopper = gpu::hopper;

/// Of the error that all of a case's predictions share, against the errors that change their order.
constexpr double kSharedErrorWeight = 0.3;
/// Of the errors of the times, against the regret.
constexpr double kTimeWeight = 0.6;
/// Of the benchmark's rows, which are the commonest layers, against a random case.
constexpr double kBenchmarkWeight = 1.5;
/// Keeps a coefficient that the timings say nothing about where it started.
constexpr double kPriorWeight = 0.01;

/// The coefficients that a family's fit moves. A point has their logarithms, so they stay positive and have one scale.
class FreeCoefficients {
 public:
  FreeCoefficients(const Coefficients& start, Family family) : values_(values_of(start)) {
    constexpr std::size_t kFirstQuantized = offsetof(Coefficients, expanded_mma) / sizeof(double);
    first_ = family == Family::quantized ? kFirstQuantized : 0;
    count_ = family == Family::quantized ? values_.size() - kFirstQuantized : kFirstQuantized;
  }

  [[nodiscard]] Vector origin() const {
    Vector point(count_);
    for (std::size_t i = 0; i < count_; ++i) point[i] = std::log(values_[first_ + i]);
    return point;
  }

  [[nodiscard]] Coefficients at(const Vector& point) const {
    Vector values = values_;
    for (std::size_t i = 0; i < count_; ++i) values[first_ + i] = std::exp(point[i]);
    return coefficients_of(values);
  }

 private:
  Vector values_;
  std::size_t first_;
  std::size_t count_;
};

/// The errors of a case's predicted times under one load.
class TimeErrors {
 public:
  TimeErrors(const Sample& sample, Load load) : load_(load) {
    double total = 0;
    for (const Observation& one : sample.candidates) {
      const std::optional<double> time = load == Load::burst ? one.burst : one.sustained;
      if (!time) continue;
      // Fast candidates matter most: one that is a fifth slower has half the weight.
      total += timed_.emplace_back(Timed{one.work, *time, std::pow(*time, -4)}).share;
    }
    for (Timed& one : timed_) one.share /= total;
  }

  void append(const Coefficients& coefficients, double weight, Vector& residuals) const {
    const std::size_t first = residuals.size();
    double shared = 0;
    for (const auto& [work, microseconds, share] : timed_) {
      const double predicted = (load_ == Load::burst ? hopper::unthrottled : hopper::cost)(coefficients, work);
      shared += share * residuals.emplace_back(std::log(predicted / microseconds));
    }
    for (std::size_t i = 0; i < timed_.size(); ++i) {
      residuals[first + i] = weight * std::sqrt(timed_[i].share) * (residuals[first + i] - shared);
    }
    residuals.push_back(weight * kSharedErrorWeight * shared);
  }

 private:
  struct Timed {
    hopper::Work work;
    double microseconds;
    double share;
  };

  Load load_;
  std::vector<Timed> timed_;
};

/// The regret of a choice has no slope. This is its mean if each candidate is chosen with a probability that falls by
/// a factor of e for each `blur` of its cost.
class BlurredRegret {
 public:
  BlurredRegret(const Sample& sample, const Coefficients& present, const Coefficients& power_model, double blur)
      : blur_(blur), weight_(is_benchmark_case(sample.product) ? kBenchmarkWeight : 1) {
    const std::vector<double> all = regrets(sample, power_model);
    const double least = hopper::cost(present, sample.candidates[choice(sample, present)].work);
    for (std::size_t i = 0; i < all.size(); ++i) {
      // The others are too dear to be chosen within one stage of the fit.
      const hopper::Work& work = sample.candidates[i].work;
      if (all[i] < 0.04 || hopper::cost(present, work) < 1.15 * least) choices_.push_back({work, all[i]});
    }
  }

  void append(const Coefficients& coefficients, Vector& residuals) const {
    Vector costs(choices_.size());
    std::ranges::transform(choices_, costs.begin(),
                           [&](const Choice& one) { return hopper::cost(coefficients, one.work); });
    const double least = std::ranges::min(costs);
    double total = 0;
    double regret = 0;
    for (std::size_t i = 0; i < costs.size(); ++i) {
      const double odds = std::exp((1 - costs[i] / least) / blur_);
      total += odds;
      regret += odds * choices_[i].regret;
    }
    // Once squared, the offset charges for small regrets too, and not just for the worst.
    constexpr double kOffset = 0.02;
    residuals.push_back(weight_ * (regret / total + kOffset));
  }

 private:
  struct Choice {
    hopper::Work work;
    double regret;
  };

  double blur_;
  double weight_;
  std::vector<Choice> choices_;
};

}  // namespace

Coefficients fit(std::span<const Sample> samples, const Coefficients& start) {
  std::vector<const Sample*> training;
  std::vector<TimeErrors> time_errors;
  for (const Sample& sample : samples) {
    if (sample.is_held_out()) continue;
    training.push_back(&sample);
    for (const Load load : {Load::burst, Load::sustained}) time_errors.emplace_back(sample, load);
  }
  if (training.empty()) detail::fail(Error::Kind::value, "there are no timings to fit");

  const auto is_quantized = [](const Sample* sample) { return sample->product.is_quantized(); };
  if (std::ranges::any_of(training, is_quantized) != std::ranges::all_of(training, is_quantized)) {
    detail::fail(Error::Kind::value, "quantised and 16-bit timings must be fitted apart");
  }

  const FreeCoefficients free(start, is_quantized(training.front()) ? Family::quantized : Family::floats);
  const Vector origin = free.origin();
  std::vector<BlurredRegret> choices;
  const auto residuals_at = [&](const Vector& point) {
    const Coefficients coefficients = free.at(point);
    Vector residuals;
    for (const TimeErrors& errors : time_errors) errors.append(coefficients, kTimeWeight, residuals);
    for (const BlurredRegret& regret : choices) regret.append(coefficients, residuals);
    for (std::size_t i = 0; i < point.size(); ++i) residuals.push_back(kPriorWeight * (point[i] - origin[i]));
    return residuals;
  };

  Vector point = minimise_squares(residuals_at, origin, 12);
  // The regrets must not depend on the coefficients that they judge, so they keep the power limit of this first fit.
  const Coefficients power_model = free.at(point);
  for (const double blur : {0.02, 0.01, 0.005}) {
    choices.clear();
    for (const Sample* sample : training) choices.emplace_back(*sample, free.at(point), power_model, blur);
    point = minimise_squares(residuals_at, point, 6);
  }
  return free.at(point);
}

}  // namespace halftile::tuning
