// The kernels for quantised weights, for one `Arch`. isa/portable_quantized.cpp says what they add to an `Arch`.
#pragma once

#include "cpu/matmul/quantized_narrow.hpp"
#include "cpu/matmul/quantized_wide.hpp"

namespace halftile::detail::cpu {

template <class Arch>
constexpr QuantizedMethods quantized_methods_for(const Method& int4 = {}, const Method& int8 = {}) {
  return {.narrow = QuantizedNarrow<Arch>::method(),
          .wide = QuantizedWide<Arch>::method(),
          .narrow_cols = Arch::kMaxNarrowCols,
          .sparse_narrow_cols = Arch::kMaxSparseNarrowCols,
          .int4 = int4,
          .int8 = int8};
}

}  // namespace halftile::detail::cpu
