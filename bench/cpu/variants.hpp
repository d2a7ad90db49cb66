#pragma once

#include <vector>

#include "implementation.hpp"

namespace halftile::bench {

/// halftile's plain D = A·B on one thread with row-major operands, and after it the same product with an epilogue, in
/// other layouts, with a sparse A and on two threads. Each has been checked.
std::vector<Implementation> variant_implementations(DType dtype, Shape shape);

}  // namespace halftile::bench
