// Reductions of f32, f16, bf16, i32 and u8 arrays, whole or along one axis.
//
// `out` has the shape of `x` without that axis, or the empty shape. A negative axis counts from the last. Results have
// the same bits on every device, at any strides and thread count. On a GPU, calls are asynchronous on the context's
// stream and can be captured in a graph.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include <halftile/array.hpp>
#include <halftile/export.hpp>

namespace halftile {

enum class Reduction : std::uint8_t { sum, min, max, argmin, argmax };

/// The type that `out` must have: f32 or i64 for a sum, the input's for `min` and `max`, and i64 for an index.
HALFTILE_API DType result_dtype(Reduction reduction, DType input);

/// Any of the five functions below.
HALFTILE_API void reduce(Reduction reduction, const ConstArrayView& x, const ArrayView& out,
                         std::optional<int> axis = {}, const Context& context = {});

/// The size of `Context::workspace` that the call with these arguments needs; often 0. It depends on the shape, type,
/// strides and alignment of `x`, and on the context's threads.
HALFTILE_API std::size_t workspace_bytes(Reduction reduction, const ConstArrayView& x, const ArrayView& out,
                                         std::optional<int> axis = {}, const Context& context = {});

/// Adds neighbours in row-major order, then neighbouring sums, and so on. An empty sum is 0.
inline void sum(const ConstArrayView& x, const ArrayView& out, std::optional<int> axis = {},
                const Context& context = {}) {
  reduce(Reduction::sum, x, out, axis, context);
}

/// NaN if there is one. -0 is less than +0.
inline void min(const ConstArrayView& x, const ArrayView& out, std::optional<int> axis = {},
                const Context& context = {}) {
  reduce(Reduction::min, x, out, axis, context);
}

inline void max(const ConstArrayView& x, const ArrayView& out, std::optional<int> axis = {},
                const Context& context = {}) {
  reduce(Reduction::max, x, out, axis, context);
}

/// The index of the first NaN, else of the first least element. Without an axis it counts in row-major order.
inline void argmin(const ConstArrayView& x, const ArrayView& out, std::optional<int> axis = {},
                   const Context& context = {}) {
  reduce(Reduction::argmin, x, out, axis, context);
}

inline void argmax(const ConstArrayView& x, const ArrayView& out, std::optional<int> axis = {},
                   const Context& context = {}) {
  reduce(Reduction::argmax, x, out, axis, context);
}

}  // namespace halftile
