// What all of the Hopper device code uses.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include <halftile/kernel/arch/wgmma.hpp>
#include <halftile/kernel/tile_order.hpp>

#include "gpu/hopper/shared_memory.hpp"
#include "gpu/select/format_traits.hpp"

namespace halftile::gpu::hopper {

using namespace kernel::detail::sm90;
using kernel::Position;
using kernel::thread_index;
using kernel::detail::Packing;

/// How `wgmma` finds a packed A, and a K-major operand that TMA has swizzled.
constexpr MatrixShape packed_rows() { return {128, 256, false}; }
constexpr MatrixShape swizzled_rows() { return {16, 8 * kLineBytes, true}; }

/// The same array of a member of a batch that lies `bytes` further on.
template <class T>
HALFTILE_DEVICE const T* moved(const T* array, std::int64_t bytes) {
  return static_cast<const T*>(detail::advanced<const void>(array, bytes));
}

/// Calls `body(std::integral_constant<int, i>)` for each i below kCount.
template <int kCount, class Body>
HALFTILE_DEVICE void unrolled(Body body) {
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) { (body(std::integral_constant<int, kIndex>{}), ...); }
  (std::make_integer_sequence<int, kCount>{});
}

/// Calls `body(std::integral_constant<int, value>)`, for a value from kLow to kHigh.
template <int kLow, int kHigh, class Body>
HALFTILE_DEVICE void with_constant(int value, Body body) {
  if constexpr (kLow == kHigh) {
    body(std::integral_constant<int, kLow>{});
  } else if (constexpr int kMiddle = (kLow + kHigh) / 2; value <= kMiddle) {
    with_constant<kLow, kMiddle>(value, body);
  } else {
    with_constant<kMiddle + 1, kHigh>(value, body);
  }
}

}  // namespace halftile::gpu::hopper
