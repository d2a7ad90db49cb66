#include "tuning/check.hpp"

#include <algorithm>
#include <iostream>

#include "tuning/report.hpp"
#include "tuning/shortlist.hpp"

namespace halftile::tuning {

void check(Timer& timer, Family family, std::uint64_t seed, Clock::time_point deadline, std::ostream& out) {
  Losses sparse;
  Losses dense;
  for (int index = 0; Clock::now() < deadline; ++index) {
    const Case product = random_case(family, seed, index);
    const std::vector<Candidate> candidates = shortlist(timer.candidates(product), kUsualShortlist);
    const Comparison burst = timer.compare(product, candidates, Load::burst);
    if (burst.timings.empty()) continue;
    // The least of many short timings is partly the luckiest, so the leaders are timed again.
    const Load load = is_limited_by_power(burst) ? Load::sustained : Load::burst;
    const Comparison again = timer.compare(product, finalists(candidates, burst), load);
    write_comparison(out, burst);
    write_comparison(out, again);
    if (again.timings.empty()) continue;
    const Timing best = std::ranges::min(again.timings, {}, &Timing::microseconds);
    (product.is_sparse() ? sparse : dense).add(product, again.timings.front().microseconds / best.microseconds - 1);
  }
  std::cout << "The choice against the best candidate\n  sparse: " << sparse.text() << "\n  dense: " << dense.text()
            << '\n';
}

}  // namespace halftile::tuning
