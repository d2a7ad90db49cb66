// From a problem to the template arguments and the epilogue of its kernel.
#pragma once

#include <halftile/kernel/epilogue.hpp>

#include "gpu/config.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

/// Calls `body.template operator()<T, kLayoutA, kLayoutB>()` with the type and layouts of the problem's operands.
template <class Body>
void with_operand_kinds(const Problem& problem, Body body) {
  const auto with_type = [&]<Layout kLayoutA, Layout kLayoutB>() {
    if (problem.a.dtype == DType::f16) return body.template operator()<kernel::Half, kLayoutA, kLayoutB>();
    return body.template operator()<kernel::BFloat16, kLayoutA, kLayoutB>();
  };
  const auto with_b = [&]<Layout kLayoutA>() {
    if (layout_of_b(problem) == Layout::k_major) return with_type.template operator()<kLayoutA, Layout::k_major>();
    return with_type.template operator()<kLayoutA, Layout::mn_major>();
  };
  switch (layout_of_a(problem)) {
    case Layout::packed:
      return with_b.template operator()<Layout::packed>();
    case Layout::k_major:
      return with_b.template operator()<Layout::k_major>();
    case Layout::mn_major:
      return with_b.template operator()<Layout::mn_major>();
  }
}

inline kernel::FusedEpilogue<> epilogue_of(const Problem& problem) {
  return kernel::FusedEpilogue<>(
      {problem.d, problem.addend, problem.bias, problem.alpha, problem.beta, problem.activation});
}

}  // namespace halftile::gpu::inline HALFTILE_TARGET
