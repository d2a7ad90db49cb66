// Scratch memory that one call leaves to the next.
#pragma once

#include <atomic>
#include <cstring>

#include "host/runtime.hpp"

namespace halftile::detail {

/// malloc gives a large block back to the system, which must then clear it again for the next call. With a dozen
/// threads on AMX, that can take as long as the product. So this keeps one block. It takes no lock, which a fork could
/// copy.
class KeptScratch final : public HostRuntime {
 public:
  KeptScratch() : HostRuntime("") {}
  ~KeptScratch() override { release(kept_); }

  [[nodiscard]] std::byte* allocate_scratch(std::size_t bytes, void* /*stream*/) const override {
    std::byte* block = bytes < kLargeBytes ? nullptr : kept_.exchange(nullptr);
    if (block == nullptr || capacity(block) < bytes) {
      release(block);
      block = allocate(kAlignment + bytes);
      std::memcpy(block, &bytes, sizeof(bytes));
    }
    return block + kAlignment;
  }

  void release_scratch(std::byte* memory, void* /*stream*/) const noexcept override {
    std::byte* const block = memory - kAlignment;
    release(capacity(block) < kLargeBytes ? block : kept_.exchange(block));
  }

 private:
  static constexpr std::size_t kLargeBytes = 3 << 20;

  /// A block starts with it.
  static std::size_t capacity(const std::byte* block) {
    std::size_t bytes = 0;
    std::memcpy(&bytes, block, sizeof(bytes));
    return bytes;
  }

  mutable std::atomic<std::byte*> kept_ = nullptr;
};

}  // namespace halftile::detail
