// Finds the CUDA devices, and puts a back end together for each.
#include <memory>
#include <utility>

#include "core/fail.hpp"
#include "gpu/backend/make_backend.hpp"
#include "gpu/cuda/architectures.hpp"
#include "gpu/hopper/batched/variants.hpp"
#include "gpu/hopper/cluster_teams.hpp"
#include "gpu/hopper/gate.hpp"
#include "gpu/runtime/device_runtime.hpp"

namespace halftile::detail {
namespace {

gpu::Chip describe_chip(int index, const cudaDeviceProp& properties) {
  int memory_kilohertz = 0;
  gpu::check(cudaDeviceGetAttribute(&memory_kilohertz, cudaDevAttrMemoryClockRate, index), "querying a device");
  return {.processors = properties.multiProcessorCount,
          .shared_bytes_per_processor = static_cast<int>(properties.sharedMemPerMultiprocessor),
          .memory_bytes_per_microsecond = 2e-3 * memory_kilohertz * properties.memoryBusWidth / 8,
          .cache_bytes = properties.l2CacheSize};
}

Platform::Slot open_device(int index) {
  cudaDeviceProp properties{};
  gpu::check(cudaGetDeviceProperties(&properties, index), "querying a device");
  const std::string description =
      concat(properties.name, " (sm_", properties.major, properties.minor, ", ", properties.multiProcessorCount,
             " SMs, ", properties.totalGlobalMem >> 30, " GiB)");
  if (properties.major < 8) return {{}, description + " has no sparse tensor cores, which came with sm_80"};
  const int architecture = 10 * properties.major + properties.minor;
  if (!gpu::has_code_for(architecture, HALFTILE_CUDA_ARCHITECTURES)) {
    return {{},
            concat(description, " cannot run this build, which has code for " HALFTILE_CUDA_ARCHITECTURES,
                   ": build again with ", architecture, " in CMAKE_CUDA_ARCHITECTURES")};
  }

  const gpu::Chip chip = describe_chip(index, properties);
  auto runtime = std::make_unique<gpu::DeviceRuntime>(index, description);
  gpu::KernelTable kernels;
  gpu::LaunchTokens tokens_in_clusters = nullptr;
#if defined(HALFTILE_WITH_HOPPER)
  if (architecture == 90) {
    using namespace gpu::hopper;
    gpu::for_each_index<0, kTiledParts>([&]<int kPart>() { add_tiled_kernels<kPart>(kernels); });
    gpu::for_each_index<0, kStreamingParts>([&]<int kPart>() { add_streaming_kernels<kPart>(kernels); });
    gpu::for_each_index<0, kStreamingParts>([&]<int kPart>() { add_gate_kernels<kPart>(kernels); });
    gpu::for_each_index<0, kBatchedParts>([&]<int kPart>() { add_batched_kernels<kPart>(kernels); });
    tokens_in_clusters = launch_tokens_in_clusters;
  }
#endif
  return {gpu::make_backend<kernel::Target::cuda>(std::move(runtime), chip, std::move(kernels), tokens_in_clusters),
          {}};
}

}  // namespace

Platform open_cuda() {
  Platform platform;
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    platform.why_empty = concat("no usable NVIDIA GPU was found (", kernel::detail::explain_cuda_error(status), ")");
    return platform;
  }
  for (int index = 0; index < count; ++index) platform.slots.push_back(open_device(index));
  return platform;
}

}  // namespace halftile::detail
