#pragma once

#include <cstdint>
#include <vector>

#include <halftile/device.hpp>
#include <halftile/dtype.hpp>

namespace halftile {

/// An array of any rank in memory that someone else owns. An empty shape is a single element. `data` needs only the
/// alignment of one element.
struct ConstArrayView {
  const void* data = nullptr;
  DType dtype = DType::f32;
  std::vector<std::int64_t> shape{};
  /// In elements, one for each axis; they may be negative or zero. With none, the array is contiguous and row-major.
  std::vector<std::int64_t> strides{};
  Device device{};
};

/// A result. It is always contiguous and row-major.
struct ArrayView {
  void* data = nullptr;
  DType dtype = DType::f32;
  std::vector<std::int64_t> shape{};
  Device device{};

  operator ConstArrayView() const { return {data, dtype, shape, {}, device}; }
};

}  // namespace halftile
