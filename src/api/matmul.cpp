// Checks a matmul or linear call, and reduces it to a Problem.
#include <halftile/matmul.hpp>

#include <initializer_list>
#include <tuple>

#include "api/arguments.hpp"
#include "api/find_backend.hpp"
#include "api/make_problem.hpp"
#include "api/quantized_arguments.hpp"
#include "core/fail.hpp"

namespace halftile {
namespace {

using detail::Argument;
using detail::fail;
using detail::kernel_for;
using detail::make_problem;
using detail::Problem;
using detail::run;
using detail::shape_of;
using detail::workspace_for;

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

  CheckedFactor(const char* name, const QuantizedMatrixView& weight)
      : view(weight), memory(detail::check_prepacked(name, weight, weight.device)) {}

  CheckedFactor(const char* name, const QuantizedView& quantized, Device device)
      : view(quantized.codes), memory{name, view} {
    detail::check_input(memory, device);
    const auto parts = detail::check_quantized(quantized, device);
    scales = parts[1];
    zero_points = parts[2];
  }

  detail::Factor view;
  Argument memory{};
  Argument scales{};
  Argument zero_points{};
};

const detail::Multiplier& multiplier(Device device) { return *detail::backend(device).multiplier; }

/// For a result that is to hold the exact sums of int8 codes.
void check_sums(const Problem& problem, const Argument& result, const Epilogue& epilogue) {
  if (epilogue.addend || epilogue.bias || epilogue.alpha != 1 || epilogue.activation != Activation::none) {
    fail(Error::Kind::value, result.name, " is i32, which takes no epilogue: make it a float type");
  }
  if (problem.k() > detail::kMaxInt8Depth) {
    fail(Error::Kind::value, result.name, " is i32, which sums of more than ", detail::kMaxInt8Depth,
         " products could overflow, but the inner size is ", problem.k(), ": make it a float type");
  }
}

void check_types(const Problem& problem, const CheckedFactor& a, const CheckedFactor& b, const Argument& result,
                 Operation operation) {
  const DType a_type = a.view.dtype;
  const DType b_type = b.view.dtype;
  const DType d_type = result.view.dtype;
  detail::Support support = multiplier(result.view.device).supports(problem.formats());
  // In a dense matmul either side can be the weight, but a layer's weight is never the wider.
  if (operation == Operation::linear && size_of(a_type) > size_of(b_type)) support = {"give both one type"};
  if (!support) {
    fail(Error::Kind::type, a.memory.name, " is ", name(a_type), " and ", b.memory.name, " is ", name(b_type), ": ",
         support.reason);
  }
  if (b_type == DType::int8 && d_type == DType::i32) return;
  const DType wider = a_type == b_type || detail::is_code(a_type) ? b_type : DType::f32;
  if (!detail::is_code(wider) && d_type != wider && d_type != DType::f32) {
    fail(Error::Kind::type, result.name, " must be ", name(wider), wider == DType::f32 ? "" : " or f32", ", but is ",
         name(d_type));
  }
  detail::check_float(result.name, d_type);  // All that an epilogue can write.
}

void check_term(const Argument& term, const Problem& problem) {
  detail::check_input(term, problem.d.device);
  const DType dtype = term.view.dtype;
  const DType inputs = detail::is_code(problem.a.dtype) ? problem.b.dtype : problem.a.dtype;
  if (detail::is_code(inputs)) {
    // Such inputs suggest no type, but only the epilogues for f32 results read another than their own.
    if (problem.d.dtype != DType::f32 && dtype != problem.d.dtype) {
      fail(Error::Kind::type, term.name, " is ", name(dtype),
           ", but with 8-bit activations it must have the type of the result (", name(problem.d.dtype),
           "), unless that is f32");
    }
  } else if (dtype != inputs && dtype != problem.b.dtype && dtype != problem.d.dtype) {
    fail(Error::Kind::type, term.name, " is ", name(dtype), ", but must have the type of the inputs (", name(inputs),
         ") or of the result (", name(problem.d.dtype), ")");
  }
  detail::check_float(term.name, dtype);  // All that an epilogue can read, whatever the kernels multiply.
}

/// `tokens` has a row for each.
void set_activation_scales(detail::Quantization& quantization, const QuantizedView& tokens) {
  const Granularity granularity = tokens.granularity;
  const bool is_fp8 = tokens.codes.dtype == DType::fp8;
  const bool has_one_scale = tokens.scales.cols <= 1 && (granularity.rows == 1 || tokens.scales.rows <= 1);
  if (!has_one_scale && !(is_fp8 && granularity == Granularity::group(detail::kFp8Block))) {
    fail(Error::Kind::value, "no kernel takes ", name(tokens.codes.dtype), " activations ",
         detail::describe(granularity), ": quantise them by tensor", is_fp8 ? ", in groups of 128" : "", " or by row");
  }
  const auto for_each_token = [&](ConstMatrixView view) {
    if (view.rows == 1) view.row_stride = 0;
    view.rows = tokens.codes.rows;
    return view.transposed();
  };
  // With K = 0, groups have no scale at all.
  if (tokens.scales.cols > 0) quantization.b_scales = for_each_token(tokens.scales);
  if (tokens.scales.cols > 0 && tokens.zero_points) quantization.b_zero_points = for_each_token(*tokens.zero_points);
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

/// A quantised product with K = 0 has no scales to read, and equals any other such product.
Problem without_empty_codes(Problem problem) {
  if (problem.k() > 0 || !detail::is_code(problem.a.dtype)) return problem;
  problem.a = ConstMatrixView{.dtype = DType::f16, .rows = problem.m(), .device = problem.d.device};
  if (problem.d.dtype == DType::bf16) problem.a.dtype = DType::bf16;
  problem.b = ConstMatrixView{.dtype = problem.a.dtype, .cols = problem.n(), .device = problem.d.device};
  if (problem.d.dtype == DType::i32) problem.d.dtype = DType::f32;  // Zero has the same bits.
  problem.quantization = {};
  return problem;
}

/// What the two kinds of weight share, once their operands have passed their own checks.
Problem assemble(Operation operation, const CheckedFactor& a, const CheckedFactor& b,
                 const detail::Quantization& quantization, MatrixView out, const Epilogue& epilogue,
                 const Context& context) {
  const bool is_linear = operation == Operation::linear;
  const auto canonical = [&](const auto& view) { return is_linear ? view.transposed() : view; };
  const Device device = a.view.device;
  const Argument result{is_linear ? "the result y" : "the result d", out};
  if (b.view.is_packed())
    fail(Error::Kind::type, b.memory.name, " must be dense: only ", a.memory.name, " can be sparse");
  if (static_cast<int>(epilogue.activation) > static_cast<int>(Activation::silu)) {
    fail(Error::Kind::value, "unknown activation ", static_cast<int>(epilogue.activation));
  }
  detail::check_context(context);
  detail::check_output(result, device);

  Problem problem{a.view,
                  canonical(ConstMatrixView(b.view)),
                  canonical(out),
                  {{}, {}, epilogue.alpha, epilogue.beta, epilogue.activation},
                  quantization};
  check_types(problem, a, b, result, operation);
  if (out.dtype == DType::i32) check_sums(problem, result, epilogue);
  if (a.view.cols != problem.k()) {
    fail(Error::Kind::value, a.memory.name, " is ", shape_of(a.view), " and ", b.memory.name, " is ", shape_of(b.view),
         ": their inner sizes ", a.view.cols, " and ", problem.k(), " differ");
  }
  const ConstMatrixView expected = canonical(ConstMatrixView{.rows = a.view.rows, .cols = problem.b.cols});
  check_shape(result, expected.rows, expected.cols);

  const Argument workspace{"the workspace", detail::as_view(context.workspace, device)};
  check_disjoint(workspace, result);
  for (const Argument& input : {a.memory, b.memory, b.scales, b.zero_points}) {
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
  detail::check_supported(problem);
  return problem;
}

}  // namespace

void detail::check_supported(const Problem& problem) {
  const Support support = multiplier(problem.d.device).supports(problem);
  if (!support) fail(Error::Kind::device, name(problem.d.device), " ", support.reason);
}

void detail::run(Problem problem, const Context& context) {
  // With K = 0 the factors may be null. Kernels read nothing of them, but do add offsets, which null does not allow.
  // The stand-in is aligned, as null is, so a back end chooses as it did for `workspace_bytes` and `kernel_name`.
  alignas(256) static constexpr std::byte kNeverRead{};
  for (detail::Factor* factor : {&problem.a, &problem.b}) {
    if (factor->data == nullptr) factor->data = &kNeverRead;
  }
  if (problem.k() == 0) problem.batch.up = &kNeverRead;
  if (needs_kernel(problem, context)) multiplier(problem.d.device).multiply(problem, context);
}

std::size_t detail::workspace_for(const Problem& problem, const Context& context) {
  if (!needs_kernel(problem, context)) return 0;
  return detail::Scratch::workspace_for(multiplier(problem.d.device).scratch_bytes(problem, context));
}

std::string detail::kernel_for(const Problem& problem, const Context& context) {
  return needs_kernel(problem, context) ? multiplier(problem.d.device).kernel_name(problem, context) : "none";
}

Problem detail::make_problem(Operation operation, const Operand& first, const Operand& second, MatrixView out,
                             const Epilogue& epilogue, const Context& context) {
  const bool is_linear = operation == Operation::linear;
  const Device device = std::visit([](const auto& view) { return view.device; }, first);
  const CheckedFactor a(is_linear ? "weight" : "a", is_linear ? second : first, device);
  const CheckedFactor b(is_linear ? "x" : "b", is_linear ? first : second, device);
  return assemble(operation, a, b, {}, out, epilogue, context);
}

Problem detail::make_problem(Operation operation, const QuantizedMatrixView& weight, const Activations& activations,
                             MatrixView out, const Epilogue& epilogue, const Context& context) {
  const bool is_linear = operation == Operation::linear;
  const char* const b_name = is_linear ? "x" : "b";
  const auto* quantized = std::get_if<QuantizedView>(&activations);
  const CheckedFactor a(is_linear ? "weight" : "a", weight);
  const CheckedFactor b = quantized != nullptr
                              ? CheckedFactor(b_name, *quantized, weight.device)
                              : CheckedFactor(b_name, std::get<ConstMatrixView>(activations), weight.device);
  Quantization quantization{.a = weight.format, .fast_accumulation = context.fast_accumulation};
  if (quantized != nullptr) set_activation_scales(quantization, is_linear ? *quantized : quantized->transposed());
  return without_empty_codes(assemble(operation, a, b, quantization, out, epilogue, context));
}

void matmul(const Operand& a, ConstMatrixView b, MatrixView d, const Epilogue& epilogue, const Context& context) {
  run(make_problem(Operation::matmul, a, b, d, epilogue, context), context);
}

void linear(ConstMatrixView x, const Operand& weight, MatrixView y, const Epilogue& epilogue, const Context& context) {
  run(make_problem(Operation::linear, x, weight, y, epilogue, context), context);
}

void matmul(const QuantizedMatrixView& a, const Activations& b, MatrixView d, const Epilogue& epilogue,
            const Context& context) {
  run(make_problem(Operation::matmul, a, b, d, epilogue, context), context);
}

void linear(const Activations& x, const QuantizedMatrixView& weight, MatrixView y, const Epilogue& epilogue,
            const Context& context) {
  run(make_problem(Operation::linear, weight, x, y, epilogue, context), context);
}

std::size_t workspace_bytes(Operation operation, const Operand& first, const Operand& second, MatrixView result,
                            const Epilogue& epilogue, const Context& context) {
  return workspace_for(make_problem(operation, first, second, result, epilogue, context), context);
}

std::size_t workspace_bytes(Operation operation, const QuantizedMatrixView& weight, const Activations& activations,
                            MatrixView result, const Epilogue& epilogue, const Context& context) {
  return workspace_for(make_problem(operation, weight, activations, result, epilogue, context), context);
}

std::string kernel_name(Operation operation, const Operand& first, const Operand& second, MatrixView result,
                        const Epilogue& epilogue, const Context& context) {
  return kernel_for(make_problem(operation, first, second, result, epilogue, context), context);
}

std::string kernel_name(Operation operation, const QuantizedMatrixView& weight, const Activations& activations,
                        MatrixView result, const Epilogue& epilogue, const Context& context) {
  return kernel_for(make_problem(operation, weight, activations, result, epilogue, context), context);
}

std::vector<std::string> kernels(Device device) { return multiplier(device).kernels(); }

}  // namespace halftile
