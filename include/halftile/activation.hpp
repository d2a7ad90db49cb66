#pragma once

#include <cstdint>
#include <string_view>

#include <halftile/export.hpp>

namespace halftile {

/// `gelu` is the erf form. NaN passes through all of them.
enum class Activation : std::uint8_t { none, relu, gelu, gelu_tanh, silu };

/// The enumerator's spelling, such as "gelu_tanh".
HALFTILE_API std::string_view name(Activation activation);

/// The inverse of `name`. Throws on an unknown name.
HALFTILE_API Activation find_activation(std::string_view name);

}  // namespace halftile
