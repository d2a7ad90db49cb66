#pragma once

#include <memory>

#include "core/backend.hpp"

namespace halftile::detail::cpu {

std::unique_ptr<Multiplier> make_multiplier(const Runtime& runtime);

}  // namespace halftile::detail::cpu
