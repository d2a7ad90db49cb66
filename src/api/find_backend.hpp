#pragma once

#include <cstdint>

#include "core/backend.hpp"

namespace halftile::detail {

/// Throws if the device is absent. Opens only the platform that is asked for, so CPU calls never touch a GPU driver.
const Backend& backend(Device device);

/// What a device may lack. Every one has dense products.
enum class Feature : std::uint8_t { two_of_four, quantization, reductions, byte_math };

Support supports(Device device, Feature feature);

/// The same back end, but refuses the call by the feature's name if the device lacks the parts for it.
const Backend& backend(Device device, Feature feature);

}  // namespace halftile::detail
