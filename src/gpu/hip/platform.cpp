// Finds the AMD devices, and puts a back end together for each.
#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "core/fail.hpp"
#include "gpu/hip/module.hpp"
#include "gpu/runtime/device_runtime.hpp"

namespace halftile::detail {
namespace {

/// "gfx942", from a name such as "gfx942:sramecc+:xnack-".
std::string architecture(const hipDeviceProp_t& device) {
  const std::string name = device.gcnArchName;
  return name.substr(0, name.find(':'));
}

bool is_built_for(const hipDeviceProp_t& device) {
  return std::string(" " HALFTILE_HIP_ARCHITECTURES " ").find(concat(' ', architecture(device), ' ')) !=
         std::string::npos;
}

std::string description(const hipDeviceProp_t& device) {
  return concat(device.name, " (", architecture(device), ", ", device.multiProcessorCount, " CUs, ",
                device.totalGlobalMem >> 30, " GiB)");
}

gpu::Chip describe_chip(const hipDeviceProp_t& device) {
  return {.processors = device.multiProcessorCount,
          .shared_bytes_per_processor = (architecture(device) == "gfx950" ? 160 : 64) * 1024,
          .memory_bytes_per_microsecond = std::max(1e6, 2e-3 * device.memoryClockRate * device.memoryBusWidth / 8),
          .cache_bytes = device.l2CacheSize,
          .max_grid_threads = UINT32_MAX};
}

/// The runtime is asked, as it need not be the one that this was built with.
bool is_before_rocm_6() {
  int version = 0;
  return hipRuntimeGetVersion(&version) != hipSuccess || version < 60'000'000;
}

Platform::Slot open_device(const std::vector<hipDeviceProp_t>& devices, int index) {
  const hipDeviceProp_t& device = devices[index];
  if (!is_built_for(device)) {
    return {{},
            description(device) +
                " is not supported: this build has kernels for the CDNA chips " HALFTILE_HIP_ARCHITECTURES};
  }
  const auto other = std::find_if_not(devices.begin(), devices.end(), is_built_for);
  if (other != devices.end() && is_before_rocm_6()) {
    return {{},
            "this HIP runtime cannot load kernels while it also sees " + description(*other) +
                ": hide that with HIP_VISIBLE_DEVICES"};
  }
  Platform::Slot slot;
  if (void* make = gpu::find_in_module("libhalftile_hip_kernels.so", "halftile_make_hip_backend", slot.refusal)) {
    slot.backend.runtime = std::make_unique<gpu::DeviceRuntime>(index, description(device));
    reinterpret_cast<decltype(&halftile_make_hip_backend)>(make)(slot.backend, describe_chip(device));
  }
  return slot;
}

}  // namespace
}  // namespace halftile::detail

void halftile_open_hip(halftile::detail::Platform& platform) {
  int count = 0;
  const hipError_t status = hipGetDeviceCount(&count);
  if (status != hipSuccess || count == 0) {
    platform.why_empty = halftile::detail::concat("no AMD GPU was found (", hipGetErrorString(status), ")");
    return;
  }
  std::vector<hipDeviceProp_t> devices(count);
  for (int index = 0; index < count; ++index) {
    halftile::gpu::check(hipGetDeviceProperties(&devices[index], index), "querying a device");
  }
  for (int index = 0; index < count; ++index) platform.slots.push_back(halftile::detail::open_device(devices, index));
}
