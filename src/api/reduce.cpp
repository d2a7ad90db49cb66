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

constexpr std::array kReductionNames{"sum", "min", "max", "argmin", "argmax"};

std::int64_t checked_axis(int axis, std::int64_t rank) {
  if (axis < -rank || axis >= rank) {
    fail(Error::Kind::value, "axis ", axis, " is out of range: x has ", rank, rank == 1 ? " axis" : " axes");
  }
  return axis < 0 ? axis + rank : axis;
}

template <class Axis>
void sort_by_stride(std::vector<Axis>& list) {
  std::ranges::sort(list, {}, [](const Axis& axis) { return std::abs(axis.strides[0]); });
}

bool depends_on_order(Reduction reduction, DType dtype) {
  if (reduction == Reduction::sum) return detail::is_float(dtype);
  return reduction == Reduction::argmin || reduction == Reduction::argmax;
}

}  // namespace

ReduceProblem detail::make_problem(Reduction reduction, const ConstArrayView& x, const ArrayView& out,
                                   std::optional<int> axis, const Context& context) {
  const DType out_dtype = result_dtype(reduction, x.dtype);
  const ArrayArgument input("x", x, x.device);
  const std::int64_t reduced = axis ? checked_axis(*axis, std::ssize(x.shape)) : -1;

  std::vector<Axes<1>::Axis> along;
  std::vector<Axes<2>::Axis> lines;
  Shape out_shape;
  std::int64_t out_stride = 1;
  for (std::int64_t i = std::ssize(x.shape) - 1; i >= 0; --i) {
    if (!axis || i == reduced) {
      along.push_back({x.shape[i], {input.strides[i]}});
    } else {
      lines.push_back({x.shape[i], {input.strides[i], out_stride}});
      out_shape.insert(out_shape.begin(), x.shape[i]);
      out_stride *= x.shape[i];
    }
  }
  sort_by_stride(lines);
  if (!depends_on_order(reduction, x.dtype)) sort_by_stride(along);
  const ReduceProblem problem{reduction, x.dtype, x.data, out.data, make_axes<1>(along), make_axes<2>(lines)};
  if (problem.along.count == 0 && reduction != Reduction::sum) {
    fail(Error::Kind::value, kReductionNames.at(static_cast<int>(reduction)), " needs at least one element, but ",
         axis ? concat("axis ", *axis, " of x") : "x", " is empty");
  }

  const ArrayArgument output("out", out, x.device);
  check_dtype(output.memory, out_dtype);
  output.check_shape(out_shape);
  check_context(context);
  const Argument workspace{"the workspace", as_view(context.workspace, x.device)};
  check_disjoint(output.memory, input.memory);
  check_disjoint(workspace, input.memory);
  check_disjoint(workspace, output.memory);
  return problem;
}

DType result_dtype(Reduction reduction, DType input) {
  if (reduction > Reduction::argmax) fail(Error::Kind::value, "unknown reduction ", static_cast<int>(reduction));
  // The reducers branch on these five types, and rely on this refusal.
  if (!detail::is_standard_float(input) && input != DType::i32 && input != DType::u8) {
    fail(Error::Kind::type, "x must be f32, f16, bf16, i32 or u8, but is ", name(input));
  }
  if (reduction == Reduction::min || reduction == Reduction::max) return input;
  return reduction == Reduction::sum && detail::is_float(input) ? DType::f32 : DType::i64;
}

void reduce(Reduction reduction, const ConstArrayView& x, const ArrayView& out, std::optional<int> axis,
            const Context& context) {
  const ReduceProblem problem = detail::make_problem(reduction, x, out, axis, context);
  const detail::Reducer& reducer = *detail::backend(x.device, detail::Feature::reductions).reducer;
  if (problem.lines.count != 0) reducer.reduce(problem, context);
}

std::size_t workspace_bytes(Reduction reduction, const ConstArrayView& x, const ArrayView& out, std::optional<int> axis,
                            const Context& context) {
  const ReduceProblem problem = detail::make_problem(reduction, x, out, axis, context);
  if (problem.lines.count == 0) return 0;
  return detail::Scratch::workspace_for(
      detail::backend(x.device, detail::Feature::reductions).reducer->scratch_bytes(problem, context));
}

}  // namespace halftile
