#pragma once

#include <string>

#include "workload.hpp"

namespace halftile::bench {

/// Checks and briefly times each configuration of a kernel whose name holds a match of `pattern`, and prints them, the
/// fastest first. An empty kernel name is the default. Returns what is wrong with the first that fails, if any does.
std::string sweep(const Workload& workload, const std::string& kernel, const std::string& pattern);

}  // namespace halftile::bench
