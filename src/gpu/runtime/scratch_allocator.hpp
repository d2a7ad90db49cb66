#pragma once

#include <cstddef>
#include <mutex>

#include "gpu/runtime/check.hpp"

namespace halftile::gpu::inline HALFTILE_VENDOR {

/// Scratch memory for the calls that have no workspace. Its device must be current.
///
/// It comes from a memory pool, in the stream's order. Where there are no pools, as on virtual GPUs, it is plain device
/// memory: releasing it waits for the stream or, during a capture, leaves it to the graph.
class ScratchAllocator {
 public:
  explicit ScratchAllocator(int index) : index_(index) {}

  [[nodiscard]] std::byte* allocate(std::size_t bytes, cudaStream_t stream) const;
  void release(std::byte* memory, cudaStream_t stream) const noexcept;

 private:
  void create_pool() const;

  int index_;
  mutable std::once_flag pool_tried_;
  mutable cudaMemPool_t pool_ = nullptr;  ///< It belongs to the device, so it serves every context.
};

}  // namespace halftile::gpu::inline HALFTILE_VENDOR
