#include <utility>

#include "gpu/hip/module.hpp"

void halftile_make_hip_backend(halftile::detail::Backend& backend, const halftile::gpu::Chip& chip) {
  backend = halftile::gpu::make_backend<halftile::kernel::Target::hip>(std::move(backend.runtime), chip, {});
}
