// Converts a short run of a row at a time. The types are settled outside the loops, so that the compiler vectorises
// them; for that it needs -fno-trapping-math.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "core/codes.hpp"

namespace halftile::detail::cpu {

/// Calls `body(i, element)` for `count` elements of a row from `col` on, which are stored as T.
template <class T, class View, class Body>
void for_each_in_run(const View& view, std::int64_t row, std::int64_t col, int count, const Body& body) {
  auto* const elements = kernel::address<T>(view, row, col);
  const std::int64_t stride = view.col_stride;
  if (stride == 1) {
    for (int i = 0; i < count; ++i) body(i, elements[i]);
  } else {
    for (int i = 0; i < count; ++i) body(i, elements[i * stride]);
  }
}

inline void read_floats(const ConstMatrixView& from, std::int64_t row, std::int64_t col, int count, float* values) {
  const auto read = [&]<class T>(T) {
    for_each_in_run<std::uint16_t>(from, row, col, count,
                                   [values](int i, std::uint16_t bits) { values[i] = to_float(T{bits}); });
  };
  if (from.dtype == DType::f16) return read(kernel::Half{});
  if (from.dtype == DType::bf16) return read(kernel::BFloat16{});
  for_each_in_run<float>(from, row, col, count, [values](int i, float value) { values[i] = value; });
}

inline void write_floats(const float* values, const MatrixView& to, std::int64_t row, std::int64_t col, int count) {
  const auto write = [&]<class T>(T) {
    for_each_in_run<std::uint16_t>(
        to, row, col, count, [values](int i, std::uint16_t& bits) { bits = kernel::from_float<T>(values[i]).bits; });
  };
  if (to.dtype == DType::f16) return write(kernel::Half{});
  if (to.dtype == DType::bf16) return write(kernel::BFloat16{});
  for_each_in_run<float>(to, row, col, count, [values](int i, float& value) { value = values[i]; });
}

inline void read_codes(const ConstMatrixView& from, std::int64_t row, std::int64_t col, int count, Code* codes) {
  for_each_in_run<Code>(from, row, col, count, [codes](int i, Code code) { codes[i] = code; });
}

inline void write_codes(const Code* codes, const MatrixView& to, std::int64_t row, std::int64_t col, int count) {
  for_each_in_run<Code>(to, row, col, count, [codes](int i, Code& code) { code = codes[i]; });
}

/// `Scale::encode` for each. The integers' loop says the same without a branch.
inline void encode_floats(DType dtype, Scale scale, const float* values, int count, Code* codes) {
  if (dtype == DType::fp8) {
    for (int i = 0; i < count; ++i) codes[i] = scale.encode(DType::fp8, values[i]);
    return;
  }
  const float largest = largest_code(dtype);
  const auto zero_point = static_cast<float>(scale.zero_point);
  for (int i = 0; i < count; ++i) {
    const float ratio = values[i] / scale.factor + (values[i] - values[i]);  // NOLINT(*-redundant-*): NaN for Inf.
    const float code = Scale::round_to_even(std::isnan(ratio) ? 0 : ratio) + zero_point;
    codes[i] = static_cast<Code>(std::min(std::max(code, -largest - 1), largest));
  }
}

/// `Scale::decode` for each.
inline void decode_codes(DType dtype, Scale scale, const Code* codes, int count, float* values) {
  static const auto kFp8Values = [] {
    std::array<float, 256> table{};
    for (unsigned bits = 0; bits < table.size(); ++bits) table.at(bits) = to_float(as_float8(static_cast<Code>(bits)));
    return table;
  }();
  if (dtype == DType::fp8) {
    for (int i = 0; i < count; ++i) values[i] = kFp8Values[static_cast<std::uint8_t>(codes[i])] * scale.factor;
  } else {
    for (int i = 0; i < count; ++i) values[i] = scale.decode(DType::int8, codes[i]);
  }
}

}  // namespace halftile::detail::cpu
