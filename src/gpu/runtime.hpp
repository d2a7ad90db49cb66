#pragma once

#include "core/backend.hpp"

namespace halftile::gpu {

using detail::Runtime;

}  // namespace halftile::gpu
