#pragma once

#include <memory>

#include <halftile/kernel/targets.hpp>

#include "gpu/config.hpp"
#include "gpu/runtime.hpp"

namespace halftile::gpu {

/// Puts the parts in target.hpp together. The portable kernel's families follow the `preferred` ones.
template <kernel::Target>
detail::Backend make_backend(std::unique_ptr<Runtime> runtime, const Chip& chip, Families preferred);

}  // namespace halftile::gpu
