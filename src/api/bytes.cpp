// Checks the calls of halftile/packed.hpp, and turns them into a MapProblem or a MatchProblem.
#include <halftile/packed.hpp>

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "api/array_arguments.hpp"
#include "api/find_backend.hpp"
#include "core/bytes_problem.hpp"
#include "core/types.hpp"

namespace halftile {
namespace {

using detail::Argument;
using detail::ArrayArgument;
using detail::ByteFunction;
using detail::fail;
using detail::MapProblem;
using packed::Accumulator;

struct Parameter {
  const char* name;
  const ConstArrayView* view;  ///< Null for a constant
  DType dtype;
  std::uint32_t constant = 0;
};

const ConstArrayView* if_present(const Accumulator& acc) { return acc ? &*acc : nullptr; }

/// The first parameter sets the shape and the device.
void run(MapProblem problem, std::initializer_list<Parameter> parameters, const ArrayView& out, DType out_dtype,
         const Context& context) {
  const ConstArrayView& first = *parameters.begin()->view;
  const ArrayArgument output("out", out, first.device);
  std::vector<detail::Axes<MapProblem::kInputs>::Axis> axes(first.shape.size());
  for (int input = 0; const Parameter& parameter : parameters) {
    problem.inputs[input] = {nullptr, parameter.dtype, parameter.constant};
    if (parameter.view != nullptr) {
      const ArrayArgument array(parameter.name, *parameter.view, first.device);
      detail::check_dtype(array.memory, parameter.dtype);
      array.check_shape(first.shape);
      const bool in_place = parameter.view->data == out.data && size_of(parameter.dtype) == size_of(out.dtype) &&
                            array.strides == output.strides;
      if (!in_place) detail::check_disjoint(output.memory, array.memory);
      problem.inputs[input].data = parameter.view->data;
      for (std::size_t i = 0; i < axes.size(); ++i) {
        axes.rbegin()[i].size = array.shape[i];
        axes.rbegin()[i].strides[input] = array.strides[i];
      }
    }
    ++input;
  }
  detail::check_dtype(output.memory, out_dtype);
  output.check_shape(first.shape);
  detail::check_context(context);
  problem.output = out.data;
  problem.output_dtype = out_dtype;
  problem.axes = detail::make_axes<MapProblem::kInputs>(axes);
  const detail::ByteMath& math = *detail::backend(first.device, detail::Feature::byte_math).byte_math;
  if (problem.axes.count != 0) math.map(problem, context);
}

void accumulate(const MapProblem& problem, const ConstArrayView& a, const ConstArrayView& b, const Accumulator& acc,
                const ArrayView& out, DType out_dtype, const Context& context) {
  const Parameter first =
      out_dtype == DType::u64 ? Parameter{"window", &a, DType::u64} : Parameter{"a", &a, DType::u32};
  run(problem, {first, {"b", &b, DType::u32}, {"acc", if_present(acc), out_dtype}}, out, out_dtype, context);
}

/// The radius, less what would only reach outside the image.
int checked_radius(const BlockSearch& search, const ConstMatrixView& image) {
  if (search.block != 8 && search.block != 16) fail(Error::Kind::value, "block must be 8 or 16, but is ", search.block);
  if (search.radius < 0) fail(Error::Kind::value, "radius must be 0 or more, but is ", search.radius);
  const std::int64_t radius = std::min<std::int64_t>(search.radius, std::max(image.rows, image.cols));
  if (radius > detail::MatchProblem::kMaxRadius) {
    fail(Error::Kind::value, "radius must be at most ", detail::MatchProblem::kMaxRadius, ", but is ", search.radius);
  }
  return static_cast<int>(radius);
}

}  // namespace

void packed::sad_u8(const ConstArrayView& a, const ConstArrayView& b, const Accumulator& acc, const ArrayView& out,
                    const Context& context) {
  accumulate({ByteFunction::sad}, a, b, acc, out, DType::u32, context);
}

void packed::sad_hi_u8(const ConstArrayView& a, const ConstArrayView& b, const Accumulator& acc, const ArrayView& out,
                       const Context& context) {
  accumulate({ByteFunction::sad_hi}, a, b, acc, out, DType::u32, context);
}

void packed::msad_u8(const ConstArrayView& a, const ConstArrayView& b, const Accumulator& acc, const ArrayView& out,
                     const Context& context) {
  accumulate({ByteFunction::msad}, a, b, acc, out, DType::u32, context);
}

void packed::qsad_pk_u16_u8(const ConstArrayView& window, const ConstArrayView& b, const Accumulator& acc,
                            const ArrayView& out, const Context& context) {
  accumulate({ByteFunction::qsad}, window, b, acc, out, DType::u64, context);
}

void packed::mqsad_pk_u16_u8(const ConstArrayView& window, const ConstArrayView& b, const Accumulator& acc,
                             const ArrayView& out, const Context& context) {
  accumulate({ByteFunction::mqsad}, window, b, acc, out, DType::u64, context);
}

void packed::udot4(const ConstArrayView& a, const ConstArrayView& b, const Accumulator& acc, const ArrayView& out,
                   bool clamp, const Context& context) {
  accumulate({ByteFunction::udot4, clamp}, a, b, acc, out, DType::u32, context);
}

void packed::sdot4(const ConstArrayView& a, const ConstArrayView& b, const Accumulator& acc, const ArrayView& out,
                   bool clamp, const Context& context) {
  accumulate({ByteFunction::sdot4, clamp}, a, b, acc, out, DType::i32, context);
}

void packed::fdot2(const ConstArrayView& a, const ConstArrayView& b, const Accumulator& acc, const ArrayView& out,
                   const Context& context) {
  accumulate({ByteFunction::fdot2}, a, b, acc, out, DType::f32, context);
}

void packed::cvt_pk_u8_f32(const ConstArrayView& x, const std::variant<int, ConstArrayView>& byte,
                           const std::optional<ConstArrayView>& word, const ArrayView& out, const Context& context) {
  Parameter position{"byte", std::get_if<ConstArrayView>(&byte), DType::u32};
  if (const int* constant = std::get_if<int>(&byte)) {
    if (*constant < 0 || *constant > 3) fail(Error::Kind::value, "byte must be 0 to 3, but is ", *constant);
    position.constant = *constant;
  }
  run({ByteFunction::cvt_pk}, {{"x", &x, DType::f32}, position, {"word", if_present(word), DType::u32}}, out,
      DType::u32, context);
}

void quantize_u8(const ConstArrayView& x, const ArrayView& out, float scale, int zero_point, const Context& context) {
  if (!detail::is_standard_float(x.dtype))
    fail(Error::Kind::type, "x must be f32, f16 or bf16, but is ", name(x.dtype));
  if (!std::isfinite(scale) || scale <= 0)
    fail(Error::Kind::value, "scale must be positive and finite, but is ", scale);
  if (zero_point < 0 || zero_point > 255) fail(Error::Kind::value, "zero_point must be 0 to 255, but is ", zero_point);
  run({.function = ByteFunction::quantize, .scale = scale, .zero_point = static_cast<float>(zero_point)},
      {{"x", &x, x.dtype}}, out, DType::u8, context);
}

void match_blocks(ConstMatrixView current, ConstMatrixView reference, const ArrayView& offsets, const ArrayView& costs,
                  const BlockSearch& search, const Context& context) {
  const Argument images[] = {{"current", current}, {"reference", reference}};
  for (const Argument& image : images) {
    detail::check_input(image, current.device);
    detail::check_dtype(image, DType::u8);
    detail::check_shape(image, current.rows, current.cols);
  }
  const detail::MatchProblem problem{current,
                                     reference,
                                     static_cast<std::int32_t*>(offsets.data),
                                     static_cast<std::int32_t*>(costs.data),
                                     search.block,
                                     checked_radius(search, current),
                                     search.masked};
  const ArrayArgument results[] = {{"offsets", offsets, current.device}, {"costs", costs, current.device}};
  results[0].check_shape({problem.block_rows(), problem.block_cols(), 2});
  results[1].check_shape({problem.block_rows(), problem.block_cols()});
  for (const ArrayArgument& result : results) {
    detail::check_dtype(result.memory, DType::i32);
    for (const Argument& image : images) detail::check_disjoint(result.memory, image);
  }
  detail::check_disjoint(results[0].memory, results[1].memory);
  detail::check_context(context);
  const detail::ByteMath& math = *detail::backend(current.device, detail::Feature::byte_math).byte_math;
  if (!detail::is_empty(current)) math.match(problem, context);
}

}  // namespace halftile
