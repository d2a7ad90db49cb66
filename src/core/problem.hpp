// The one form that every matmul and linear call is reduced to before a back end sees it.
#pragma once

#include <cstdint>

#include <halftile/activation.hpp>
#include <halftile/matrix.hpp>

#include "core/format.hpp"

namespace halftile::detail {

/// An operand of a product. Unless it is dense, its data is the packed bytes and it has no strides.
struct Factor : ConstMatrixView {
  Factor() = default;
  constexpr Factor(const ConstMatrixView& view, Sparsity sparsity = Sparsity::dense)
      : ConstMatrixView(view), sparsity(sparsity) {}

  [[nodiscard]] constexpr bool is_packed() const { return sparsity != Sparsity::dense; }

  /// The factor's K runs along `k_stride`, and its M or N along `mn_stride`.
  [[nodiscard]] constexpr Format format(std::int64_t k_stride, std::int64_t mn_stride) const {
    const Layout strides = k_stride == 1 ? Layout::k_major : mn_stride == 1 ? Layout::mn_major : Layout::strided;
    return {dtype, sparsity, is_packed() ? Layout::packed : strides};
  }

  Sparsity sparsity = Sparsity::dense;
};

/// What kernel/epilogue_formula.hpp does with the product.
struct EpilogueTerms {
  ConstMatrixView addend{};  ///< m x n, or null data for none
  ConstMatrixView bias{};    ///< m x n with one or both strides zero, or null data for none
  float alpha = 1;
  float beta = 1;
  Activation activation = Activation::none;

  [[nodiscard]] constexpr EpilogueTerms transposed() const {
    return {addend.transposed(), bias.transposed(), alpha, beta, activation};
  }
};

/// d = epilogue(a·b), with valid arguments and a result that is not empty. `linear` arrives transposed, so that its
/// weight is `a`. The stride of a side of length 1 means nothing.
struct Problem {
  Factor a;      ///< m x k
  Factor b;      ///< k x n
  MatrixView d;  ///< m x n
  EpilogueTerms epilogue{};

  [[nodiscard]] constexpr std::int64_t m() const { return d.rows; }
  [[nodiscard]] constexpr std::int64_t n() const { return d.cols; }
  [[nodiscard]] constexpr std::int64_t k() const { return b.rows; }

  [[nodiscard]] constexpr Formats formats() const {
    return {a.format(a.col_stride, a.row_stride), b.format(b.row_stride, b.col_stride)};
  }

  /// The same problem as dᵀ = bᵀ·aᵀ. A kernel can run that only if neither factor is packed.
  [[nodiscard]] constexpr Problem transposed() const {
    return {{b.transposed(), b.sparsity}, {a.transposed(), a.sparsity}, d.transposed(), epilogue.transposed()};
  }
};

}  // namespace halftile::detail
