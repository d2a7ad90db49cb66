#include "backend.hpp"
#include "host_runtime.hpp"

namespace halftile::detail {

Platform open_cpu() {
  Platform platform;
  platform.slots.emplace_back().backend.runtime = std::make_unique<HostRuntime>("CPU");
  return platform;
}

}  // namespace halftile::detail
