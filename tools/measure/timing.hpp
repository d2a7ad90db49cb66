#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include <halftile/device.hpp>

namespace halftile::measure {

constexpr bool is_gpu(Device device) { return device.kind == Device::Kind::cuda || device.kind == Device::Kind::hip; }

/// One way to do a job.
struct Job {
  /// Queues the job once on the stream, with this copy of the weights (see `Rotation`).
  std::function<void(int copy, void* stream)> call;
  int copies = 1;
};

struct Effort {
  /// About how long each job runs, over all rounds.
  double seconds;
  int rounds = 6;
};

/// Long enough for a large product to meet a GPU's power limit.
inline constexpr Effort kSustained{0.5};

struct Timing {
  /// One call, in the median round.
  double seconds = 0;
  /// (slowest round - fastest round) / median
  double spread = 0;
};

/// The sum of `count` calls and the earlier `total`, whose spreads add up in seconds.
Timing add_calls(Timing total, Timing call, std::size_t count);

/// Whether the slower exceeds the faster by a larger share than either's spread, so that noise cannot explain it.
bool differ_clearly(Timing a, Timing b);

/// Warms the jobs up, then times them in turn, with the order reversed in every other round. On a GPU it times
/// replays of a graph, so the host's time to launch is left out.
std::vector<Timing> time_interleaved(Device device, std::span<const Job> jobs, Effort effort = kSustained);

/// The wall-clock seconds of one call in a run of them, launched without a graph.
double time_eager(Device device, const Job& job, int calls);

}  // namespace halftile::measure
