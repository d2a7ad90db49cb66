// Single elements of a view, on the host or a device.
#pragma once

#include <cstdint>

#include <halftile/kernel/arch/float16.hpp>
#include <halftile/matrix.hpp>

namespace halftile::kernel {

template <class Int>
HALFTILE_HOST_DEVICE constexpr Int ceil_div(Int value, decltype(+Int{}) divisor) {
  return (value + divisor - 1) / divisor;
}

template <class Int>
HALFTILE_HOST_DEVICE constexpr Int round_up(Int value, decltype(+Int{}) multiple) {
  return ceil_div(value, multiple) * multiple;
}

/// The address of an element of a view whose elements are stored as T.
template <class T>
HALFTILE_HOST_DEVICE const T* address(const ConstMatrixView& view, std::int64_t row, std::int64_t col) {
  return static_cast<const T*>(view.data) + (row * view.row_stride + col * view.col_stride);
}

template <class T>
HALFTILE_HOST_DEVICE T* address(const MatrixView& view, std::int64_t row, std::int64_t col) {
  return static_cast<T*>(view.data) + (row * view.row_stride + col * view.col_stride);
}

/// Reads an element of an f16, bf16 or f32 view. A device cannot refuse another type, so the host must have.
HALFTILE_HOST_DEVICE float load_float(const ConstMatrixView& view, std::int64_t row, std::int64_t col) {
  if (view.dtype == DType::f32) return *address<float>(view, row, col);
  const std::uint16_t bits = *address<std::uint16_t>(view, row, col);
  return view.dtype == DType::f16 ? to_float(Half{bits}) : to_float(BFloat16{bits});
}

/// Rounds a value into a view of one of the same three types.
HALFTILE_HOST_DEVICE void store_float(const MatrixView& view, std::int64_t row, std::int64_t col, float value) {
  if (view.dtype == DType::f32) {
    *address<float>(view, row, col) = value;
  } else {
    *address<std::uint16_t>(view, row, col) =
        view.dtype == DType::f16 ? from_float<Half>(value).bits : from_float<BFloat16>(value).bits;
  }
}

}  // namespace halftile::kernel
