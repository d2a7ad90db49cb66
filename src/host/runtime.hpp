#pragma once

#include <string>
#include <utility>

#include "core/backend.hpp"

namespace halftile::detail {

/// The runtime of a device that works on host memory and finishes each call before it returns.
class HostRuntime : public Runtime {
 public:
  explicit HostRuntime(std::string description) : description_(std::move(description)) {}

  [[nodiscard]] std::string description() const override { return description_; }
  [[nodiscard]] std::byte* allocate(std::size_t bytes) const override;
  void release(std::byte* memory) const noexcept override;
  [[nodiscard]] std::byte* allocate_scratch(std::size_t bytes, void* /*stream*/) const override {
    return allocate(bytes);
  }
  void release_scratch(std::byte* memory, void* /*stream*/) const noexcept override { release(memory); }
  void copy(void* to, const void* from, std::size_t bytes, void* stream) const override;
  void synchronize(void* /*stream*/) const override {}
  [[nodiscard]] Replay record(std::function<void(void* stream)> calls) const override;
  void as_current(void* /*stream*/, const std::function<void()>& launches) const override { launches(); }

 private:
  std::string description_;
};

}  // namespace halftile::detail
