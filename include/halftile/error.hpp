#pragma once

#include <stdexcept>
#include <string>

#include <halftile/export.hpp>

namespace halftile {

/// What every failure throws. A refused call leaves its outputs untouched.
class HALFTILE_API Error : public std::runtime_error {
 public:
  enum class Kind {
    value,   ///< A wrong size, stride, name or content, a damaged file included.
    type,    ///< An element type that the operation does not take.
    device,  ///< An absent device, or a failure of its runtime.
    memory,  ///< Too little memory.
    io,      ///< A file that cannot be opened, read or written.
  };

  Error(Kind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  [[nodiscard]] Kind kind() const noexcept { return kind_; }

 private:
  Kind kind_;
};

}  // namespace halftile
