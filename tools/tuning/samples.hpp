// Timings, joined to the library's candidates.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "gpu/hopper/cost_terms.hpp"
#include "tuning/timings.hpp"

namespace halftile::tuning {

/// A candidate, with its microseconds where it was timed.
struct Observation {
  std::string name;
  gpu::hopper::Work work;
  std::optional<double> burst{};
  std::optional<double> sustained{};
  /// Whether it was the library's choice when the case was first swept.
  bool is_baseline = false;
};

/// One case on one chip, with all the candidates that the library has for it.
struct Sample {
  gpu::Chip chip;
  Case product;
  std::vector<Observation> candidates;

  /// A quarter of the shapes, but none of the benchmark's. No fit sees them, so they can judge it.
  [[nodiscard]] bool is_held_out() const;
};

/// Merges the comparisons of each case and chip. Timings of candidates that no longer exist are dropped, and so are
/// cases with fewer than two bursts left.
std::vector<Sample> make_samples(std::span<const Comparison> comparisons);

}  // namespace halftile::tuning
