#pragma once

#include <memory>

#include <halftile/kernel/targets.hpp>

#include "core/backend.hpp"
#include "gpu/quantize/token_plan.hpp"
#include "gpu/select/kernel_table.hpp"

namespace halftile::gpu {

/// Assembles a back end from parts.hpp. The portable kernel's entries follow the `preferred` ones.
/// `tokens_in_clusters` is needed where the runtime reports clusters.
template <kernel::Target>
detail::Backend make_backend(std::unique_ptr<detail::Runtime> runtime, const Chip& chip, KernelTable preferred,
                             LaunchTokens tokens_in_clusters = nullptr);

}  // namespace halftile::gpu
