// Memory, streams and graphs on a CUDA device and, built again with HIP's names, on an AMD one.
#pragma once

#include <string>

#include "core/backend.hpp"
#include "gpu/runtime/check.hpp"
#include "gpu/runtime/scratch_allocator.hpp"

namespace halftile::gpu::inline HALFTILE_VENDOR {

/// Touches its device only when first used, so that listing devices creates no context.
class DeviceRuntime final : public detail::Runtime {
 public:
  DeviceRuntime(int index, std::string description)
      : index_(index), description_(std::move(description)), scratch_(index) {}

  [[nodiscard]] std::string description() const override { return description_; }
  [[nodiscard]] std::byte* allocate(std::size_t bytes) const override;
  void release(std::byte* memory) const noexcept override;
  [[nodiscard]] std::byte* allocate_scratch(std::size_t bytes, void* stream) const override;
  void release_scratch(std::byte* memory, void* stream) const noexcept override;
  void copy(void* to, const void* from, std::size_t bytes, void* stream) const override;
  void synchronize(void* stream) const override;
  [[nodiscard]] detail::Replay record(std::function<void(void* stream)> calls) const override;
  void as_current(void* stream, const std::function<void()>& launches) const override;
  [[nodiscard]] detail::Partition partition() const override;

 private:
  int index_;
  std::string description_;
  ScratchAllocator scratch_;
};

}  // namespace halftile::gpu::inline HALFTILE_VENDOR
