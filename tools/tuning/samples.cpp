#include "tuning/samples.hpp"

#include <algorithm>
#include <cmath>

#include "gpu/hopper/variants.hpp"
#include "measure/random.hpp"
#include "tuning/host_kernels.hpp"

namespace halftile::tuning {
namespace {

namespace hopper = gpu::hopper;

Sample untimed_sample(const gpu::Chip& chip, const Case& product) {
  Sample sample{chip, product, {}};
  const detail::Problem problem = unallocated_problem(product);
  for (const Candidate& candidate : hopper_candidates(chip, problem)) {
    const auto work = candidate.kernel->row.name == hopper::kTiledName ? hopper::tiled_work : hopper::streaming_work;
    sample.candidates.push_back({short_name(candidate), work(chip, candidate.orient(problem), candidate.config)});
  }
  return sample;
}

/// Another run or card is faster or slower throughout, so new timings are scaled to agree with those that are known.
void merge(const Comparison& comparison, Sample& sample) {
  const auto load = comparison.load == Load::burst ? &Observation::burst : &Observation::sustained;
  const bool is_first = std::ranges::none_of(sample.candidates, &Observation::is_baseline);
  std::vector<std::pair<std::optional<double>*, double>> timings;
  double log_ratios = 0;
  int in_common = 0;
  for (const Timing& timing : comparison.timings) {
    const auto found = std::ranges::find(sample.candidates, timing.candidate, &Observation::name);
    if (found == sample.candidates.end()) continue;
    found->is_baseline |= is_first && timings.empty();
    std::optional<double>& known = (*found).*load;
    timings.emplace_back(&known, timing.microseconds);
    if (!known) continue;
    log_ratios += std::log(*known / timing.microseconds);
    ++in_common;
  }
  const double scale = std::exp(log_ratios / std::max(in_common, 1));
  for (const auto& [known, microseconds] : timings) {
    *known = (known->value_or(scale * microseconds) + scale * microseconds) / 2;
  }
}

}  // namespace

bool Sample::is_held_out() const {
  const auto [m, n, k] = product.shape;
  return measure::random_word(measure::random_word(m, n), k) % 4 == 0 && !is_benchmark_case(product);
}

std::vector<Sample> make_samples(std::span<const Comparison> comparisons) {
  std::vector<Sample> samples;
  for (const Comparison& comparison : comparisons) {
    const auto found = std::ranges::find_if(samples, [&](const Sample& sample) {
      return sample.chip == comparison.chip && sample.product == comparison.product;
    });
    const bool is_new = found == samples.end();
    merge(comparison, is_new ? samples.emplace_back(untimed_sample(comparison.chip, comparison.product)) : *found);
  }
  std::erase_if(samples, [](const Sample& sample) {
    return std::ranges::count_if(sample.candidates, [](const Observation& one) { return one.burst.has_value(); }) < 2;
  });
  return samples;
}

}  // namespace halftile::tuning
