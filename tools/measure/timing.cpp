#include "measure/timing.hpp"

#include <algorithm>
#include <chrono>

#include <halftile/kernel/element.hpp>
#include <halftile/timing.hpp>

namespace halftile::measure {
namespace {

/// A graph's launch costs microseconds, so quick calls share one.
constexpr double kMinGraphSeconds = 1e-3;
constexpr double kMaxRepeats = 1e6;

/// How often something that takes `each` seconds fits in `total`; at least once.
int repeats_in(double total, double each) { return static_cast<int>(std::clamp(total / each, 1.0, kMaxRepeats)); }

/// A job that is recorded, warm, and sized to its share of a round.
class Runner {
 public:
  Runner(Device device, const Job& job, double round_seconds) {
    if (is_gpu(device)) {
      // A graph cannot load code or move on to other copies, so run first, and record whole rotations.
      time_eager(device, job, 1);
      const int quick_calls = repeats_in(kMinGraphSeconds, time_eager(device, job, 1));
      calls_ = kernel::round_up(quick_calls, job.copies);
    }
    replay_ = record_calls(device, [&job, calls = calls_, copy = 0](void* stream) mutable {
      for (int i = 0; i < calls; ++i) {
        job.call(copy, stream);
        copy = (copy + 1) % job.copies;
      }
    });
    const double cold_seconds = replay_(1);
    const int trials = repeats_in(round_seconds / 4, cold_seconds);
    if (cold_seconds < round_seconds) replays_ = repeats_in(round_seconds, replay_(trials) / trials);
  }

  void run_round() { rounds_.push_back(replay_(replays_) / replays_ / calls_); }

  Timing timing() {
    std::sort(rounds_.begin(), rounds_.end());
    const double median = (rounds_[(rounds_.size() - 1) / 2] + rounds_[rounds_.size() / 2]) / 2;
    return {median, (rounds_.back() - rounds_.front()) / median};
  }

 private:
  Replay replay_;
  int calls_ = 1;
  int replays_ = 1;
  std::vector<double> rounds_;
};

}  // namespace

Timing add_calls(Timing total, Timing call, std::size_t count) {
  const double added = static_cast<double>(count) * call.seconds;
  const double seconds = total.seconds + added;
  return {seconds, seconds == 0 ? 0 : (total.seconds * total.spread + added * call.spread) / seconds};
}

bool differ_clearly(Timing a, Timing b) {
  return std::max(a.seconds, b.seconds) > std::min(a.seconds, b.seconds) * (1 + std::max(a.spread, b.spread));
}

std::vector<Timing> time_interleaved(Device device, std::span<const Job> jobs, Effort effort) {
  const int rounds = std::max(effort.rounds, 1);
  std::vector<Runner> runners;
  for (const Job& job : jobs) runners.emplace_back(device, job, effort.seconds / rounds);
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t i = 0; i < runners.size(); ++i) runners[round % 2 == 0 ? i : runners.size() - 1 - i].run_round();
  }
  std::vector<Timing> timings(runners.size());
  std::transform(runners.begin(), runners.end(), timings.begin(), std::mem_fn(&Runner::timing));
  return timings;
}

double time_eager(Device device, const Job& job, int calls) {
  synchronize(device);
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < calls; ++i) job.call(i % job.copies, nullptr);
  synchronize(device);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;
}

}  // namespace halftile::measure
