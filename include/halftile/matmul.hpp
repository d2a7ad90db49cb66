// D = activation(alpha * A·B + beta * X + bias), accumulated in f32 and rounded once.
//
// A and B are both f16 or both bf16; on the CPU also both f32, or f32 activations with 16-bit weights. D has the wider
// of their types, or f32. X and bias have the type of A, B or D. D may be exactly X; any other overlap of D with an
// input is refused. The same call on the same device gives the same bits every time. On a GPU, calls are asynchronous
// on the context's stream and can be captured in a graph.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include <halftile/activation.hpp>
#include <halftile/device.hpp>
#include <halftile/export.hpp>
#include <halftile/matrix.hpp>
#include <halftile/quantized.hpp>
#include <halftile/sparse.hpp>

namespace halftile {

/// What is fused into the product.
struct Epilogue {
  /// X, shaped as the result. Not read when `beta` is 0.
  std::optional<ConstMatrixView> addend{};
  /// Broadcast over the M x N result: 1 x N, M x 1 or 1 x 1.
  std::optional<ConstMatrixView> bias{};
  Activation activation = Activation::none;
  float alpha = 1;
  float beta = 1;
};

/// A dense or a 2:4 matrix. Views and `SparseMatrix` convert to it.
using Operand = std::variant<ConstMatrixView, SparseView>;

/// d = epilogue(a · b), where a is M x K, b is K x N and d is M x N.
HALFTILE_API void matmul(const Operand& a, ConstMatrixView b, MatrixView d, const Epilogue& epilogue = {},
                         const Context& context = {});

/// y = epilogue(x · weightᵀ), where x is tokens x in, weight is out x in and y is tokens x out.
HALFTILE_API void linear(ConstMatrixView x, const Operand& weight, MatrixView y, const Epilogue& epilogue = {},
                         const Context& context = {});

/// The other side of a product with a quantised weight: floats, or int8 or fp8 codes if the weight has that type.
using Activations = std::variant<ConstMatrixView, QuantizedView>;

/// The same products with a quantised weight. With float activations, the result has their type or f32. With codes it
/// is any float type; or i32, for the sums of int8 codes less their zero points, with no scale and no epilogue.
HALFTILE_API void matmul(const QuantizedMatrixView& a, const Activations& b, MatrixView d,
                         const Epilogue& epilogue = {}, const Context& context = {});
HALFTILE_API void linear(const Activations& x, const QuantizedMatrixView& weight, MatrixView y,
                         const Epilogue& epilogue = {}, const Context& context = {});

/// Says which call the arguments of a query belong to.
enum class Operation : std::uint8_t { matmul, linear };

/// The size of `Context::workspace` that the call with these arguments needs; often 0. It depends on the operands'
/// shapes, types, strides and alignment to 16 bytes, and on the context's threads and kernel.
HALFTILE_API std::size_t workspace_bytes(Operation operation, const Operand& first, const Operand& second,
                                         MatrixView result, const Epilogue& epilogue = {}, const Context& context = {});

/// The kernel and configuration that the call with these arguments runs, for reports.
HALFTILE_API std::string kernel_name(Operation operation, const Operand& first, const Operand& second,
                                     MatrixView result, const Epilogue& epilogue = {}, const Context& context = {});

/// The same two queries for a quantised weight, which comes first whatever the operation.
HALFTILE_API std::size_t workspace_bytes(Operation operation, const QuantizedMatrixView& weight,
                                         const Activations& activations, MatrixView result,
                                         const Epilogue& epilogue = {}, const Context& context = {});
HALFTILE_API std::string kernel_name(Operation operation, const QuantizedMatrixView& weight,
                                     const Activations& activations, MatrixView result, const Epilogue& epilogue = {},
                                     const Context& context = {});

/// The names that `Context::kernel` takes on a device. Each of them accepts every valid call.
HALFTILE_API std::vector<std::string> kernels(Device device);

}  // namespace halftile
