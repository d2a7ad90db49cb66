#pragma once

#include <memory>

#include "core/backend.hpp"

namespace halftile::detail::cpu {

std::unique_ptr<ByteMath> make_byte_math();

}  // namespace halftile::detail::cpu
