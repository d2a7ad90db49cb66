#include "tuning/shortlist.hpp"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "tuning/shuffle.hpp"

namespace halftile::tuning {
namespace {

auto tile_of(const Candidate& candidate) {
  return std::tuple(candidate.kernel->row.name, candidate.transposed, candidate.config.rows, candidate.config.cols);
}

auto cluster_of(const Candidate& candidate) {
  const gpu::Config& config = candidate.config;
  return std::tuple(candidate.kernel->row.name, candidate.transposed, config.rows, config.splits, config.multicast.down,
                    config.multicast.across, config.blocks_per_processor);
}

auto identity_of(const Candidate& candidate) { return std::tuple(tile_of(candidate), cluster_of(candidate)); }

/// Until `kept` has `count`, appends each candidate whose `key` none of them has.
template <class Key>
void add_distinct(std::vector<Candidate>& kept, std::span<const Candidate> candidates, std::size_t count, Key key) {
  for (const Candidate& candidate : candidates) {
    if (kept.size() >= count) return;
    if (std::ranges::find(kept, key(candidate), key) == kept.end()) kept.push_back(candidate);
  }
}

}  // namespace

std::vector<Candidate> shortlist(std::span<const Candidate> candidates, std::size_t count) {
  const auto within = [&](double ratio) {
    const double limit = ratio * candidates.front().microseconds;
    return std::vector(candidates.begin(), std::ranges::upper_bound(candidates, limit, {}, &Candidate::microseconds));
  };
  std::vector<Candidate> kept{candidates.front()};
  add_distinct(kept, within(1.5), count * 40 / 100, identity_of);
  add_distinct(kept, within(1.5), count * 65 / 100, cluster_of);
  add_distinct(kept, within(1.5), count * 85 / 100, tile_of);
  std::vector<Candidate> others = within(2);
  shuffle(others, candidates.size());
  add_distinct(kept, others, count, identity_of);
  return kept;
}

bool is_limited_by_power(const Comparison& burst) {
  const double teraflops = 1e-6 * burst.product.flops() / burst.timings.front().microseconds;
  return teraflops > (burst.product.is_sparse() ? 450 : 300) * (burst.product.has_quantized_tokens() ? 2 : 1);
}

std::vector<Candidate> finalists(std::span<const Candidate> candidates, const Comparison& burst) {
  // The burst knows the speed at a given clock, and the model how far the power limit lowers it.
  std::vector<std::size_t> places(candidates.size());
  std::iota(places.begin(), places.end(), 0);
  std::ranges::stable_sort(places, {},
                           [&](std::size_t i) { return candidates[i].microseconds * burst.timings[i].microseconds; });
  std::vector<Candidate> promising(places.size());
  std::ranges::transform(places, promising.begin(), [&](std::size_t i) { return candidates[i]; });
  const auto fastest = std::ranges::min_element(burst.timings, {}, &Timing::microseconds) - burst.timings.begin();

  std::vector<Candidate> kept{candidates.front()};
  add_distinct(kept, candidates.subspan(fastest, 1), 2, identity_of);
  add_distinct(kept, promising, 3, identity_of);
  add_distinct(kept, promising, 4, tile_of);
  return kept;
}

}  // namespace halftile::tuning
