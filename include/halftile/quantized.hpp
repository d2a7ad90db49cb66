// Quantised values: value = (code - zero point) * scale, where a block of codes shares a scale and a zero point.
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

/// The size of the blocks that share a scale. 0 stands for a whole side, and the last blocks may be short.
struct Granularity {
  std::int64_t rows = 1;
  std::int64_t cols = 0;

  static constexpr Granularity tensor() { return {0, 0}; }
  static constexpr Granularity row() { return {1, 0}; }
  static constexpr Granularity group(std::int64_t length) { return {1, length}; }

  /// The shape of a matrix's scales.
  [[nodiscard]] constexpr std::int64_t scale_rows(std::int64_t matrix_rows) const { return blocks(matrix_rows, rows); }
  [[nodiscard]] constexpr std::int64_t scale_cols(std::int64_t matrix_cols) const { return blocks(matrix_cols, cols); }

  friend constexpr bool operator==(Granularity, Granularity) = default;

 private:
  static constexpr std::int64_t blocks(std::int64_t length, std::int64_t side) {
    return side == 0 ? 1 : length / side + (length % side == 0 ? 0 : 1);
  }
};

/// A quantised matrix in plain arrays that someone else owns.
struct QuantizedView {
  ConstMatrixView codes{};   ///< int4, int8 or fp8
  ConstMatrixView scales{};  ///< f16, bf16 or f32, with an element for each block
  /// int8, shaped as the scales. fp8 has none.
  std::optional<ConstMatrixView> zero_points{};
  Granularity granularity{};

  [[nodiscard]] constexpr QuantizedView transposed() const {
    return {codes.transposed(),
            scales.transposed(),
            zero_points ? std::optional(zero_points->transposed()) : std::nullopt,
            {granularity.cols, granularity.rows}};
  }
};

/// The writable twin of `QuantizedView`.
struct MutableQuantizedView {
  MatrixView codes{};
  MatrixView scales{};
  std::optional<MatrixView> zero_points{};
  Granularity granularity{};

  constexpr operator QuantizedView() const { return {codes, scales, zero_points, granularity}; }
};

/// All that describes a quantised matrix, but for its size.
struct QuantizedFormat {
  DType dtype = DType::int4;
  Granularity granularity{};
  DType scale_dtype = DType::f32;
  bool zero_points = false;
  /// Whether it is packed as 2:4. Plain arrays ignore this.
  bool sparse = false;

  friend constexpr bool operator==(QuantizedFormat, QuantizedFormat) = default;
};

/// Row-major codes, scales and zero points in memory of their own.
class Quantized {
 public:
  /// Uninitialised.
  HALFTILE_API Quantized(std::int64_t rows, std::int64_t cols, const QuantizedFormat& format, Device device = {});

  [[nodiscard]] const MutableQuantizedView& view() { return view_; }
  [[nodiscard]] QuantizedView view() const { return view_; }

  /// A copy on another device. Synchronises.
  [[nodiscard]] HALFTILE_API Quantized to(Device device, const Context& context = {}) const;

  operator QuantizedView() const { return view_; }

 private:
  Buffer storage_;
  MutableQuantizedView view_;
};

struct QuantizeOptions {
  /// Whether the scales and zero points are inputs. They must then be finite and not zero.
  bool given_scales = false;
  /// Refuses a NaN or an infinity and names its place, as a weight needs. That synchronises. Without it the call is
  /// asynchronous, and such a value spoils only its own row: through its code in fp8, and else through the row's scale.
  bool check_finite = true;
  /// rows x 1 of f32: receives each row's scale, or NaN if the row is not finite. Integers have no NaN, so without
  /// `check_finite` they need this if their scales are given or shared by rows. Multiply them by row, with these.
  std::optional<MatrixView> row_scales{};
};

/// Rounds floats to the nearest codes, ties to even, and clamps. Without zero points, a block's largest magnitude gets
/// the largest code; with them, its range from or through zero gets all codes. A block of zeros gets the scale 1.
HALFTILE_API Quantized quantize(ConstMatrixView values, const QuantizedFormat& format, const Context& context = {});

/// The same into the caller's memory, where it can be asynchronous and captured in a graph.
HALFTILE_API void quantize_into(ConstMatrixView values, const MutableQuantizedView& out,
                                const QuantizeOptions& options = {}, const Context& context = {});

/// The size of `Context::workspace` that `quantize_into` needs; 0 unless a block has many rows.
HALFTILE_API std::size_t quantize_workspace_bytes(ConstMatrixView values, const MutableQuantizedView& out,
                                                  const QuantizeOptions& options = {});

/// Writes the values, computed in f32, to a float matrix of the same shape.
HALFTILE_API void dequantize(const QuantizedView& quantized, MatrixView out, const Context& context = {});

/// A quantised weight in `packed_bytes(...)` bytes that someone else owns, aligned to 16 bytes. As with a `SparseView`,
/// their layout is private to the device and this release.
struct QuantizedMatrixView {
  const void* data = nullptr;
  QuantizedFormat format{};
  std::int64_t rows = 0;
  std::int64_t cols = 0;
  Device device{};
};

/// An immutable quantised weight that owns its packed bytes.
class QuantizedMatrix {
 public:
  [[nodiscard]] std::int64_t rows() const { return view_.rows; }
  [[nodiscard]] std::int64_t cols() const { return view_.cols; }
  [[nodiscard]] const QuantizedFormat& format() const { return view_.format; }
  [[nodiscard]] bool sparse() const { return view_.format.sparse; }
  [[nodiscard]] Device device() const { return view_.device; }
  [[nodiscard]] std::size_t nbytes() const { return storage_.size(); }

  /// A copy on another device. Synchronises.
  [[nodiscard]] HALFTILE_API QuantizedMatrix to(Device device, const Context& context = {}) const;

  operator QuantizedMatrixView() const { return {storage_.data(), format(), rows(), cols(), device()}; }

 private:
  QuantizedMatrix(Buffer storage, QuantizedMatrixView view) : storage_(std::move(storage)), view_(view) {}

  friend QuantizedMatrix prepack(const QuantizedView& quantized, std::optional<bool> sparse, const Context& context);

  Buffer storage_;
  QuantizedMatrixView view_;
};

/// Packs a weight on its own device without changing a value: as 2:4 if `sparse` is true, or if it is unset and the
/// values are. Refuses a granularity that no kernel takes, and a code or scale that is no number of its type.
/// Synchronises.
HALFTILE_API QuantizedMatrix prepack(const QuantizedView& quantized, std::optional<bool> sparse = {},
                                     const Context& context = {});

/// The format that `prepack` gives these arguments. Synchronises if `sparse` is unset.
HALFTILE_API QuantizedFormat packed_format(const QuantizedView& quantized, std::optional<bool> sparse = {},
                                           const Context& context = {});

HALFTILE_API std::size_t packed_bytes(std::int64_t rows, std::int64_t cols, const QuantizedFormat& format,
                                      Device device = {});

/// As `prepack`, into the caller's memory on the source's device.
HALFTILE_API QuantizedMatrixView prepack_into(const QuantizedView& quantized, bool sparse, std::span<std::byte> packed,
                                              const Context& context = {});

/// Gives back what was packed, except that 2:4 turns a dropped -0 of fp8 into 0.
HALFTILE_API Quantized unpack(const QuantizedMatrixView& weight, const Context& context = {});
HALFTILE_API void unpack_into(const QuantizedMatrixView& weight, const MutableQuantizedView& out,
                              const Context& context = {});

HALFTILE_API void dequantize(const QuantizedMatrixView& weight, MatrixView out, const Context& context = {});

}  // namespace halftile
