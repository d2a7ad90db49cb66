#pragma once

#include <cstdint>
#include <iosfwd>

#include "tuning/sweep.hpp"

namespace halftile::tuning {

/// Prints how much longer the library's choice takes than the best candidate, on as many random cases as fit before
/// the deadline. The figures use no model. The timings go to `out`, as a sweep's do.
void check(Timer& timer, Family family, std::uint64_t seed, Clock::time_point deadline, std::ostream& out);

}  // namespace halftile::tuning
