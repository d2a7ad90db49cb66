#include "api/weights.hpp"

#include "api/array_arguments.hpp"
#include "api/make_problem.hpp"
#include "api/quantized_arguments.hpp"

namespace halftile::detail {

ConstMatrixView outline_of(const Weight& weight) {
  if (const auto* sparse = std::get_if<SparseView>(&weight)) {
    return {sparse->data, sparse->dtype, sparse->rows, sparse->cols, 0, 0, sparse->device};
  }
  if (const auto* quantized = std::get_if<QuantizedMatrixView>(&weight)) return Factor(*quantized);
  return std::get<ConstMatrixView>(weight);
}

Argument check_stack(const char* name, const StackView& stack, Device device) {
  if (stack.count < 1) fail(Error::Kind::value, name, " must hold at least one weight, but holds ", stack.count);
  const auto* dense = std::get_if<ConstMatrixView>(&stack.first);
  const auto* sparse = std::get_if<SparseView>(&stack.first);
  if (dense != nullptr) check_input({name, *dense}, device);
  const ConstMatrixView first = dense != nullptr ? *dense
                                : sparse != nullptr
                                    ? check_sparse(name, *sparse, device).view
                                    : check_prepacked(name, std::get<QuantizedMatrixView>(stack.first), device).view;
  const int alignment = dense != nullptr ? size_of(first.dtype) : 16;
  if (stack.count > 1 && stack.stride_bytes % alignment != 0) {
    fail(Error::Kind::value, "the stride of ", name, " must be a multiple of ", alignment, " bytes, but is ",
         stack.stride_bytes);
  }
  const ConstArrayView all{first.data,
                           first.dtype,
                           {stack.count, first.rows, first.cols},
                           {stack.stride_bytes / size_of(first.dtype), first.row_stride, first.col_stride},
                           first.device};
  return ArrayArgument(name, all, device).memory;
}

Problem make_problem_of(Operation operation, const Weight& weight, const Activations& activations, MatrixView out,
                        const Epilogue& epilogue, const Context& context) {
  if (const auto* quantized = std::get_if<QuantizedMatrixView>(&weight)) {
    return make_problem(operation, *quantized, activations, out, epilogue, context);
  }
  const auto* floats = std::get_if<ConstMatrixView>(&activations);
  if (floats == nullptr) fail(Error::Kind::type, "quantised activations need a quantised weight");
  const auto* sparse = std::get_if<SparseView>(&weight);
  const Operand factor = sparse != nullptr ? Operand(*sparse) : Operand(std::get<ConstMatrixView>(weight));
  if (operation == Operation::linear) return make_problem(operation, *floats, factor, out, epilogue, context);
  return make_problem(operation, factor, *floats, out, epilogue, context);
}

}  // namespace halftile::detail
