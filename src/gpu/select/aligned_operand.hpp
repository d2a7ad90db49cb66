// Kernels load operands 16 bytes at a time, along rows or columns. Any other operand is first copied to scratch memory.
#pragma once

#include <cstddef>

#include <halftile/matrix.hpp>

namespace halftile::gpu {

/// The elements in 16 bytes.
constexpr int chunk_elements(DType dtype) { return 16 / size_of(dtype); }

/// Whether a matrix is row-major with each row aligned to 16 bytes. Tidies the strides of sides of length 1.
bool make_aligned_rows(ConstMatrixView& view);

/// An operand, taken as (M or N) x K, and the form in which kernels will read it.
struct AlignedOperand {
  /// With `whole_chunks`, lines must end on 16 bytes too. With `k_major`, they must be its rows.
  AlignedOperand(const ConstMatrixView& operand, bool whole_chunks, bool k_major = false);

  /// Exactly one stride is 1. If a copy is needed, the data is null.
  ConstMatrixView view;
  std::size_t copy_bytes = 0;
};

}  // namespace halftile::gpu
