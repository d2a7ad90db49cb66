// Kernels load operands 16 bytes at a time, along rows or columns. Any other operand is first copied to scratch memory.
#pragma once

#include <cstddef>

#include <halftile/matrix.hpp>

#include "core/batch.hpp"

namespace halftile::gpu {

/// The elements in 16 bytes.
constexpr int chunk_elements(DType dtype) { return 16 / size_of(dtype); }

/// Whether a matrix is row-major with each row aligned to 16 bytes. Tidies the strides of sides of length 1.
bool make_aligned_rows(ConstMatrixView& view);

/// An operand, taken as (M or N) x K, and the form in which kernels will read it.
struct AlignedOperand {
  /// With `whole_chunks`, lines must end on 16 bytes too. With `k_major`, they must be its rows. Without
  /// `may_stay` it is copied in any case, as another member of its batch is not aligned.
  AlignedOperand(const ConstMatrixView& operand, bool whole_chunks, bool k_major = false, bool may_stay = true);

  /// Exactly one stride is 1. If a copy is needed, the data is null.
  ConstMatrixView view;
  std::size_t copy_bytes = 0;
};

/// The members of a batch that an operand's copy takes, with their strides in the source and in the copy, in bytes.
using CopiedMembers = detail::Axes<2, detail::Batch::kMostAxes>;

}  // namespace halftile::gpu
