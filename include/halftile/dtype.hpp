#pragma once

#include <cstdint>
#include <string_view>

#include <halftile/export.hpp>

namespace halftile {

/// int4, int8 and fp8 are the codes of quantised values. An int4 takes a byte, as an int8 from -8 to 7, and fp8 is
/// OCP's e4m3, which has no infinity. Only reductions take f64 and boolean, which is a byte that is true unless 0.
enum class DType : std::uint8_t { f16, bf16, f32, u8, i32, i64, u32, u64, int4, int8, fp8, f64, boolean };

namespace detail {

/// All that is known of a type.
struct DTypeInfo {
  enum class Kind : std::uint8_t { unknown, floating, signed_integer, unsigned_integer, code, boolean };

  int bytes = 0;
  Kind kind = Kind::unknown;
  const char* name = "an unknown type";
  const char* numpy_name = "";
  const char* safetensors_name = "";
};

/// The table of types. It is a switch, so that device code can read it and a missing row is a compile error.
constexpr DTypeInfo info_of(DType dtype) {
  using Kind = DTypeInfo::Kind;
  // clang-format off
  switch (dtype) {
    case DType::f16:  return {2, Kind::floating,         "f16",  "float16",  "F16"};
    case DType::bf16: return {2, Kind::floating,         "bf16", "bfloat16", "BF16"};
    case DType::f32:  return {4, Kind::floating,         "f32",  "float32",  "F32"};
    case DType::u8:   return {1, Kind::unsigned_integer, "u8",   "uint8",    "U8"};
    case DType::i32:  return {4, Kind::signed_integer,   "i32",  "int32",    "I32"};
    case DType::i64:  return {8, Kind::signed_integer,   "i64",  "int64",    "I64"};
    case DType::u32:  return {4, Kind::unsigned_integer, "u32",  "uint32",   "U32"};
    case DType::u64:  return {8, Kind::unsigned_integer, "u64",  "uint64",   "U64"};
    case DType::int4: return {1, Kind::code,             "int4", "int4",     ""};
    case DType::int8: return {1, Kind::code,             "int8", "int8",     "I8"};
    case DType::fp8:  return {1, Kind::code,             "fp8",  "float8_e4m3fn", "F8_E4M3"};
    case DType::f64:  return {8, Kind::floating,         "f64",  "float64",  "F64"};
    case DType::boolean: return {1, Kind::boolean,       "boolean", "bool",  "BOOL"};
  }
  // clang-format on
  return {};
}

constexpr bool is_known(DType dtype) { return info_of(dtype).kind != DTypeInfo::Kind::unknown; }
constexpr bool is_float(DType dtype) { return info_of(dtype).kind == DTypeInfo::Kind::floating; }
constexpr bool is_code(DType dtype) { return info_of(dtype).kind == DTypeInfo::Kind::code; }

/// Of an element in a device's packing.
constexpr int packed_bits(DType dtype) { return dtype == DType::int4 ? 4 : 8 * info_of(dtype).bytes; }

/// Calls `visit(dtype)` for each type.
template <class Visit>
constexpr void for_each_dtype(Visit visit) {
  for (int index = 0; is_known(static_cast<DType>(index)); ++index) visit(static_cast<DType>(index));
}

}  // namespace detail

/// Bytes in one element.
constexpr int size_of(DType dtype) { return detail::info_of(dtype).bytes; }

/// The enumerator's spelling, such as "bf16".
HALFTILE_API std::string_view name(DType dtype);

}  // namespace halftile
