// HIP's counterparts of gpu/cuda/'s context code. HIP has only a current device, which is free to change.
#pragma once

#include "core/backend.hpp"
#include "gpu/runtime/check.hpp"

namespace halftile::gpu::inline hip {

/// Makes a device current for a scope.
class CurrentDevice {
 public:
  explicit CurrentDevice(int index, void* /*stream*/ = nullptr) : index_(index) {
    check(hipGetDevice(&callers_), "selecting a device");
    if (callers_ != index) check(hipSetDevice(index), "selecting a device");
  }
  CurrentDevice(const CurrentDevice&) = delete;
  CurrentDevice& operator=(const CurrentDevice&) = delete;
  ~CurrentDevice() {
    if (callers_ != index_) hipSetDevice(callers_);
  }

 private:
  int index_;
  int callers_ = 0;
};

inline detail::Partition current_partition(int /*index*/) { return {}; }

// HIP 5.2 cannot tell when a graph is destroyed, so a graph's memory stays until the process ends.
inline void give_to_graph(void* /*memory*/, hipStream_t /*capturing*/) noexcept {}
inline void free_memory_of_destroyed_graphs() {}

}  // namespace halftile::gpu::inline hip
