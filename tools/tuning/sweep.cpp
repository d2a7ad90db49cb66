#include "tuning/sweep.hpp"

#include <algorithm>
#include <deque>
#include <iostream>

#include "tuning/shortlist.hpp"
#include "tuning/shuffle.hpp"

namespace halftile::tuning {
namespace {

/// Of a sweep's time. The rest goes to sustained runs, of which quantised products need few: the 16-bit ones have set
/// all but one coefficient of the power limit.
double burst_share(Family family) { return family == Family::quantized ? 0.8 : 0.4; }

struct Final {
  Case product;
  std::vector<Candidate> candidates;

  [[nodiscard]] bool ends_by(Clock::time_point deadline) const {
    const std::chrono::duration<double> length(Timer::kSustainedSeconds * static_cast<double>(candidates.size()));
    return Clock::now() + length < deadline;
  }
};

std::vector<Candidate> candidates_to_time(Timer& timer, const Case& product) {
  const std::vector<Candidate> all = timer.candidates(product);
  const std::size_t count = is_benchmark_case(product) && !product.is_quantized() ? 52 : kUsualShortlist;
  return shortlist(all, all.front().microseconds > 300 ? count / 2 : count);
}

template <class Item>
Item take_first(std::deque<Item>& queue) {
  Item item = std::move(queue.front());
  queue.pop_front();
  return item;
}

}  // namespace

void sweep(Timer& timer, Family family, std::uint64_t seed, Clock::time_point deadline, std::ostream& out) {
  const Clock::time_point start = Clock::now();
  const auto bursts_end = start + burst_share(family) * (deadline - start);
  std::deque<Case> benchmark(benchmark_cases(family).begin(), benchmark_cases(family).end());
  std::vector<Case> models = model_cases(family);
  shuffle(models, seed);
  std::deque<Final> benchmark_finals;
  std::deque<Final> other_finals;

  // Two in three turns go to the benchmark's rows until they are done, so that a short sweep has some of each kind.
  int turn = 0;
  for (int others = 0; Clock::now() < bursts_end; ++turn) {
    const Case product = [&] {
      if (turn % 3 != 2 && !benchmark.empty()) return take_first(benchmark);
      const auto model = static_cast<std::size_t>(others / 4);
      return ++others % 4 == 0 && model < models.size() ? models[model] : random_case(family, seed, others);
    }();
    const std::vector<Candidate> candidates = candidates_to_time(timer, product);
    const Comparison burst = timer.compare(product, candidates, Load::burst);
    write_comparison(out, burst);
    if (burst.timings.empty() || !is_limited_by_power(burst)) continue;
    if (!is_benchmark_case(product)) {
      other_finals.push_back({product, finalists(candidates, burst)});
    } else if (product.epilogue != EpilogueKind::bias_gelu) {  // Those repeat the main loops of the plain rows.
      benchmark_finals.push_back({product, finalists(candidates, burst)});
    }
  }
  std::cout << "Timed " << turn << " cases in bursts\n" << std::flush;

  for (turn = 0; !benchmark_finals.empty() || !other_finals.empty(); ++turn) {
    const bool is_benchmarks_turn = other_finals.empty() || (turn % 3 != 2 && !benchmark_finals.empty());
    const Final next = take_first(is_benchmarks_turn ? benchmark_finals : other_finals);
    if (!next.ends_by(deadline)) break;
    write_comparison(out, timer.compare(next.product, next.candidates, Load::sustained));
  }
  std::cout << "Timed " << turn << " cases in sustained runs\n";
}

}  // namespace halftile::tuning
