// From a format and a problem to the template arguments and the epilogue of a kernel.
#pragma once

#include <halftile/kernel/epilogue.hpp>

#include "gpu/select/kernel_table.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

/// A type that has none of these does not compile.
template <DType>
struct ElementTraits;

template <>
struct ElementTraits<DType::f16> {
  using Type = kernel::Half;
};

template <>
struct ElementTraits<DType::bf16> {
  using Type = kernel::BFloat16;
};

template <DType kType>
using Element = typename ElementTraits<kType>::Type;

inline kernel::FusedEpilogue<> epilogue_of(const Problem& problem) {
  const auto& [addend, bias, alpha, beta, activation] = problem.epilogue;
  return kernel::FusedEpilogue<>({problem.d, addend, bias, alpha, beta, activation});
}

}  // namespace halftile::gpu::inline HALFTILE_TARGET
