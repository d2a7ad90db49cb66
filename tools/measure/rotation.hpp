#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include <halftile/matmul.hpp>

#include "measure/matrix.hpp"

namespace halftile::measure {

/// Copies of a weight, so that timed calls read it from memory and not from a cache, as a whole model's layers do.
/// They fill 1 GB on a GPU and 300 MB on a CPU, but there are at most 1024.
class Rotation {
 public:
  /// `bytes` lie on the host or on `device`.
  Rotation(std::span<const std::byte> bytes, Device device);
  /// `weight` lies on the host or on `device`.
  Rotation(const Matrix& weight, Device device);
  explicit Rotation(const SparseMatrix& weight);
  explicit Rotation(const QuantizedMatrix& weight);

  [[nodiscard]] int copies() const { return copies_; }
  /// Of one copy, with its padding to 256.
  [[nodiscard]] std::size_t bytes() const { return stride_bytes_; }
  [[nodiscard]] const std::byte* data(int copy) const { return storage_.data() + copy * stride_bytes_; }
  /// One copy of the `Matrix` or `SparseMatrix` that this was made from.
  [[nodiscard]] Operand operand(int copy) const;
  /// One copy of the `QuantizedMatrix` that this was made from; nothing if it was not.
  [[nodiscard]] std::optional<QuantizedMatrixView> quantized(int copy) const;

 private:
  std::size_t stride_bytes_;
  int copies_;
  Buffer storage_;
  Operand shape_;
  std::optional<QuantizedMatrixView> quantized_;
};

}  // namespace halftile::measure
