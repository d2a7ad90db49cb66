#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include <halftile/matmul.hpp>

#include "measure/matrix.hpp"

namespace halftile::measure {

/// How much memory the copies take: 300 MB on a CPU, and on a GPU 1 GB or, where many weights share it, 300 MB too.
enum class Fill : std::uint8_t { usual, small };

/// Copies of a weight, so that timed calls read it from memory and not from a cache, as a whole model's layers do.
/// There are at most 1024.
class Rotation {
 public:
  /// `bytes` lie on the host or on `device`.
  Rotation(std::span<const std::byte> bytes, Device device, Fill fill = {});
  /// `weight` lies on the host or on `device`.
  Rotation(const Matrix& weight, Device device, Fill fill = {});
  explicit Rotation(const SparseMatrix& weight, Fill fill = {});
  explicit Rotation(const QuantizedMatrix& weight, Fill fill = {});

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
