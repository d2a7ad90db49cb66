#include "tuning/report.hpp"

#include <algorithm>
#include <cmath>
#include <ostream>

#include "core/fail.hpp"
#include "measure/table.hpp"
#include "tuning/regret.hpp"

namespace halftile::tuning {
namespace {

/// About twice the noise of a timing.
constexpr double kNotableLoss = 0.02;

std::string percent(double share) { return measure::fixed(100 * share, 1) + "%"; }

}  // namespace

void Losses::add(const Case& product, double loss) {
  sum_ += loss;
  if (count_++ > 0 && loss <= worst_) return;
  worst_ = loss;
  worst_case_ = text_of(product);
}

std::string Losses::text() const {
  if (count_ == 0) return "no cases";
  return detail::concat(count_, " cases, mean ", percent(sum_ / count_), ", worst ", percent(worst_), " (", worst_case_,
                        ")");
}

void report(std::span<const Sample> samples, const Coefficients& coefficients, std::ostream& out) {
  Losses fitted;
  Losses held_out_sparse;
  Losses held_out_dense;
  Losses benchmark;
  int untimed = 0;
  std::string notable;
  for (const Sample& sample : samples) {
    const std::vector<double> all = regrets(sample, coefficients);
    const std::size_t index = choice(sample, coefficients);
    const Observation& chosen = sample.candidates[index];
    untimed += chosen.burst ? 0 : 1;
    Losses& held_out = sample.product.is_sparse() ? held_out_sparse : held_out_dense;
    (sample.is_held_out() ? held_out : fitted).add(sample.product, std::expm1(all[index]));

    if (!is_benchmark_case(sample.product)) continue;
    const auto baseline = std::ranges::find_if(sample.candidates, &Observation::is_baseline);
    const double loss = std::expm1(all[index] - all[baseline - sample.candidates.begin()]);
    benchmark.add(sample.product, loss);
    if (loss < kNotableLoss) continue;
    notable += detail::concat("    ", text_of(sample.product), ": ", chosen.name, chosen.burst ? "" : " (never timed)",
                              " loses ", percent(loss), " to ", baseline->name, "\n");
  }
  out << "The choice against the best candidate\n"
      << "  held out, sparse: " << held_out_sparse.text() << "\n  held out, dense: " << held_out_dense.text()
      << "\n  fitted: " << fitted.text() << "\n  " << untimed << " choices were never timed\n"
      << "The choice against the one at the time of the sweep\n  benchmark's rows: " << benchmark.text() << '\n'
      << notable;
}

}  // namespace halftile::tuning
