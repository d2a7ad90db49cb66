// Checks a matmul of arrays, broadcasts them as NumPy does, and reduces the call to a Problem.
#include <halftile/batch.hpp>

#include <algorithm>
#include <array>

#include "api/array_arguments.hpp"
#include "api/make_problem.hpp"
#include "api/weights.hpp"

namespace halftile {
namespace {

using detail::Argument;
using detail::Batch;
using detail::fail;
using detail::Problem;
using detail::Shape;
using detail::text_of;

/// An array of matrices, with at least two dimensions.
struct Matrices {
  Matrices(const char* name, const ConstArrayView& view, Device device) {
    const detail::ArrayArgument array(name, view, device);
    first = ConstMatrixView{.data = view.data, .dtype = view.dtype, .device = device};
    memory = array.memory;
    given = shape = array.shape;
    for (const std::int64_t stride : array.strides) stride_bytes.push_back(stride * size_of(view.dtype));
  }

  /// Without `is_stack`, the one weight has no leading dimension.
  Matrices(const StackView& stack, bool is_stack, Device device)
      : first(stack.first), memory(detail::check_stack("a", stack, device)) {
    const ConstMatrixView view = detail::outline_of(first);
    shape = {view.rows, view.cols};
    stride_bytes = {view.row_stride * size_of(view.dtype), view.col_stride * size_of(view.dtype)};
    if (is_stack) {
      shape.insert(shape.begin(), stack.count);
      stride_bytes.insert(stride_bytes.begin(), stack.count > 1 ? stack.stride_bytes : 0);
    }
    given = shape;
  }

  /// Adds a dimension of length 1, with this many after it.
  void insert_axis(int from_end) {
    shape.insert(shape.end() - from_end, 1);
    stride_bytes.insert(stride_bytes.end() - from_end, 0);
  }

  void widen_to(std::size_t rank) {
    while (shape.size() < rank) insert_axis(static_cast<int>(shape.size()));
  }

  [[nodiscard]] std::int64_t rows() const { return shape.end()[-2]; }
  [[nodiscard]] std::int64_t cols() const { return shape.back(); }

  /// The first matrix, taken as rows x cols: a side of length 1 has the stride 0, and so broadcasts.
  [[nodiscard]] Weight member(std::int64_t rows, std::int64_t cols) const {
    Weight weight = first;
    std::visit([&](auto& view) { view.rows = rows, view.cols = cols; }, weight);
    if (auto* dense = std::get_if<ConstMatrixView>(&weight)) {
      dense->row_stride = stride_bytes.end()[-2] / size_of(dense->dtype);
      dense->col_stride = stride_bytes.back() / size_of(dense->dtype);
    }
    return weight;
  }

  Weight first;
  Argument memory{};
  Shape given;  ///< The shape as the caller knows it
  Shape shape;
  Shape stride_bytes;
};

Matrices left_factor(const ArrayOperand& a, Device device) {
  if (const auto* array = std::get_if<ConstArrayView>(&a)) return {"a", *array, device};
  if (const auto* stack = std::get_if<StackView>(&a)) return {*stack, true, device};
  if (const auto* sparse = std::get_if<SparseView>(&a)) return {StackView{*sparse}, false, device};
  return {StackView{std::get<QuantizedMatrixView>(a)}, false, device};
}

/// The leading dimensions of the result. It gives the factors that many too.
Shape broadcast(Matrices& a, Matrices& b) {
  const auto refuse = [&](const auto&... why) {
    fail(Error::Kind::value, "a has the shape ", text_of(a.given), " and b ", text_of(b.given), ": ", why...);
  };
  if (a.shape.empty() || b.shape.empty()) refuse("each needs at least one dimension");
  if (b.shape.size() == 1) b.insert_axis(0);
  a.widen_to(b.shape.size());
  b.widen_to(a.shape.size());
  if (a.cols() != b.rows()) refuse("their inner sizes ", a.cols(), " and ", b.rows(), " differ");
  Shape leading(a.shape.size() - 2);
  for (std::size_t i = 0; i < leading.size(); ++i) {
    if (a.shape[i] != b.shape[i] && a.shape[i] != 1 && b.shape[i] != 1)
      refuse("their leading dimensions do not broadcast");
    leading[i] = a.shape[i] == 1 ? b.shape[i] : a.shape[i];
  }
  return leading;
}

/// A batch in which B stays the same, and the rows of everything else run on, is one taller product. That reads B once.
bool merge_into_rows(Problem& problem) {
  const auto& [count, strides] = problem.batch.axes.at[0];
  if (problem.batch.axes.rank > 1 || problem.a.is_packed() || strides[Batch::kB] != 0) return false;
  ConstMatrixView d = problem.d;
  Problem merged = problem;
  const std::array<std::pair<ConstMatrixView*, Batch::Array>, 4> views{{{&merged.a, Batch::kA},
                                                                        {&d, Batch::kD},
                                                                        {&merged.epilogue.addend, Batch::kAddend},
                                                                        {&merged.epilogue.bias, Batch::kBias}}};
  for (const auto& [view, array] : views) {
    if (problem.m() == 1) view->row_stride = strides[array] / size_of(view->dtype);
    if (view->row_stride * problem.m() * size_of(view->dtype) != strides[array]) return false;
    view->rows *= count;
  }
  // The kernels take a bias by row or by column, and not both.
  if (merged.epilogue.bias.row_stride != 0 && merged.epilogue.bias.col_stride != 0) return false;
  merged.d.rows = d.rows;
  merged.d.row_stride = d.row_stride;
  merged.batch = {};
  problem = merged;
  return true;
}

Problem simplified(Problem problem) {
  if (problem.batch.is_one_product() || merge_into_rows(problem) || problem.a.is_packed()) return problem;
  Problem transposed = problem.transposed();
  return merge_into_rows(transposed) ? transposed.transposed() : problem;
}

}  // namespace

Problem detail::make_problem(const ArrayOperand& left, const ConstArrayView& right, const ArrayView& out,
                             const ArrayEpilogue& terms, const Context& context) {
  const Device device = right.device;
  Matrices a = left_factor(left, device);
  Matrices b("b", right, device);
  const Shape leading = broadcast(a, b);
  Shape shape = leading;
  if (a.given.size() > 1) shape.push_back(a.rows());
  if (b.given.size() > 1) shape.push_back(b.cols());
  detail::ArrayArgument("d", out, device).check_shape(shape);

  // These three are shaped as the caller's result, so they gain the dimensions that a vector did.
  const auto like_result = [&](const char* name, const ConstArrayView& view) {
    Matrices term(name, view, device);
    term.widen_to(shape.size());
    const auto fits = [](std::int64_t size, std::int64_t wanted) { return size == 1 || size == wanted; };
    if (!std::ranges::equal(term.shape, shape, fits)) {
      fail(Error::Kind::value, name, " has the shape ", text_of(term.given), ", but the result has ", text_of(shape));
    }
    if (b.given.size() == 1) term.insert_axis(0);
    if (a.given.size() == 1) term.insert_axis(1);
    return term;
  };
  const Matrices d = like_result("d", out);
  const auto addend = terms.addend ? std::optional(like_result("addend", *terms.addend)) : std::nullopt;
  const auto bias = terms.bias ? std::optional(like_result("bias", *terms.bias)) : std::nullopt;

  // An empty batch has no first member, so empty matrices stand in for the checks of types.
  const bool is_empty = std::ranges::count(leading, 0) > 0;
  const auto [m, n, k] = is_empty ? std::array<std::int64_t, 3>{} : std::array{a.rows(), b.cols(), a.cols()};
  const auto dense = [](const Weight& weight) { return std::get<ConstMatrixView>(weight); };
  Epilogue epilogue{.activation = terms.activation, .alpha = terms.alpha, .beta = terms.beta};
  if (addend) epilogue.addend = dense(addend->member(m, n));
  if (bias && !is_empty) epilogue.bias = dense(bias->member(bias->rows(), bias->cols()));
  const ConstMatrixView result = dense(d.member(m, n));
  Problem problem = detail::make_problem_of(Operation::matmul, a.member(m, k), dense(b.member(k, n)),
                                            {out.data, out.dtype, m, n, result.row_stride, result.col_stride, device},
                                            epilogue, context);
  if (is_empty) return problem;

  const Argument workspace{"the workspace", detail::as_view(context.workspace, device)};
  const bool is_in_place = addend && terms.addend->data == out.data && addend->stride_bytes == d.stride_bytes;
  std::array<const Matrices*, Batch::kArrays> arrays{
      &a, nullptr, &b, &d, addend ? &*addend : nullptr, bias ? &*bias : nullptr};
  for (const Matrices* array : arrays) {
    if (array == nullptr) continue;
    detail::check_disjoint(workspace, array->memory);
    if (array != &d && (array != arrays[Batch::kAddend] || !is_in_place))
      detail::check_disjoint(d.memory, array->memory);
  }
  if (problem.epilogue.addend.data == nullptr) arrays[Batch::kAddend] = nullptr;  // As beta is 0
  std::vector<decltype(Batch::axes)::Axis> axes;
  for (std::size_t i = leading.size(); i-- > 0;) {
    auto& axis = axes.emplace_back();
    axis.size = leading[i];
    for (int array = 0; array < Batch::kArrays; ++array) {
      if (arrays[array] != nullptr) axis.strides[array] = arrays[array]->stride_bytes[i];
    }
  }
  problem.batch.axes = detail::make_axes<Batch::kArrays, Batch::kMostAxes>(axes);
  problem = simplified(problem);
  detail::check_supported(problem);
  return problem;
}

void matmul(const ArrayOperand& a, const ConstArrayView& b, const ArrayView& d, const ArrayEpilogue& epilogue,
            const Context& context) {
  detail::run(detail::make_problem(a, b, d, epilogue, context), context);
}

std::size_t workspace_bytes(const ArrayOperand& a, const ConstArrayView& b, const ArrayView& d,
                            const ArrayEpilogue& epilogue, const Context& context) {
  return detail::workspace_for(detail::make_problem(a, b, d, epilogue, context), context);
}

std::string kernel_name(const ArrayOperand& a, const ConstArrayView& b, const ArrayView& d,
                        const ArrayEpilogue& epilogue, const Context& context) {
  return detail::kernel_for(detail::make_problem(a, b, d, epilogue, context), context);
}

}  // namespace halftile
