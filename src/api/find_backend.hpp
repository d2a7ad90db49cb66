#pragma once

#include "core/backend.hpp"

namespace halftile::detail {

/// Throws if the device is absent. Opens only the platform that is asked for, so CPU calls never touch a GPU driver.
const Backend& backend(Device device);

}  // namespace halftile::detail
