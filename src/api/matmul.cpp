// Checks a matmul or linear call, and reduces it to a Problem.
#include <halftile/matmul.hpp>

#include <initializer_list>
#include <tuple>

#include "api/arguments.hpp"
#include "api/find_backend.hpp"
#include "api/make_problem.hpp"
#include "core/fail.hpp"

namespace halftile {
namespace {

using detail::Argument;
using detail::fail;
using detail::make_problem;
using detail::Problem;
using detail::shape_of;

/// One side of a product, in the caller's orientation.
struct CheckedFactor {
  CheckedFactor(const char* name, const Operand& operand, Device device) {
    if (const auto* packed = std::get_if<SparseView>(&operand)) {
      memory = detail::check_sparse(name, *packed, device);
      view = {{packed->data, packed->dtype, packed->rows, packed->cols, 0, 0, device}, detail::Sparsity::two_of_four};
    } else {
      view = std::get<ConstMatrixView>(operand);
      memory = {name, view};
      detail::check_input(memory, device);
      detail::check_multipliable(name, view.dtype, device);
    }
  }

  detail::Factor view;
  Argument memory{};
};

const detail::Multiplier& multiplier(Device device) { return *detail::backend(device).multiplier; }

void check_types(const CheckedFactor& a, const CheckedFactor& b, const Argument& result, Operation operation) {
  const DType a_type = a.view.dtype;
  const DType b_type = b.view.dtype;
  detail::Support support = multiplier(result.view.device).supports(Problem{a.view, b.view, {}}.formats());
  // In a dense matmul either side can be the weight, but a layer's weight is never the wider.
  if (operation == Operation::linear && size_of(a_type) > size_of(b_type)) support = {"give both one type"};
  if (!support) {
    fail(Error::Kind::type, a.memory.name, " is ", name(a_type), " and ", b.memory.name, " is ", name(b_type), ": ",
         support.reason);
  }
  const DType wider = a_type == b_type ? a_type : DType::f32;
  if (result.view.dtype != wider && result.view.dtype != DType::f32) {
    fail(Error::Kind::type, result.name, " must be ", name(wider), wider == DType::f32 ? "" : " or f32", ", but is ",
         name(result.view.dtype));
  }
  detail::check_float(result.name, result.view.dtype);  // All that an epilogue can write.
}

void check_term(const Argument& term, const Problem& problem) {
  detail::check_input(term, problem.d.device);
  const DType dtype = term.view.dtype;
  if (dtype != problem.a.dtype && dtype != problem.b.dtype && dtype != problem.d.dtype) {
    fail(Error::Kind::type, term.name, " is ", name(dtype), ", but must have the type of the inputs (",
         name(problem.a.dtype), ") or of the result (", name(problem.d.dtype), ")");
  }
  detail::check_float(term.name, dtype);  // All that an epilogue can read, whatever the kernels multiply.
}

ConstMatrixView broadcast_bias(ConstMatrixView bias, const ConstMatrixView& result) {
  const bool is_row = bias.rows == 1 && (bias.cols == 1 || bias.cols == result.cols);
  if (!is_row && (bias.cols != 1 || bias.rows != result.rows)) {
    fail(Error::Kind::value, "bias must be 1x", result.cols, " or ", result.rows, "x1 to broadcast over the ",
         shape_of(result), " result, but is ", shape_of(bias));
  }
  if (bias.rows == 1) bias.row_stride = 0;
  if (bias.cols == 1) bias.col_stride = 0;
  bias.rows = result.rows;
  bias.cols = result.cols;
  return bias;
}

/// An empty result needs no kernel. Choosing one for a single element still refuses an absent device or a wrong name.
bool needs_kernel(const Problem& problem, const Context& context) {
  if (!detail::is_empty(problem.d)) return true;
  const MatrixView one{.dtype = DType::f16, .rows = 1, .cols = 1, .device = problem.d.device};
  const Context kernel{.kernel = context.kernel.substr(0, context.kernel.find(':'))};
  std::ignore = multiplier(one.device).kernel_name({ConstMatrixView(one), ConstMatrixView(one), one}, kernel);
  return false;
}

void run(Problem problem, const Context& context) {
  // With K = 0 the factors may be null. Kernels read nothing of them, but do add offsets, which null does not allow.
  // The stand-in is aligned, as null is, so a back end chooses as it did for `workspace_bytes` and `kernel_name`.
  alignas(256) static constexpr std::byte kNeverRead{};
  for (detail::Factor* factor : {&problem.a, &problem.b}) {
    if (factor->data == nullptr) factor->data = &kNeverRead;
  }
  if (needs_kernel(problem, context)) multiplier(problem.d.device).multiply(problem, context);
}

}  // namespace

Problem detail::make_problem(Operation operation, const Operand& first, const Operand& second, MatrixView out,
                             const Epilogue& epilogue, const Context& context) {
  const bool is_linear = operation == Operation::linear;
  const auto canonical = [&](const auto& view) { return is_linear ? view.transposed() : view; };
  const Device device = std::visit([](const auto& view) { return view.device; }, first);
  const CheckedFactor a(is_linear ? "weight" : "a", is_linear ? second : first, device);
  const CheckedFactor b(is_linear ? "x" : "b", is_linear ? first : second, device);
  const Argument result{is_linear ? "y" : "d", out};
  if (b.view.is_packed())
    fail(Error::Kind::type, b.memory.name, " must be dense: only ", a.memory.name, " can be sparse");
  if (static_cast<int>(epilogue.activation) > static_cast<int>(Activation::silu)) {
    fail(Error::Kind::value, "unknown activation ", static_cast<int>(epilogue.activation));
  }
  check_context(context);
  check_output(result, device);
  check_types(a, b, result, operation);

  Problem problem{a.view,
                  canonical(ConstMatrixView(b.view)),
                  canonical(out),
                  {{}, {}, epilogue.alpha, epilogue.beta, epilogue.activation}};
  if (a.view.cols != problem.k()) {
    fail(Error::Kind::value, a.memory.name, " is ", shape_of(a.view), " and ", b.memory.name, " is ", shape_of(b.view),
         ": their inner sizes ", a.view.cols, " and ", problem.k(), " differ");
  }
  const ConstMatrixView expected = canonical(ConstMatrixView{.rows = a.view.rows, .cols = problem.b.cols});
  check_shape(result, expected.rows, expected.cols);

  const Argument workspace{"the workspace", as_view(context.workspace, device)};
  check_disjoint(workspace, result);
  for (const Argument& input : {a.memory, b.memory}) {
    check_disjoint(result, input);
    check_disjoint(workspace, input);
  }
  if (epilogue.addend) {
    const Argument addend{"addend", *epilogue.addend};
    check_term(addend, problem);
    check_shape(addend, out.rows, out.cols);
    check_same_or_disjoint(result, addend);
    check_disjoint(workspace, addend);
    if (epilogue.beta != 0) problem.epilogue.addend = canonical(addend.view);
  }
  if (epilogue.bias) {
    const Argument bias{"bias", *epilogue.bias};
    check_term(bias, problem);
    problem.epilogue.bias = canonical(broadcast_bias(bias.view, out));
    check_disjoint(result, bias);
    check_disjoint(workspace, bias);
  }
  return problem;
}

void matmul(const Operand& a, ConstMatrixView b, MatrixView d, const Epilogue& epilogue, const Context& context) {
  run(make_problem(Operation::matmul, a, b, d, epilogue, context), context);
}

void linear(ConstMatrixView x, const Operand& weight, MatrixView y, const Epilogue& epilogue, const Context& context) {
  run(make_problem(Operation::linear, x, weight, y, epilogue, context), context);
}

std::size_t workspace_bytes(Operation operation, const Operand& first, const Operand& second, MatrixView result,
                            const Epilogue& epilogue, const Context& context) {
  const Problem problem = make_problem(operation, first, second, result, epilogue, context);
  if (!needs_kernel(problem, context)) return 0;
  return detail::Scratch::workspace_for(multiplier(result.device).scratch_bytes(problem, context));
}

std::string kernel_name(Operation operation, const Operand& first, const Operand& second, MatrixView result,
                        const Epilogue& epilogue, const Context& context) {
  const Problem problem = make_problem(operation, first, second, result, epilogue, context);
  return needs_kernel(problem, context) ? multiplier(result.device).kernel_name(problem, context) : "none";
}

std::vector<std::string> kernels(Device device) { return multiplier(device).kernels(); }

}  // namespace halftile
