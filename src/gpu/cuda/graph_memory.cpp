#include "gpu/cuda/graph_memory.hpp"

#include <list>
#include <mutex>
#include <vector>

#include "gpu/cuda/context.hpp"

namespace halftile::gpu::inline cuda {
namespace {

struct Allocation {
  void* memory;
  /// Memory goes with its context, and another context may then get the same address.
  ContextId context;
  bool graph_is_destroyed = false;
};

struct Allocations {
  std::mutex mutex;
  std::list<Allocation> all;
};

// Never destroyed, as a graph may be while the process ends.
Allocations& allocations() {
  static auto& instance = *new Allocations;
  return instance;
}

void on_graph_destroyed(void* allocation) {
  const std::scoped_lock lock(allocations().mutex);
  static_cast<Allocation*>(allocation)->graph_is_destroyed = true;
}

Allocation* remember(void* memory) {
  const ContextId context = ContextId::current();
  const std::scoped_lock lock(allocations().mutex);
  return &allocations().all.emplace_back(Allocation{memory, context});
}

}  // namespace

void give_to_graph(void* memory, cudaStream_t capturing) noexcept {
  cudaStreamCaptureStatus status{};
  cudaGraph_t graph = nullptr;
  cudaUserObject_t owner = nullptr;
  // After a failure the memory stays allocated, which is safe for the graph.
  if (cudaStreamGetCaptureInfo(capturing, &status, nullptr, &graph) != cudaSuccess ||
      cudaUserObjectCreate(&owner, remember(memory), on_graph_destroyed, 1, cudaUserObjectNoDestructorSync) !=
          cudaSuccess ||
      cudaGraphRetainUserObject(graph, owner, 1, cudaGraphUserObjectMove) != cudaSuccess) {
    cudaGetLastError();
  }
}

void free_memory_of_destroyed_graphs() {
  const ContextId context = ContextId::current();
  std::vector<void*> unused;
  {
    // Not held while freeing, which waits for the device.
    const std::scoped_lock lock(allocations().mutex);
    allocations().all.remove_if([&](const Allocation& allocation) {
      const bool is_unused = allocation.graph_is_destroyed && allocation.context == context;
      if (is_unused) unused.push_back(allocation.memory);
      return is_unused;
    });
  }
  for (void* memory : unused) cudaFree(memory);
}

}  // namespace halftile::gpu::inline cuda
