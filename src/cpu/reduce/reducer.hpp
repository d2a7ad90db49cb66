#pragma once

#include <memory>

#include "core/backend.hpp"

namespace halftile::detail::cpu {

std::unique_ptr<Reducer> make_reducer(const Runtime& runtime);

}  // namespace halftile::detail::cpu
