#include <halftile/kernel/arch/sm90.hpp>

#include "gpu/device_runtime.hpp"
#include "gpu/hopper/families.hpp"

namespace halftile::gpu::hopper {
namespace {

/// Stands in for the kernels, which take milliseconds to load.
__global__ void occupant() {}

int count_seats(unsigned blocks) {
  constexpr int kBytes = kernel::detail::sm90::kMaxSharedBytes;
  cudaLaunchAttribute cluster{.id = cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {blocks, 1, 1};
  const cudaLaunchConfig_t config{dim3(blocks), dim3(32), kBytes, nullptr, &cluster, 1};
  int seats = 0;
  check(cudaFuncSetAttribute(occupant, cudaFuncAttributeMaxDynamicSharedMemorySize, kBytes), "querying a device");
  const cudaError_t status = cudaOccupancyMaxActiveClusters(&seats, occupant, &config);
  if (status == cudaErrorInvalidClusterSize) {  // A small partition of a GPU.
    cudaGetLastError();
    return 0;
  }
  check(status, "querying a device");
  return seats;
}

}  // namespace

const Chip& HopperFamily::chip() const {
  std::call_once(seats_known_, [&] {
    runtime_.as_current([&] { chip_.clusters = {chip_.processors, count_seats(2), count_seats(4), count_seats(8)}; });
  });
  return chip_;
}

}  // namespace halftile::gpu::hopper
