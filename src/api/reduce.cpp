// Checks a reduction, and turns it into a ReduceProblem.
#include <halftile/reduce.hpp>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "api/array_arguments.hpp"
#include "api/find_backend.hpp"
#include "core/reduce_problem.hpp"
#include "core/types.hpp"

namespace halftile {
namespace {

using detail::Axes;
using detail::fail;
using detail::ReduceProblem;

constexpr std::array kReductionNames{"sum", "min", "max", "argmin", "argmax", "mean"};

/// For each axis of x, whether it is reduced.
std::vector<bool> checked_axes(const ReducedAxes& axes, std::int64_t rank) {
  std::vector<bool> reduced(rank, !axes.listed);
  if (!axes.listed) return reduced;
  for (const int axis : *axes.listed) {
    if (axis < -rank || axis >= rank) {
      fail(Error::Kind::value, "axis ", axis, " is out of range: x has ", rank, rank == 1 ? " axis" : " axes");
    }
    const std::int64_t index = axis < 0 ? axis + rank : axis;
    if (reduced[index]) fail(Error::Kind::value, "axis ", index, " is given twice");
    reduced[index] = true;
  }
  return reduced;
}

/// The shape of a result, in which the reduced axes are left out or kept with one element.
detail::Shape result_shape(const detail::Shape& shape, const std::vector<bool>& reduced, bool keep) {
  detail::Shape result;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (keep || !reduced[i]) result.push_back(reduced[i] ? 1 : shape[i]);
  }
  return result;
}

template <class Axis>
void sort_by_stride(std::vector<Axis>& list) {
  std::ranges::sort(list, {}, [](const Axis& axis) { return std::abs(axis.strides[0]); });
}

bool gives_index(Reduction reduction) { return reduction == Reduction::argmin || reduction == Reduction::argmax; }

}  // namespace

ReduceProblem detail::make_problem(Reduction reduction, const ConstArrayView& x, const ArrayView& out,
                                   const ReducedAxes& axes, const Context& context) {
  const DType out_dtype = result_dtype(reduction, x.dtype);
  const ArrayArgument input("x", x, x.device);
  const std::vector<bool> reduced = checked_axes(axes, std::ssize(x.shape));
  ReduceProblem problem{reduction, x.dtype, x.data, out.data, {}, {}};

  std::vector<Axes<1>::Axis> along;
  std::vector<Axes<2>::Axis> lines;
  std::int64_t out_stride = 1;
  for (std::int64_t i = std::ssize(x.shape) - 1; i >= 0; --i) {
    if (!reduced[i]) {
      lines.push_back({x.shape[i], {input.strides[i], out_stride}});
      out_stride *= x.shape[i];
    } else if (x.shape[i] > 0 || problem.adds()) {
      along.push_back({x.shape[i], {input.strides[i]}});
    } else {
      fail(Error::Kind::value, kReductionNames.at(static_cast<int>(reduction)), " needs at least one element, but ",
           axes.listed ? concat("axis ", i, " of x") : "x", " is empty");
    }
  }
  sort_by_stride(lines);
  if (!problem.is_float_sum() && !gives_index(reduction)) sort_by_stride(along);
  problem.along = make_axes<1>(along);
  problem.lines = make_axes<2>(lines);
  problem.mean = {problem.along.count, out_dtype};

  const ArrayArgument output("out", out, x.device);
  check_dtype(output.memory, out_dtype);
  output.check_shape(result_shape(x.shape, reduced, /*keep=*/out.shape.size() == x.shape.size()));
  check_context(context);
  const Argument workspace{"the workspace", as_view(context.workspace, x.device)};
  check_disjoint(output.memory, input.memory);
  check_disjoint(workspace, input.memory);
  check_disjoint(workspace, output.memory);
  return problem;
}

DType result_dtype(Reduction reduction, DType input) {
  using enum DType;
  if (reduction > Reduction::mean) fail(Error::Kind::value, "unknown reduction ", static_cast<int>(reduction));
  // The reducers branch on these types, and rely on this refusal.
  constexpr std::array kTypes{f64, f32, f16, bf16, i64, i32, int8, u8, boolean};
  if (std::ranges::find(kTypes, input) == kTypes.end()) {
    fail(Error::Kind::type, "x must be f64, f32, f16, bf16, i64, i32, int8, u8 or boolean, but is ", name(input));
  }
  if (gives_index(reduction)) return i64;
  if (reduction == Reduction::mean) return detail::is_float(input) ? input : f64;
  if (reduction != Reduction::sum || input == f64) return input;
  return detail::is_float(input) ? f32 : i64;
}

void reduce(Reduction reduction, const ConstArrayView& x, const ArrayView& out, const ReducedAxes& axes,
            const Context& context) {
  const ReduceProblem problem = detail::make_problem(reduction, x, out, axes, context);
  const detail::Reducer& reducer = *detail::backend(x.device, detail::Feature::reductions).reducer;
  if (problem.lines.count != 0) reducer.reduce(problem, context);
}

std::size_t workspace_bytes(Reduction reduction, const ConstArrayView& x, const ArrayView& out, const ReducedAxes& axes,
                            const Context& context) {
  const ReduceProblem problem = detail::make_problem(reduction, x, out, axes, context);
  if (problem.lines.count == 0) return 0;
  return detail::Scratch::workspace_for(
      detail::backend(x.device, detail::Feature::reductions).reducer->scratch_bytes(problem, context));
}

}  // namespace halftile
