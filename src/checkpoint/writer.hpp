#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include <halftile/checkpoint.hpp>

#include "checkpoint/safetensors.hpp"

namespace halftile::checkpoint {

/// One new safetensors file. Its header is written first, so the tensors may follow in any order.
class Writer {
 public:
  Writer(const fs::path& path, std::span<const TensorInfo> tensors, Metadata metadata);

  /// A tensor that was declared and has not been written yet.
  [[nodiscard]] const TensorInfo& pending(std::string_view name) const;

  void write(std::string_view name, std::span<const std::byte> data, std::span<const std::byte> bitmask);
  void write(std::string_view name, const QuantizedView& values);
  void write(Tensor tensor);

  void check_complete() const;

 private:
  File file_;
  std::map<std::string, TensorInfo, std::less<>> pending_;
  std::map<std::string, std::uint64_t> offsets_;
};

}  // namespace halftile::checkpoint
