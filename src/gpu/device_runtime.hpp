// Memory, streams and graphs on a CUDA device and, built again with HIP's names, on an AMD one.
#pragma once

#if defined(__HIP_PLATFORM_AMD__)
#include "gpu/hip/cuda_names.hpp"
#define HALFTILE_VENDOR hip
#define HALFTILE_VENDOR_NAME "HIP"
#else
#include <cuda_runtime_api.h>
#define HALFTILE_VENDOR cuda
#define HALFTILE_VENDOR_NAME "CUDA"
#endif

#include <mutex>
#include <string>

#include "gpu/runtime.hpp"

namespace halftile::gpu::inline HALFTILE_VENDOR {

/// Throws an error that says what was being done.
void check(cudaError_t status, const char* action);

/// Touches its device only when first used, so that listing devices creates no context.
class DeviceRuntime final : public Runtime {
 public:
  DeviceRuntime(int index, std::string description) : index_(index), description_(std::move(description)) {}

  [[nodiscard]] std::string description() const override { return description_; }
  [[nodiscard]] std::byte* allocate(std::size_t bytes) const override;
  void release(std::byte* memory) const noexcept override;
  [[nodiscard]] std::byte* allocate_scratch(std::size_t bytes, void* stream) const override;
  void release_scratch(std::byte* memory, void* stream) const noexcept override;
  void copy(void* to, const void* from, std::size_t bytes, void* stream) const override;
  void synchronize(void* stream) const override;
  [[nodiscard]] detail::Replay record(std::function<void(void* stream)> calls) const override;
  void as_current(const std::function<void()>& launches) const override;

 private:
  void check_allocation(cudaError_t status, std::size_t bytes) const;
  void create_pool() const;

  int index_;
  std::string description_;
  mutable std::once_flag pool_created_;
  mutable cudaMemPool_t pool_ = nullptr;
};

}  // namespace halftile::gpu::inline HALFTILE_VENDOR
