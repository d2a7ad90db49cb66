// The kernels for floats, for one `Arch`. isa/portable.hpp says what an `Arch` provides; AVX-512 adds
// `load_first` for ragged edges, and `select` for `SparseMixed`.
#pragma once

#include "cpu/matmul/dense_narrow.hpp"
#include "cpu/matmul/dense_outer.hpp"
#include "cpu/matmul/epilogue.hpp"
#include "cpu/matmul/sparse_lookup.hpp"
#include "cpu/matmul/sparse_permute.hpp"

namespace halftile::detail::cpu {

template <class Arch, class SparseWide = SparseLookup<Arch>>
constexpr Methods methods_for(const QuantizedMethods& quantized) {
  return {.sparse_permute = SparsePermute<Arch>::method(),
          .sparse_wide = SparseWide::method(),
          .dense_dot = DenseDot<Arch>::method(),
          .dense_axpy = DenseAxpy<Arch>::method(),
          .dense_outer_rows = DenseOuter<Arch>::for_rows(),
          .dense_outer_columns = DenseOuter<Arch>::for_columns(),
          .permute_cols = Arch::kMaxPermuteCols,
          .dot_cols = Arch::kMaxDotCols,
          .deep_dot_cols = Arch::kMaxDeepDotCols,
          .axpy_cols = Arch::kMaxAxpyCols,
          .finish = finish<Arch>,
          .quantized = quantized};
}

}  // namespace halftile::detail::cpu
