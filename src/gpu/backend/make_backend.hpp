#pragma once

#include <memory>

#include <halftile/kernel/targets.hpp>

#include "core/backend.hpp"
#include "gpu/select/kernel_table.hpp"

namespace halftile::gpu {

/// Assembles a back end from parts.hpp. The portable kernel's entries follow the `preferred` ones.
template <kernel::Target>
detail::Backend make_backend(std::unique_ptr<detail::Runtime> runtime, const Chip& chip, KernelTable preferred);

}  // namespace halftile::gpu
