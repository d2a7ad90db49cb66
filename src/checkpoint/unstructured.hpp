// compressed-tensors' older `sparse-bitmask` form, which is only read. It holds a tensor of any type, rank and pattern
// as P.compressed (the non-zeros, flat), P.bitmask (a bit for each element), P.shape and P.row_offsets (not needed).
#pragma once

#include <string_view>

#include <halftile/checkpoint.hpp>

#include "checkpoint/safetensors.hpp"

namespace halftile::checkpoint {

/// The part that tells this form from the 2:4 one.
constexpr std::string_view kRowOffsetsSuffix = ".row_offsets";

/// Refuses parts that do not fit `dense`. After this, the tensor has at most eight elements for each byte of the
/// bitmask, so a small file cannot ask for much memory.
void check_unstructured(const TensorInfo& dense, const Entry& values, const Entry& bitmask, const fs::path& source);

/// The tensor with its zeros. Throws unless the bitmask has one bit set for each value.
Tensor expand_unstructured(const TensorInfo& dense, const Buffer& values, const Buffer& bitmask);

}  // namespace halftile::checkpoint
