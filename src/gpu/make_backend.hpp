#pragma once

#include <memory>

#include <halftile/kernel/targets.hpp>

#include "gpu/runtime.hpp"
#include "gpu/select/kernel_table.hpp"

namespace halftile::gpu {

/// Puts the parts in target.hpp together. The portable kernel's entries follow the `preferred` ones.
template <kernel::Target>
detail::Backend make_backend(std::unique_ptr<Runtime> runtime, const Chip& chip, KernelTable preferred);

}  // namespace halftile::gpu
