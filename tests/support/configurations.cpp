#include "support/configurations.hpp"

#include <algorithm>
#include <random>
#include <regex>

#include "core/fail.hpp"
#include "core/join.hpp"
#include "support/fixture.hpp"

namespace halftile::test {

std::string faulty_configurations(Trial& trial, std::size_t count, const std::string& preferred) {
  constexpr std::size_t kMostNamed = 12;
  const std::string problem = " forced on " + trial.describe();
  std::vector<std::string> configurations = trial.configurations();
  std::shuffle(configurations.begin(), configurations.end(), std::mt19937(std::hash<std::string>{}(problem)));
  const std::regex pattern(preferred);
  std::ranges::partition(configurations, [&](const std::string& name) { return std::regex_search(name, pattern); });
  configurations.resize(std::min(configurations.size(), setting("HALFTILE_TEST_CONFIGURATIONS", count)));
  std::vector<std::uint8_t> verified;
  std::vector<std::string> passed;
  std::vector<std::string> failed;
  std::string first_faults;
  for (const std::string& configuration : configurations) {
    watch(configuration + problem);
    std::string faults;
    try {
      trial.reset_result();
      trial.call({.kernel = configuration});
      if (trial.result_bytes() != verified) faults = trial.faults();
      if (faults.empty()) verified = trial.result_bytes();
    } catch (const Error& error) {
      return detail::concat(first_faults, "Forced to ", configuration, ": ", error.what());  // The GPU may be lost.
    }
    if (!faults.empty() && failed.empty()) first_faults = detail::concat("Forced to ", configuration, ": ", faults);
    (faults.empty() ? passed : failed).push_back(configuration);
    if (failed.size() == kMostNamed) break;
  }
  if (failed.empty()) return "";
  const std::size_t passes = passed.size();
  passed.resize(std::min(passes, kMostNamed));
  return detail::concat(first_faults, "\n  Failed: ", detail::join(failed), "\n  Passed (", passes,
                        "): ", detail::join(passed));
}

bool is_group_of_kernels(const Target& target) {
  const auto is_member = [&](const std::string& kernel) { return kernel.starts_with(target.kernel + "-"); };
  return std::ranges::any_of(kernels(target.device), is_member);
}

std::vector<Target> gpu_kernels() {
  std::vector<Target> targets;
  for (const Target& target : every_kernel()) {
    if (target.device != Device{} && !is_group_of_kernels(target)) targets.push_back(target);
  }
  return targets;
}

}  // namespace halftile::test
