#pragma once

#include <memory>

#include "core/quantizer.hpp"

namespace halftile::detail::cpu {

std::unique_ptr<Prepacker> make_prepacker();

}  // namespace halftile::detail::cpu
