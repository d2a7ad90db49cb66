#pragma once

#include "core/backend.hpp"

namespace halftile::gpu::inline cuda {

/// What the current context may use of its device, which has this index. The driver is asked once for each context.
detail::Partition current_partition(int index);

}  // namespace halftile::gpu::inline cuda
