#pragma once

#include "core/backend.hpp"

namespace halftile::ascend {

/// The device "emulator:ascend". It has dense products, and no other part.
detail::Backend make_emulated_backend();

}  // namespace halftile::ascend
