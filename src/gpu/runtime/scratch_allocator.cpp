#include "gpu/runtime/scratch_allocator.hpp"

#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "gpu/runtime/relaxed_capture.hpp"

#if defined(__HIP_PLATFORM_AMD__)
#include "gpu/hip/context.hpp"
#else
#include "gpu/cuda/graph_memory.hpp"
#endif

namespace halftile::gpu::inline HALFTILE_VENDOR {
namespace {

bool may_use_pools(int index) {
  const char* setting = std::getenv("HALFTILE_MEMORY_POOLS");
  if (setting != nullptr && std::string_view(setting) == "0") return false;
  int supported = 0;
  if (cudaDeviceGetAttribute(&supported, cudaDevAttrMemoryPoolsSupported, index) != cudaSuccess) cudaGetLastError();
  return supported != 0;
}

bool is_capturing(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  if (cudaStreamIsCapturing(stream, &status) != cudaSuccess) cudaGetLastError();
  return status != cudaStreamCaptureStatusNone;
}

}  // namespace

// The default pool returns its memory at every synchronisation, and its settings are the application's.
void ScratchAllocator::create_pool() const {
  const RelaxedCapture relaxed;  // The first call may come during a capture.
  if (!may_use_pools(index_)) return;
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, index_};
  check(cudaMemPoolCreate(&pool_, &properties), "creating a memory pool");
  std::uint64_t retained_bytes = std::uint64_t{128} << 20;
  check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &retained_bytes), "creating a memory pool");
}

std::byte* ScratchAllocator::allocate(std::size_t bytes, cudaStream_t stream) const {
  std::call_once(pool_tried_, [this] { create_pool(); });
  void* memory = nullptr;
  if (pool_ != nullptr) {
    check_allocation(cudaMallocFromPoolAsync(&memory, bytes, pool_, stream), bytes, index_);
  } else {
    const RelaxedCapture relaxed;
    if (!is_capturing(stream)) free_memory_of_destroyed_graphs();
    check_allocation(cudaMalloc(&memory, bytes), bytes, index_);
  }
  return static_cast<std::byte*>(memory);
}

void ScratchAllocator::release(std::byte* memory, cudaStream_t stream) const noexcept {
  if (pool_ != nullptr) {
    cudaFreeAsync(memory, stream);
  } else if (is_capturing(stream)) {
    give_to_graph(memory, stream);
  } else {
    const RelaxedCapture relaxed;
    cudaStreamSynchronize(stream);  // A kernel that failed is reported by the next call, as it is with a pool.
    cudaFree(memory);
  }
}

}  // namespace halftile::gpu::inline HALFTILE_VENDOR
