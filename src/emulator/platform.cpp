// The emulated devices.
#include <memory>

#include "gpu/config.hpp"
#include "host_runtime.hpp"

namespace halftile::gpu {

// Each build of gpu/target.hpp.
inline namespace emulated_sm80 {
detail::Backend make_backend(std::unique_ptr<detail::Runtime> runtime, const Chip& chip, Families preferred);
}

}  // namespace halftile::gpu

namespace halftile::detail {

Platform open_emulator() {
  // With few processors, small products already reach every tile and a split K.
  const auto chip = [](int shared_kibibytes) { return gpu::Chip{4, shared_kibibytes * 1024, 1e5, 1 << 20}; };
  const auto runtime = [](const std::string& gpu) {
    return std::make_unique<HostRuntime>(gpu + " emulated on the CPU (its times say nothing of a GPU's)");
  };
  Platform platform;
  platform.slots.push_back({{}, "not built"});
  platform.slots.push_back({gpu::emulated_sm80::make_backend(runtime("NVIDIA sm_80"), chip(164), {}), {}});
  return platform;
}

}  // namespace halftile::detail
