#pragma once

#include <memory>

#include "core/backend.hpp"

namespace halftile::detail::cpu {

std::unique_ptr<Multiplier> make_multiplier();

}  // namespace halftile::detail::cpu
