// Guards for code that is written for some types only, so that it never takes a new `DType` for one of those.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>

#include <halftile/dtype.hpp>
#include <halftile/error.hpp>

namespace halftile::detail {

/// The types that `load_float` and `store_float` convert. Unlike `is_float`, this does not grow with the table of
/// types.
constexpr bool is_standard_float(DType dtype) {
  return dtype == DType::f16 || dtype == DType::bf16 || dtype == DType::f32;
}

/// `code` names what lacks the type, as in "the GPU's packing".
[[noreturn]] inline void fail_no_code_for(DType dtype, const char* code) {
  throw Error(Error::Kind::type, std::string(code) + " does not take " + info_of(dtype).name);
}

inline void require_type(DType dtype, std::initializer_list<DType> types, const char* code) {
  for (const DType type : types) {
    if (dtype == type) return;
  }
  fail_no_code_for(dtype, code);
}

/// Calls `body` with a zero of the unsigned type that is as wide as a standard float.
template <class Body>
auto with_float_bits(DType dtype, const char* code, const Body& body) {
  if (dtype == DType::f16 || dtype == DType::bf16) return body(std::uint16_t{});
  if (dtype == DType::f32) return body(std::uint32_t{});
  fail_no_code_for(dtype, code);
}

}  // namespace halftile::detail
