// The CUDA context that a call runs in.
#pragma once

#include <cuda.h>

#include <compare>
#include <cstdint>

namespace halftile::gpu::inline cuda {

/// For a scope, makes a context on a device current: the stream's, else the thread's own, else the device's primary
/// one, whichever is first to be on that device. No other device is touched, and the thread's context stack is
/// restored.
class CurrentDevice {
 public:
  explicit CurrentDevice(int index, void* stream = nullptr);
  CurrentDevice(const CurrentDevice&) = delete;
  CurrentDevice& operator=(const CurrentDevice&) = delete;
  ~CurrentDevice() { restore(); }

 private:
  void restore() noexcept;

  CUcontext callers_ = nullptr;
  bool replaced_ = false;
};

/// Tells the current context from every other one, even from a destroyed one that had the same handle.
struct ContextId {
  static ContextId current();
  auto operator<=>(const ContextId&) const = default;

  std::uintptr_t handle = 0;
  unsigned long long serial = 0;
};

/// The SMs of the current context, or 0 if the driver does not say.
int context_processors();

}  // namespace halftile::gpu::inline cuda
