#pragma once

#include <chrono>
#include <cstdint>
#include <iosfwd>

#include "tuning/timer.hpp"

namespace halftile::tuning {

using Clock = std::chrono::steady_clock;

/// Gathers timings for a fit: bursts of the benchmark's rows, models' layers and random cases, then sustained runs of
/// those that are limited by power. It writes them to `out`, and stops at the deadline.
void sweep(Timer& timer, Family family, std::uint64_t seed, Clock::time_point deadline, std::ostream& out);

}  // namespace halftile::tuning
