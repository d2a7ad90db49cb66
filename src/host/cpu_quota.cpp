// The files are described in the Linux manual, under cgroups(7) and proc_pid_mountinfo(5).
#include "host/cpu_quota.hpp"

#include <algorithm>
#include <climits>
#include <cmath>
#include <cstdint>
#include <fstream>
#include <sstream>
#include <string>

namespace halftile::detail {
namespace {

namespace fs = std::filesystem;

enum class Version : std::uint8_t { v1, v2 };

bool lists_cpu(const std::string& controllers) { return ("," + controllers + ",").find(",cpu,") != std::string::npos; }

/// The process's cgroup, from lines such as "3:cpu,cpuacct:/docker/1f" or, in v2, "0::/user.slice".
std::optional<fs::path> own_cgroup(const fs::path& root, Version version) {
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string id, controllers, path;
       std::getline(file, id, ':') && std::getline(file, controllers, ':') && std::getline(file, path);) {
    if (version == Version::v2 ? controllers.empty() : lists_cpu(controllers)) return path;
  }
  return std::nullopt;
}

/// A path in mountinfo has spaces and backslashes as a backslash and three octal digits.
std::string unescaped(std::string path) {
  for (auto at = path.find('\\'); at != std::string::npos && at + 3 < path.size(); at = path.find('\\', at + 1)) {
    const int code = (path[at + 1] - '0') * 64 + (path[at + 2] - '0') * 8 + (path[at + 3] - '0');
    path.replace(at, 4, 1, static_cast<char>(code));
  }
  return path;
}

/// The limit of one cgroup. Without one, v2 says "max", which reads as 0, and v1 says -1.
double processors_of(const fs::path& cgroup, Version version) {
  double quota = 0;
  double period = 0;
  if (version == Version::v2) {
    std::ifstream(cgroup / "cpu.max") >> quota >> period;
  } else {
    std::ifstream(cgroup / "cpu.cfs_quota_us") >> quota;
    std::ifstream(cgroup / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : HUGE_VAL;
}

/// The least limit of the process's cgroup and its ancestors, as far as a mount of the cgroup `top` shows them.
double processors_below(fs::path folder, const fs::path& top, const fs::path& own, Version version) {
  const fs::path steps = own.lexically_relative(top);
  if (steps.empty() || *steps.begin() == "..") return HUGE_VAL;  // This mount shows other cgroups.
  double least = processors_of(folder, version);
  for (const fs::path& step : steps) least = std::min(least, processors_of(folder /= step, version));
  return least;
}

}  // namespace

std::optional<int> cpu_quota(const fs::path& root) {
  double least = HUGE_VAL;
  std::ifstream mounts(root / "proc/self/mountinfo");
  // ID, parent, device, top, mount point, further fields, "-", type, source, options
  for (std::string line; std::getline(mounts, line);) {
    const std::size_t dash = line.find(" - ");
    if (dash == std::string::npos) continue;
    std::string ignored;
    std::string top;
    std::string mount_point;
    std::string type;
    std::string options;
    std::istringstream(line) >> ignored >> ignored >> ignored >> top >> mount_point;
    std::istringstream(line.substr(dash + 3)) >> type >> ignored >> options;
    if (type != "cgroup2" && (type != "cgroup" || !lists_cpu(options))) continue;
    const Version version = type == "cgroup2" ? Version::v2 : Version::v1;
    if (const auto own = own_cgroup(root, version)) {
      const fs::path folder = root / fs::path(unescaped(mount_point)).relative_path();
      least = std::min(least, processors_below(folder, unescaped(top), *own, version));
    }
  }
  if (least >= INT_MAX) return std::nullopt;
  return static_cast<int>(std::ceil(least));
}

}  // namespace halftile::detail
