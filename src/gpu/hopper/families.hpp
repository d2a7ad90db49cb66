#pragma once

#include <memory>

#include "backend.hpp"
#include "gpu/hopper/chip.hpp"

namespace halftile::gpu::hopper {

class HopperFamily : public Family {
 public:
  HopperFamily(const gpu::Chip& chip, const detail::Runtime& runtime) : device_(chip), runtime_(runtime) {}

 protected:
  /// The part of the device that the current context may use.
  [[nodiscard]] Chip chip() const {
    const detail::Partition partition = runtime_.partition();
    Chip chip{device_, partition.max_active_clusters};
    chip.processors = partition.processors;
    return chip;
  }

 private:
  gpu::Chip device_;
  const detail::Runtime& runtime_;
};

std::unique_ptr<Family> make_tiled_family(const gpu::Chip& chip, const detail::Runtime& runtime);
std::unique_ptr<Family> make_streaming_family(const gpu::Chip& chip, const detail::Runtime& runtime);

}  // namespace halftile::gpu::hopper
