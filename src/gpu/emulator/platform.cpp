// The emulated devices.
#include <memory>

#include "gpu/backend/make_backend.hpp"
#include "host/runtime.hpp"

namespace halftile::detail {

Platform open_emulator() {
  // With few processors, small products already reach every tile and a split K.
  const auto chip = [](int shared_kibibytes) { return gpu::Chip{4, shared_kibibytes * 1024, 1e5, 1 << 20}; };
  const auto runtime = [](const std::string& gpu) {
    return std::make_unique<HostRuntime>(gpu + " emulated on the CPU (its times say nothing of a GPU's)");
  };
  // Likewise, small problems already outgrow a grid, as only huge ones do with HIP.
  gpu::Chip cdna3 = chip(64);
  cdna3.max_grid_threads = 2048;
  Platform platform;
  platform.slots.push_back({gpu::make_backend<kernel::Target::cdna3>(runtime("AMD CDNA3"), cdna3, {}), {}});
  platform.slots.push_back({gpu::make_backend<kernel::Target::sm80>(runtime("NVIDIA sm_80"), chip(164), {}), {}});
  return platform;
}

}  // namespace halftile::detail
