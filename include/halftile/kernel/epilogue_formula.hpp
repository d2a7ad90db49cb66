// function((alpha * accumulator + beta * addend) + bias), in f32. Every kernel of the CPU and the GPUs computes it
// here, so all add in this order; what differs between them is only how they move the data.
#pragma once

#include <type_traits>

#include <halftile/kernel/activation.hpp>

namespace halftile::kernel::detail {

/// `Function` is an `Activation`, or a functor from float to float. V is float, or a CPU's vector with its `Math`.
template <class Function = Activation, class V = float, class Math = ScalarMath>
struct EpilogueFormula {
  V alpha;
  V beta;
  Function function;

  /// The first step is apart, so that it can be the move that takes a value out of its accumulator.
  [[nodiscard]] HALFTILE_HOST_DEVICE V scale(V accumulator) const { return alpha * accumulator; }

  /// The rest, on scaled values. `addend(add)` and `bias(add)` call `add(i, term)` for each value, or never if there is
  /// no such term.
  template <int kCount, class Addend, class Bias>
  HALFTILE_HOST_DEVICE void finish(V (&values)[kCount], const Addend& addend, const Bias& bias) const {
    addend([&](int i, V term) HALFTILE_INLINE_LAMBDA { values[i] = Math::multiply_add(beta, term, values[i]); });
    bias([&](int i, V term) HALFTILE_INLINE_LAMBDA { values[i] += term; });
    if constexpr (std::is_same_v<Function, Activation>) {
      activate<Math>(function, values);
    } else {
      HALFTILE_UNROLL
      for (V& value : values) value = function(value);
    }
  }
};

}  // namespace halftile::kernel::detail
