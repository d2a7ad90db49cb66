#pragma once

#include <cstddef>
#include <functional>

#include "backend.hpp"

namespace halftile::gpu {

/// A runtime that kernels can be launched on.
class Runtime : public detail::Runtime {
 public:
  /// Runs `launches` with this device as the thread's current one. Scratch memory is taken and released inside it.
  virtual void as_current(const std::function<void()>& launches) const = 0;
};

}  // namespace halftile::gpu
