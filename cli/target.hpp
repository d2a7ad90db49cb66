// Where the timing commands run.
#pragma once

#include <string>

#include <halftile/halftile.hpp>

#include "parser.hpp"

namespace halftile::cli {

/// The first GPU, or else the CPU.
Device best_device();

class Target {
 public:
  void declare(Arguments& arguments);

  /// Throws if the device is absent, or lacks the kernel.
  [[nodiscard]] Device device() const;

  /// Without a stream or a workspace.
  [[nodiscard]] Context context() const { return {.kernel = kernel_}; }

 private:
  std::string device_;
  std::string kernel_;
};

/// Throws, with the option that mends it, unless the device multiplies this type.
void check_dtype(DType dtype, Device device);

/// "cpu: " and the hardware in words.
std::string device_text(Device device);

}  // namespace halftile::cli
