// 2:4 sparsity: each aligned group of four along a row holds at most two non-zeros. A short last group is padded with
// zeros. -0.0 is zero; NaN is not. Types are f16 and bf16, and on the CPU also f32.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include <halftile/buffer.hpp>
#include <halftile/device.hpp>
#include <halftile/dtype.hpp>
#include <halftile/export.hpp>
#include <halftile/matrix.hpp>

namespace halftile {

/// A packed 2:4 matrix in `packed_bytes(...)` bytes that someone else owns, aligned to 16 bytes. The bytes may be moved
/// within a device, but their layout is private to that device and this release: store the bitmask form instead.
struct SparseView {
  const void* data = nullptr;
  DType dtype = DType::f16;
  std::int64_t rows = 0;
  std::int64_t cols = 0;
  Device device{};
};

/// The portable form of a 2:4 matrix with `cols` columns, as in `sparse-24-bitmask` checkpoints.
struct BitmaskView {
  /// rows x 2 ceil(cols / 4): the kept values, in column order.
  ConstMatrixView values{};
  /// u8, rows x ceil(cols / 8): column c is bit c % 8 of byte c / 8. Each group has exactly two bits set.
  ConstMatrixView bitmask{};
  std::int64_t cols = 0;
};

/// An immutable 2:4 matrix that owns its packed bytes.
class SparseMatrix {
 public:
  [[nodiscard]] std::int64_t rows() const { return view_.rows; }
  [[nodiscard]] std::int64_t cols() const { return view_.cols; }
  [[nodiscard]] DType dtype() const { return view_.dtype; }
  [[nodiscard]] Device device() const { return view_.device; }
  [[nodiscard]] std::size_t nbytes() const { return storage_.size(); }

  /// A copy on another device. Synchronises.
  [[nodiscard]] HALFTILE_API SparseMatrix to(Device device, const Context& context = {}) const;

  operator SparseView() const { return {storage_.data(), dtype(), rows(), cols(), device()}; }

 private:
  SparseMatrix(Buffer storage, SparseView view) : storage_(std::move(storage)), view_(view) {}

  friend SparseMatrix compress(ConstMatrixView dense, const Context& context);
  friend SparseMatrix compress(const BitmaskView& source, const Context& context);

  Buffer storage_;
  SparseView view_;
};

/// Writes `weight` to `out` with all but the two most important of each group zeroed. Importance is the magnitude of
/// `weight`, or else the value in `importance` (same shape, any float type); NaN ranks highest, and the lower column
/// wins a tie. `out` may be exactly `weight`.
HALFTILE_API void prune(ConstMatrixView weight, MatrixView out, const std::optional<ConstMatrixView>& importance = {},
                        const Context& context = {});

/// Packs a matrix on its own device without changing a value. A group that is not 2:4 is refused, and the error names
/// its row and columns. Synchronises, to report that.
HALFTILE_API SparseMatrix compress(ConstMatrixView dense, const Context& context = {});
HALFTILE_API SparseMatrix compress(const BitmaskView& source, const Context& context = {});

/// The size of a packed matrix: 9/16 of the dense 16-bit bytes, plus padding to whole tiles.
HALFTILE_API std::size_t packed_bytes(std::int64_t rows, std::int64_t cols, DType dtype, Device device = {});

/// As `compress`, into the caller's memory on the source's device.
HALFTILE_API SparseView compress_into(ConstMatrixView dense, std::span<std::byte> packed, const Context& context = {});
HALFTILE_API SparseView compress_into(const BitmaskView& source, std::span<std::byte> packed,
                                      const Context& context = {});

/// Unpacks to a dense matrix of the same shape, type and device.
HALFTILE_API void decompress(SparseView sparse, MatrixView dense, const Context& context = {});

/// Unpacks to the two parts of a `BitmaskView`.
HALFTILE_API void decompress(SparseView sparse, MatrixView values, MatrixView bitmask, const Context& context = {});

}  // namespace halftile
