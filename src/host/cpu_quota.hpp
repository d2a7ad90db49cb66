#pragma once

#include <filesystem>
#include <optional>

namespace halftile::detail {

/// The CPU time that this process's cgroups allow it, in processors and rounded up. Empty if they set no limit, or
/// cannot be read. `root` is where `proc` and the cgroups' mount points lie.
std::optional<int> cpu_quota(const std::filesystem::path& root = "/");

}  // namespace halftile::detail
