// Memory from `cudaMalloc` that lives as long as a graph does.
#pragma once

#include <cuda_runtime_api.h>

namespace halftile::gpu::inline cuda {

/// Makes the graph that a stream is capturing, with its clones and instances, the owner of the memory.
void give_to_graph(void* memory, cudaStream_t capturing) noexcept;

/// Frees what destroyed graphs had in the current context. They cannot, as their callbacks must not call CUDA.
void free_memory_of_destroyed_graphs();

}  // namespace halftile::gpu::inline cuda
