#include "gpu/cuda/partition.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "gpu/cuda/context.hpp"
#include "gpu/runtime/relaxed_capture.hpp"

namespace halftile::gpu::inline cuda {
namespace {

constexpr const char* kAction = "querying a device";

// Only the Hopper kernels run in clusters.
#if defined(HALFTILE_WITH_HOPPER)
constexpr bool kUsesClusters = true;
#else
constexpr bool kUsesClusters = false;
#endif

/// Stands in for the Hopper kernels in occupancy queries, as they take milliseconds to load.
__global__ void empty_kernel() {}

int attribute(cudaDeviceAttr which, int index) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, index), kAction);
  return value;
}

int count_active_clusters(int blocks, int shared_bytes, int processors, bool is_whole_device) {
  if (blocks > processors) return 0;
  cudaLaunchAttribute cluster{.id = cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {static_cast<unsigned>(blocks), 1, 1};
  const cudaLaunchConfig_t config{dim3(blocks), dim3(32), static_cast<std::size_t>(shared_bytes), nullptr, &cluster, 1};
  int count = 0;
  int largest = blocks;
  cudaError_t status = cudaOccupancyMaxActiveClusters(&count, empty_kernel, &config);
  // The SMs of a green context may lie in different GPCs, and this is the query that is documented to know.
  if (status == cudaSuccess && !is_whole_device) {
    status = cudaOccupancyMaxPotentialClusterSize(&largest, empty_kernel, &config);
  }
  // A small part of a GPU refuses a size that it cannot run. Kernels then do without such clusters.
  if (status == cudaErrorInvalidClusterSize || (status != cudaSuccess && !is_whole_device)) {
    cudaGetLastError();
    return 0;
  }
  check(status, kAction);
  return blocks <= largest ? std::min(count, processors / blocks) : 0;
}

detail::Partition query_partition(int index) {
  const RelaxedCapture relaxed;  // A context's first call may come during a capture.
  const int all = attribute(cudaDevAttrMultiProcessorCount, index);
  const int own = context_processors();
  const int processors = own > 0 ? std::min(own, all) : all;
  if (!kUsesClusters || attribute(cudaDevAttrComputeCapabilityMajor, index) != 9) return {processors};

  // With all of its shared memory, a block has an SM to itself.
  const int bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, index);
  check(cudaFuncSetAttribute(empty_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes), kAction);
  const auto count = [&](int blocks) { return count_active_clusters(blocks, bytes, processors, processors == all); };
  return {processors, {processors, count(2), count(4), count(8)}};
}

}  // namespace

detail::Partition current_partition(int index) {
  thread_local ContextId last_context;
  thread_local detail::Partition last;
  const ContextId context = ContextId::current();
  if (context == last_context) return last;

  // Never destroyed, as a call may come while the process ends.
  static auto& mutex = *new std::mutex;
  static auto& known = *new std::map<ContextId, detail::Partition>;
  const std::scoped_lock lock(mutex);
  if (!known.contains(context)) known.emplace(context, query_partition(index));
  last_context = context;
  last = known.at(context);
  return last;
}

}  // namespace halftile::gpu::inline cuda
