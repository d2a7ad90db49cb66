// The CSV file that a sweep writes and a fit reads. docs/dev/tuning.md describes its lines.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>
#include <vector>

#include "gpu/select/multiplier.hpp"
#include "tuning/cases.hpp"

namespace halftile::tuning {

using Candidate = gpu::Multiplier::Candidate;

/// Bursts take turns too quickly for the clock to follow. A sustained run lasts until it has met the power limit.
enum class Load : std::uint8_t { burst, sustained };

struct Timing {
  std::string candidate;  ///< Its `short_name`.
  double microseconds;
};

/// Candidates that were timed together, and so can be compared. The first was the library's choice at the time.
struct Comparison {
  gpu::Chip chip;
  Case product;
  Load load;
  std::vector<Timing> timings;
};

/// "t128x256s4d2" for "hopper-tiled:128x256/stages4/down2".
std::string short_name(const Candidate& candidate);

/// Such as "sparse,linear,plain,4096,16,4096".
std::string text_of(const Case& product);

/// The comparisons that follow were made on this chip.
void write_chip(std::ostream& out, const gpu::Chip& chip, const std::string& description);

/// Flushes, so that a sweep that is cut short loses nothing.
void write_comparison(std::ostream& out, const Comparison& comparison);

/// Throws if a line is malformed, with `source` and the line's number in the message.
std::vector<Comparison> read_comparisons(std::istream& in, const std::string& source);

}  // namespace halftile::tuning
