// Reductions of f64, f32, f16, bf16, i64, i32, int8, u8 and boolean arrays, whole or along some axes.
//
// `out` has the shape of `x` without those axes, or with a size of 1 for each, as under NumPy's `keepdims`. Results
// have the same bits on every device, at any strides and thread count. On a GPU, calls are asynchronous on the
// context's stream and can be captured in a graph.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <utility>
#include <vector>

#include <halftile/array.hpp>
#include <halftile/export.hpp>

namespace halftile {

enum class Reduction : std::uint8_t { sum, min, max, argmin, argmax, mean };

/// All axes as `{}`, one as `1`, or several as `{0, 2}`, in any order. A negative axis counts from the last. An empty
/// vector reduces none, so that each element gives a result.
struct ReducedAxes {
  ReducedAxes() = default;
  ReducedAxes(std::nullopt_t /*all*/) {}
  ReducedAxes(int axis) : listed(std::in_place, 1, axis) {}
  ReducedAxes(std::optional<int> axis) : ReducedAxes(axis ? ReducedAxes(*axis) : ReducedAxes()) {}
  ReducedAxes(std::initializer_list<int> axes) : listed(axes) {}
  ReducedAxes(std::vector<int> axes) : listed(std::move(axes)) {}

  /// Without a list, all axes are reduced.
  std::optional<std::vector<int>> listed;
};

/// The type that `out` must have. A sum is f64 for f64, f32 for the other floats, and i64 for the rest. A mean has the
/// type of a float input, and is f64 for the rest. `min` and `max` have the input's type, and an index is i64.
HALFTILE_API DType result_dtype(Reduction reduction, DType input);

/// Any of the six functions below.
HALFTILE_API void reduce(Reduction reduction, const ConstArrayView& x, const ArrayView& out,
                         const ReducedAxes& axes = {}, const Context& context = {});

/// The size of `Context::workspace` that the call with these arguments needs; often 0. It depends on the shape, type,
/// strides and alignment of `x`, and on the context's threads.
HALFTILE_API std::size_t workspace_bytes(Reduction reduction, const ConstArrayView& x, const ArrayView& out,
                                         const ReducedAxes& axes = {}, const Context& context = {});

/// Adds neighbours in row-major order, then neighbouring sums, and so on. An empty sum is 0. Integers wrap at
/// 64 bits.
inline void sum(const ConstArrayView& x, const ArrayView& out, const ReducedAxes& axes = {},
                const Context& context = {}) {
  reduce(Reduction::sum, x, out, axes, context);
}

/// The sum divided by the count, or NaN for no elements. Integers do not wrap.
inline void mean(const ConstArrayView& x, const ArrayView& out, const ReducedAxes& axes = {},
                 const Context& context = {}) {
  reduce(Reduction::mean, x, out, axes, context);
}

/// NaN if there is one. -0 is less than +0.
inline void min(const ConstArrayView& x, const ArrayView& out, const ReducedAxes& axes = {},
                const Context& context = {}) {
  reduce(Reduction::min, x, out, axes, context);
}

inline void max(const ConstArrayView& x, const ArrayView& out, const ReducedAxes& axes = {},
                const Context& context = {}) {
  reduce(Reduction::max, x, out, axes, context);
}

/// The index of the first NaN, else of the first least element. Over several axes it counts in row-major order.
inline void argmin(const ConstArrayView& x, const ArrayView& out, const ReducedAxes& axes = {},
                   const Context& context = {}) {
  reduce(Reduction::argmin, x, out, axes, context);
}

inline void argmax(const ConstArrayView& x, const ArrayView& out, const ReducedAxes& axes = {},
                   const Context& context = {}) {
  reduce(Reduction::argmax, x, out, axes, context);
}

}  // namespace halftile
