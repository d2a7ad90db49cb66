// The one form that every matmul and linear call is reduced to before a back end sees it.
#pragma once

#include <cstdint>

#include <halftile/activation.hpp>
#include <halftile/matrix.hpp>

namespace halftile::detail {

/// d = activation(alpha * a·b + beta * addend + bias), with valid arguments and a result that is not empty.
/// `linear` arrives transposed, so that its weight is `a`. The stride of a side of length 1 means nothing.
struct Problem {
  ConstMatrixView a;       ///< m x k. If `sparse`, its data is the packed bytes and it has no strides.
  ConstMatrixView b;       ///< k x n
  MatrixView d;            ///< m x n
  ConstMatrixView addend;  ///< m x n, or null data for none
  ConstMatrixView bias;    ///< m x n with one or both strides zero, or null data for none
  float alpha;
  float beta;
  Activation activation;
  bool sparse;

  [[nodiscard]] constexpr std::int64_t m() const { return d.rows; }
  [[nodiscard]] constexpr std::int64_t n() const { return d.cols; }
  [[nodiscard]] constexpr std::int64_t k() const { return b.rows; }

  /// The same dense problem as dᵀ = bᵀ·aᵀ.
  [[nodiscard]] constexpr Problem transposed() const {
    return {b.transposed(), a.transposed(), d.transposed(), addend.transposed(), bias.transposed(), alpha,
            beta,           activation,     sparse};
  }
};

}  // namespace halftile::detail
