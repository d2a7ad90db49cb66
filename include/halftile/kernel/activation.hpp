// The activations, written once for every device. V is float or a GCC vector of floats, and Math is like ScalarMath
// for it. Each is within 1e-6 * max(1, |x|) of the exact function, maps -Inf to zero, and passes NaN on.
#pragma once

#include <halftile/activation.hpp>
#include <halftile/kernel/arch/math.hpp>

namespace halftile::kernel {

template <class V>
HALFTILE_HOST_DEVICE V relu(V x) {
  return x < 0.0F ? V{} : x;
}

/// x Φ(x) = relu(x) - |x| Φ(-|x|), with a minimax polynomial for log2 Φ(-|x|).
template <class Math = ScalarMath, class V>
HALFTILE_HOST_DEVICE V gelu(V x) {
  const V t = Math::magnitude_up_to(x, 16.0F);  // The tail is 0 here, and Inf * 0 would be NaN.
  V log_tail = t * 2.45631982e-05F - 6.99146884e-04F;
  log_tail = log_tail * t + 7.86459912e-03F;
  log_tail = log_tail * t - 5.30975088e-02F;
  log_tail = log_tail * t - 0.458993226F;
  log_tail = log_tail * t - 1.15113223F;
  log_tail = log_tail * t - 1.0F;
  return Math::positive_part(x) - t * Math::exp2(log_tail);
}

namespace detail {

inline constexpr float kLog2E = 1.44269504F;

/// x / (1 + 2^exponent)
template <class Math, class V>
HALFTILE_HOST_DEVICE V gate(V x, V exponent) {
  return (exponent > 126.0F ? V{} : x) * Math::reciprocal(Math::exp2(exponent) + 1.0F);
}

}  // namespace detail

template <class Math = ScalarMath, class V>
HALFTILE_HOST_DEVICE V silu(V x) {
  return detail::gate<Math>(x, x * -detail::kLog2E);
}

/// x (1 + tanh u) / 2 = x / (1 + exp(-2u)), where u = sqrt(2 / π) (x + 0.044715 x³).
template <class Math = ScalarMath, class V>
HALFTILE_HOST_DEVICE V gelu_tanh(V x) {
  constexpr float kScale = -2 * 0.797884561F * detail::kLog2E;
  return detail::gate<Math>(x, x * (x * x * (0.044715F * kScale) + kScale));
}

/// Applies an activation chosen at run time, with one branch for all the values.
template <class Math = ScalarMath, class V, int kCount>
HALFTILE_HOST_DEVICE void activate(Activation activation, V (&values)[kCount]) {
  if (activation == Activation::none) return;
  if (activation == Activation::relu) {
    HALFTILE_UNROLL
    for (V& value : values) value = relu(value);
  } else if (activation == Activation::gelu) {
    HALFTILE_UNROLL
    for (V& value : values) value = gelu<Math>(value);
  } else if (activation == Activation::gelu_tanh) {
    HALFTILE_UNROLL
    for (V& value : values) value = gelu_tanh<Math>(value);
  } else {
    HALFTILE_UNROLL
    for (V& value : values) value = silu<Math>(value);
  }
}

}  // namespace halftile::kernel
