#pragma once

#include <memory>

#include "core/backend.hpp"

namespace halftile::detail::cpu {

std::unique_ptr<Quantizer> make_quantizer();

}  // namespace halftile::detail::cpu
