#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include <halftile/device.hpp>
#include <halftile/export.hpp>

namespace halftile {

/// Owns uninitialised memory on a device, aligned to 256 bytes.
class Buffer {
 public:
  Buffer() : Buffer(0) {}
  HALFTILE_API explicit Buffer(std::size_t bytes, Device device = {});

  [[nodiscard]] std::byte* data() { return memory_.get(); }
  [[nodiscard]] const std::byte* data() const { return memory_.get(); }
  [[nodiscard]] std::size_t size() const { return memory_ ? size_ : 0; }
  [[nodiscard]] Device device() const { return memory_.get_deleter().device; }
  [[nodiscard]] std::span<std::byte> bytes() { return {data(), size()}; }

  /// Copy to or from the start of the buffer, in the stream's order, and wait until that is done. The other side is
  /// memory on the host or on the buffer's device, and must not overlap what is copied.
  HALFTILE_API void copy_from(std::span<const std::byte> other, const Context& context = {});
  HALFTILE_API void copy_to(std::span<std::byte> other, const Context& context = {}) const;

 private:
  struct Release {
    Device device;
    HALFTILE_API void operator()(std::byte* memory) const noexcept;
  };

  std::unique_ptr<std::byte, Release> memory_;
  std::size_t size_;
};

}  // namespace halftile
