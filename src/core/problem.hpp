// The one form that every matmul and linear call is reduced to before a back end sees it.
#pragma once

#include <cstdint>

#include <halftile/activation.hpp>
#include <halftile/matrix.hpp>
#include <halftile/quantized.hpp>

#include "core/batch.hpp"
#include "core/format.hpp"

namespace halftile::detail {

/// An operand of a product. If it is packed, its data is the packed bytes and it has no strides.
struct Factor : ConstMatrixView {
  Factor() = default;
  constexpr Factor(const ConstMatrixView& view, Sparsity sparsity = Sparsity::dense)
      : ConstMatrixView(view), sparsity(sparsity), packed(sparsity != Sparsity::dense) {}
  constexpr explicit Factor(const QuantizedMatrixView& weight)
      : ConstMatrixView{weight.data, weight.format.dtype, weight.rows, weight.cols, 0, 0, weight.device},
        sparsity(weight.format.sparse ? Sparsity::two_of_four : Sparsity::dense),
        packed(true) {}

  [[nodiscard]] constexpr bool is_packed() const { return packed; }

  /// The factor's K runs along `k_stride`, and its M or N along `mn_stride`.
  [[nodiscard]] constexpr Format format(std::int64_t k_stride, std::int64_t mn_stride, Scaling scaling) const {
    const Layout strides = k_stride == 1 ? Layout::k_major : mn_stride == 1 ? Layout::mn_major : Layout::strided;
    return {dtype, sparsity, packed ? Layout::packed : strides, is_code(dtype) ? scaling : Scaling::none};
  }

  Sparsity sparsity = Sparsity::dense;
  bool packed = false;
};

/// The side of fp8's blocks, the length of its activations' groups, and the depth at which its sums are promoted.
inline constexpr int kFp8Block = 128;

/// The longest K whose int8 sums cannot overflow 32 bits, with or without the activations' zero points.
inline constexpr std::int64_t kMaxInt8Depth = 65536;

/// What turns a problem's codes into values.
struct Quantization {
  /// Of `a`, whose scales and zero points lie in its packed bytes.
  QuantizedFormat a{};
  /// 1 x n, or a row for each `kFp8Block` of K. Null data if `b` holds floats. Strides may be zero.
  ConstMatrixView b_scales{};
  ConstMatrixView b_zero_points{};  ///< 1 x n of int8, or null data for none
  bool fast_accumulation = false;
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
/// weight is `a`. The stride of a side of length 1 means nothing. If `d` is i32, it takes the sums of int8 codes less
/// their zero points: then there is no epilogue, and K is at most `kMaxInt8Depth`.
struct Problem {
  Factor a;      ///< m x k
  Factor b;      ///< k x n
  MatrixView d;  ///< m x n
  EpilogueTerms epilogue{};
  Quantization quantization{};
  Batch batch{};

  [[nodiscard]] constexpr std::int64_t m() const { return d.rows; }
  [[nodiscard]] constexpr std::int64_t n() const { return d.cols; }
  [[nodiscard]] constexpr std::int64_t k() const { return b.rows; }

  [[nodiscard]] constexpr Formats formats() const {
    const bool a_has_groups = quantization.a.zero_points || quantization.a.granularity.scale_cols(k()) > 1;
    return {a.format(a.col_stride, a.row_stride, a_has_groups ? Scaling::groups : Scaling::rows),
            b.format(b.row_stride, b.col_stride, quantization.b_scales.rows > 1 ? Scaling::groups : Scaling::rows)};
  }

  /// `a`, if it is quantised.
  [[nodiscard]] constexpr QuantizedMatrixView weight() const { return {a.data, quantization.a, m(), k(), a.device}; }

  /// The same problem as dᵀ = bᵀ·aᵀ. A kernel can run that only if neither factor is packed.
  [[nodiscard]] constexpr Problem transposed() const {
    return {{b.transposed(), b.sparsity},
            {a.transposed(), a.sparsity},
            d.transposed(),
            epilogue.transposed(),
            {},
            batch.transposed()};
  }
};

}  // namespace halftile::detail
