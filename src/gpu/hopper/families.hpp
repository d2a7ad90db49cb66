#pragma once

#include <memory>
#include <mutex>

#include "backend.hpp"
#include "gpu/hopper/chip.hpp"

namespace halftile::gpu::hopper {

class HopperFamily : public Family {
 public:
  HopperFamily(const gpu::Chip& chip, const detail::Runtime& runtime) : chip_{chip}, runtime_(runtime) {}

 protected:
  /// Its seats are asked for at the first product, as that creates a context on the device.
  [[nodiscard]] const Chip& chip() const;

 private:
  mutable Chip chip_;
  mutable std::once_flag seats_known_;
  const detail::Runtime& runtime_;
};

std::unique_ptr<Family> make_tiled_family(const gpu::Chip& chip, const detail::Runtime& runtime);
std::unique_ptr<Family> make_streaming_family(const gpu::Chip& chip, const detail::Runtime& runtime);

}  // namespace halftile::gpu::hopper
