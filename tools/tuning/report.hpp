#pragma once

#include <iosfwd>
#include <span>
#include <string>

#include "tuning/coefficients_file.hpp"
#include "tuning/samples.hpp"

namespace halftile::tuning {

/// By what share one candidate takes longer than another, over some cases.
class Losses {
 public:
  void add(const Case& product, double loss);
  /// The number of cases, the mean, and the worst with its case.
  [[nodiscard]] std::string text() const;

 private:
  int count_ = 0;
  double sum_ = 0;
  double worst_ = 0;
  std::string worst_case_;
};

/// Prints the regret of the coefficients' choices, and the benchmark's rows that lose most against the baseline.
void report(std::span<const Sample> samples, const Coefficients& coefficients, std::ostream& out);

}  // namespace halftile::tuning
