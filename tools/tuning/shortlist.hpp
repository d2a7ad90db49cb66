// Which of a case's hundreds of candidates are worth timing.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "tuning/timings.hpp"

namespace halftile::tuning {

inline constexpr std::size_t kUsualShortlist = 32;

/// Up to `count` of the candidates, which come cheapest first: the cheapest ones, and others that differ from those, so
/// that a fit also learns what is slow and finds what the model overprices. The first stays first.
std::vector<Candidate> shortlist(std::span<const Candidate> candidates, std::size_t count);

/// Whether a sustained run would be slower than this burst, as judged by its rate of multiplication.
bool is_limited_by_power(const Comparison& burst);

/// Up to four candidates to time again: the first, the fastest in `burst`, and two more that are fast there and cheap.
std::vector<Candidate> finalists(std::span<const Candidate> candidates, const Comparison& burst);

}  // namespace halftile::tuning
