#pragma once

#include <memory>

#include "core/backend.hpp"

namespace halftile::detail::cpu {

std::unique_ptr<Packer> make_packer();

}  // namespace halftile::detail::cpu
