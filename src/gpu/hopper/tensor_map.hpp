#pragma once

#include <cuda.h>

#include <cstdint>

#include <halftile/matrix.hpp>

namespace halftile::gpu::hopper {

/// Further matrices of the same shape at a fixed distance, in elements.
struct Planes {
  std::int64_t count = 1;
  std::int64_t stride = 16;  ///< Even that of a single plane must be a multiple of 16 bytes.
};

/// Describes a matrix with aligned rows to TMA, for boxes of `box_rows` rows of 128 bytes with the 128-byte swizzle.
CUtensorMap make_tensor_map(const ConstMatrixView& rows, int box_rows, Planes planes = {});

}  // namespace halftile::gpu::hopper
