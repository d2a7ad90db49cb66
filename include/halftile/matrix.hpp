#pragma once

#include <cstdint>

#include <halftile/device.hpp>
#include <halftile/dtype.hpp>

namespace halftile {

/// A matrix in memory that someone else owns. Element (i, j) lies `i * row_stride + j * col_stride` elements after
/// `data`. Strides may be negative and, in an input, zero. `data` needs only the alignment of one element.
struct ConstMatrixView {
  const void* data = nullptr;
  DType dtype = DType::f32;
  std::int64_t rows = 0;
  std::int64_t cols = 0;
  std::int64_t row_stride = cols;
  std::int64_t col_stride = 1;
  Device device{};

  [[nodiscard]] constexpr ConstMatrixView transposed() const {
    return {data, dtype, cols, rows, col_stride, row_stride, device};
  }
};

/// The writable twin of `ConstMatrixView`.
struct MatrixView {
  void* data = nullptr;
  DType dtype = DType::f32;
  std::int64_t rows = 0;
  std::int64_t cols = 0;
  std::int64_t row_stride = cols;
  std::int64_t col_stride = 1;
  Device device{};

  [[nodiscard]] constexpr MatrixView transposed() const {
    return {data, dtype, cols, rows, col_stride, row_stride, device};
  }
  constexpr operator ConstMatrixView() const { return {data, dtype, rows, cols, row_stride, col_stride, device}; }
};

}  // namespace halftile
