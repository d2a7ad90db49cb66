#pragma once

#include <memory>

#include "gpu/config.hpp"

namespace halftile::gpu::hopper {

std::unique_ptr<Family> make_tiled_family(const Chip& chip);
std::unique_ptr<Family> make_streaming_family(const Chip& chip);

}  // namespace halftile::gpu::hopper
