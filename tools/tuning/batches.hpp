#pragma once

#include <iosfwd>
#include <string>

#include <halftile/device.hpp>

namespace halftile::tuning {

/// Times the leading candidates of some batches, experts and gates, and prints each beside its prediction. It takes the
/// cases whose name holds a match of `pattern`, and runs each candidate for about `seconds`.
void time_batches(Device device, const std::string& pattern, int candidates, double seconds, std::ostream& out);

}  // namespace halftile::tuning
