#pragma once

#include <cstdint>
#include <string_view>

namespace halftile {

enum class DType : std::uint8_t { f16, bf16, f32, u8, i32, i64, u32, u64 };

/// Bytes in one element.
constexpr int size_of(DType dtype) {
  switch (dtype) {
    case DType::u8:
      return 1;
    case DType::f16:
    case DType::bf16:
      return 2;
    case DType::i64:
    case DType::u64:
      return 8;
    default:
      return 4;
  }
}

/// The enumerator's spelling, such as "bf16".
std::string_view name(DType dtype);

namespace detail {

constexpr bool is_float(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16 || dtype == DType::f32; }

}  // namespace detail

}  // namespace halftile
