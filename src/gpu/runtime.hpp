#pragma once

#include "backend.hpp"

namespace halftile::gpu {

using detail::Runtime;

}  // namespace halftile::gpu
