#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include <halftile/buffer.hpp>
#include <halftile/matrix.hpp>

namespace halftile::measure {

/// A contiguous row-major matrix that owns its memory, which starts uninitialised. Copies wait until they are done.
class Matrix {
 public:
  Matrix(DType dtype, std::int64_t rows, std::int64_t cols, Device device = {});

  [[nodiscard]] MatrixView view() { return view_; }
  [[nodiscard]] ConstMatrixView view() const { return view_; }
  [[nodiscard]] std::span<std::byte> bytes() { return storage_.bytes(); }
  [[nodiscard]] std::span<const std::byte> bytes() const { return {storage_.data(), storage_.size()}; }

  /// A copy on a device. `to({})` brings it to the host.
  [[nodiscard]] Matrix to(Device device) const;
  /// Takes the content of a matrix of the same size, on the host or the same device.
  void copy_from(const Matrix& source);
  /// Fills with NaN, so that a check finds any element that a kernel leaves unwritten.
  void poison();

 private:
  Buffer storage_;
  MatrixView view_;
};

/// A copy of host floats with any strides.
Matrix contiguous(ConstMatrixView view);

/// Fills a buffer with repeats of its first `period` bytes, without leaving its device.
void repeat_prefix(Buffer& buffer, std::size_t period);

}  // namespace halftile::measure
