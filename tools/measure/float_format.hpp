// What the checks of a result need to know about its type.
#pragma once

#include <cstdint>

#include <halftile/dtype.hpp>

#include "core/fail.hpp"

namespace halftile::measure {

struct FloatFormat {
  /// The largest relative error of rounding a normal number.
  double unit_roundoff;
  /// The largest absolute error near zero. Types with f32's range may be flushed to zero.
  double underflow;
  /// These bits are all set in an infinity or a NaN.
  std::uint32_t exponent_mask;
};

constexpr FloatFormat format_of(DType dtype) {
  switch (dtype) {
    case DType::f16:
      return {0x1p-11, 0x1p-25, 0x7c00};
    case DType::bf16:
      return {0x1p-8, 0x1p-126, 0x7f80};
    case DType::f32:
      return {0x1p-24, 0x1p-126, 0x7f800000};
    case DType::u8:
    case DType::i32:
    case DType::i64:
    case DType::u32:
    case DType::u64:
    case DType::int4:
    case DType::int8:
    case DType::fp8:
    case DType::f64:
    case DType::boolean:
      break;
  }
  detail::fail(Error::Kind::type, name(dtype), " is not f16, bf16 or f32");
}

constexpr double unit_roundoff(DType dtype) { return format_of(dtype).unit_roundoff; }

}  // namespace halftile::measure
