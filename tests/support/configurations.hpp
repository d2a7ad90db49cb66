// Forces the configurations of a GPU kernel on a product, one after another.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "support/trial.hpp"

namespace halftile::test {

/// Tries `count` configurations, or HALFTILE_TEST_CONFIGURATIONS: first those whose name holds a match of `preferred`.
/// Says what is wrong with the first that fails, and which others do; empty if none does.
std::string faulty_configurations(Trial& trial, std::size_t count, const std::string& preferred = "");

/// Whether its name, such as "hopper", only stands for other names.
bool is_group_of_kernels(const Target& target);

/// Without such groups.
std::vector<Target> gpu_kernels();

}  // namespace halftile::test
