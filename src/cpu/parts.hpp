// The parts of the CPU back end that work on arrays.
#pragma once

#include <memory>

#include "core/backend.hpp"

namespace halftile::detail::cpu {

std::unique_ptr<Reducer> make_reducer(const Runtime& runtime);
std::unique_ptr<PackedMath> make_packed_math();

}  // namespace halftile::detail::cpu
