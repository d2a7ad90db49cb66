// Several products in one launch: batches, the experts of a mixture, and the two halves of a gated layer. Types,
// rounding, streams and graphs are as in matmul.hpp.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>

#include <halftile/array.hpp>
#include <halftile/matmul.hpp>

namespace halftile {

/// One weight of any format. Views, `SparseMatrix` and `QuantizedMatrix` convert to it.
using Weight = std::variant<ConstMatrixView, SparseView, QuantizedMatrixView>;

/// Weights of one shape and format, each `stride_bytes` after the one before. Packed ones stay aligned to 16 bytes.
struct StackView {
  Weight first;
  std::int64_t count = 1;
  std::int64_t stride_bytes = 0;

  /// One of the weights.
  [[nodiscard]] HALFTILE_API Weight at(std::int64_t index) const;
};

/// An immutable stack of packed weights that owns its bytes.
class PackedStack {
 public:
  [[nodiscard]] std::size_t nbytes() const { return storage_.size(); }
  [[nodiscard]] const StackView& view() const { return view_; }

  operator StackView() const { return view_; }

 private:
  PackedStack(Buffer storage, const StackView& view) : storage_(std::move(storage)), view_(view) {}

  friend PackedStack compress(std::span<const ConstMatrixView> weights, const Context& context);
  friend PackedStack prepack(std::span<const QuantizedView> weights, std::optional<bool> sparse,
                             const Context& context);

  Buffer storage_;
  StackView view_;
};

/// Pack weights of one shape and format, as the functions for one weight do. If `sparse` is unset, the stack is 2:4
/// only if every weight is.
HALFTILE_API PackedStack compress(std::span<const ConstMatrixView> weights, const Context& context = {});
HALFTILE_API PackedStack prepack(std::span<const QuantizedView> weights, std::optional<bool> sparse = {},
                                 const Context& context = {});

/// As `Epilogue`. Both arrays are broadcast over the result, and each matrix of the bias is a row or a column.
struct ArrayEpilogue {
  std::optional<ConstArrayView> addend{};
  std::optional<ConstArrayView> bias{};
  Activation activation = Activation::none;
  float alpha = 1;
  float beta = 1;
};

/// A stack counts as an array with one leading dimension.
using ArrayOperand = std::variant<ConstArrayView, SparseView, QuantizedMatrixView, StackView>;

/// d = epilogue(a · b) over the last two dimensions, as in NumPy: the leading ones are broadcast, a vector `a` is a
/// row and a vector `b` a column, and `d` lacks the dimension that a vector gained.
HALFTILE_API void matmul(const ArrayOperand& a, const ConstArrayView& b, const ArrayView& d,
                         const ArrayEpilogue& epilogue = {}, const Context& context = {});

/// The weights of a layer with experts, a gate, or both.
struct Layer {
  StackView weights;
  /// With this, y = epilogue(x · weightᵀ) * (x · upᵀ). It has the shape and format of `weights`, and if dense the
  /// strides.
  std::optional<StackView> up{};
  /// i32 and contiguous, on the operands' device: for each weight, the end of the rows of x that it takes. Only the
  /// device reads them. One that falls leaves its group empty, one past the end counts as the end, and the rows after
  /// the last group become zero. Without offsets, there is one weight.
  std::optional<ConstArrayView> offsets{};
};

/// The general form of the three functions below. With offsets, the bias is 1 x out, or has a row for each weight.
HALFTILE_API void linear(const Activations& x, const Layer& layer, MatrixView y, const Epilogue& epilogue = {},
                         const Context& context = {});

/// `linear` of each group of rows with its own weight.
inline void grouped_linear(const Activations& x, const StackView& weights, const ConstArrayView& offsets, MatrixView y,
                           const Epilogue& epilogue = {}, const Context& context = {}) {
  linear(x, Layer{.weights = weights, .offsets = offsets}, y, epilogue, context);
}

/// y = activation(x · gateᵀ) * (x · upᵀ), rounded once.
inline void gated_linear(const Activations& x, const Weight& gate, const Weight& up, MatrixView y,
                         Activation activation = Activation::silu, const Context& context = {}) {
  linear(x, Layer{.weights = {gate}, .up = StackView{up}}, y, {.activation = activation}, context);
}

/// The same for each group of rows.
inline void gated_linear(const Activations& x, const StackView& gate, const StackView& up,
                         const ConstArrayView& offsets, MatrixView y, Activation activation = Activation::silu,
                         const Context& context = {}) {
  linear(x, Layer{gate, up, offsets}, y, {.activation = activation}, context);
}

/// The queries of matmul.hpp, for the calls with these arguments. The values of the offsets play no part.
HALFTILE_API std::size_t workspace_bytes(const ArrayOperand& a, const ConstArrayView& b, const ArrayView& d,
                                         const ArrayEpilogue& epilogue = {}, const Context& context = {});
HALFTILE_API std::size_t workspace_bytes(const Activations& x, const Layer& layer, MatrixView y,
                                         const Epilogue& epilogue = {}, const Context& context = {});
HALFTILE_API std::string kernel_name(const ArrayOperand& a, const ConstArrayView& b, const ArrayView& d,
                                     const ArrayEpilogue& epilogue = {}, const Context& context = {});
HALFTILE_API std::string kernel_name(const Activations& x, const Layer& layer, MatrixView y,
                                     const Epilogue& epilogue = {}, const Context& context = {});

}  // namespace halftile
