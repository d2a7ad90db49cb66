// A matrix on a device with its copy on the host, surrounded and interleaved with poison.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include <halftile/buffer.hpp>
#include <halftile/matrix.hpp>

namespace halftile::test {

/// A line is a row of a row-major matrix, or a column of a column-major one.
enum class Order : std::uint8_t { row_major, col_major };

enum class Spacing : std::uint8_t {
  padded,      ///< Every line starts on 16 bytes, after a gap.
  contiguous,  ///< No gaps.
  bare,        ///< No gaps and nothing around it, so that a sanitizer sees a read past either end.
  shifted,     ///< As `padded`, one element further on.
  odd_stride,  ///< Only the first line starts on 16 bytes.
  spread,      ///< Every third element of a line.
  flipped,     ///< As `padded`, with the lines in reverse.
  reversed,    ///< Both strides are negative.
  repeated,    ///< All lines are one: a zero stride, for inputs.
  far,         ///< As `padded`, with the last line more than 2^31 elements after the first. The gaps stay untouched.
};

class Matrix {
 public:
  template <class Result>
  using Function = std::function<Result(std::int64_t row, std::int64_t col)>;

  /// Every element starts as poison, which in a float type is a NaN.
  Matrix(Device device, DType dtype, std::int64_t rows, std::int64_t cols, Order order = Order::row_major,
         Spacing spacing = Spacing::padded);

  [[nodiscard]] MatrixView view() const { return view_; }

  /// Rounds and stores every element, on the host and the device.
  void fill(const Function<double>& value);
  void poison();

  /// Refreshes the host's copy, which everything below reads.
  void download();

  [[nodiscard]] double at(std::int64_t row, std::int64_t col) const;
  [[nodiscard]] bool is_poison(std::int64_t row, std::int64_t col) const;
  [[nodiscard]] const std::vector<std::uint8_t>& bytes() const { return host_; }

  /// Downloads, and says what is wrong with the elements and the poison around them; empty if nothing is.
  /// `want` is only for the message.
  [[nodiscard]] std::string faults(const Function<bool>& is_right, const Function<double>& want);
  /// As above, for exact values. NaN equals NaN, but not poison.
  [[nodiscard]] std::string faults(const Function<double>& want);
  /// Downloads, and says whether everything is still poison.
  [[nodiscard]] bool untouched();

 private:
  void plan(Spacing spacing);
  void upload();
  void transfer(const std::function<void(std::byte* device, std::uint8_t* host, std::size_t bytes)>& copy);
  void for_each(const Function<void>& visit) const;
  [[nodiscard]] std::int64_t index_of(std::int64_t row, std::int64_t col) const;
  [[nodiscard]] std::uint32_t bits_at(std::int64_t index) const;
  [[nodiscard]] std::uint32_t poison_bits() const;
  [[nodiscard]] std::string wrong_elements(const Function<bool>& is_right, const Function<double>& want) const;
  [[nodiscard]] std::string stray_writes() const;

  MatrixView view_;
  bool row_major_;
  // In elements of the host's copy: `lines_` lines of `length_`, the lowest at `start_`.
  std::int64_t lines_;
  std::int64_t length_;
  std::int64_t start_ = 0;
  std::int64_t origin_ = 0;
  std::int64_t line_stride_ = 0;
  std::int64_t step_ = 1;
  std::int64_t device_line_stride_ = 0;
  std::vector<std::uint8_t> host_;
  Buffer memory_;
};

/// Bytes on a device, full of garbage, that start `offset` bytes past a multiple of 256 and lie between guards.
class RawMemory {
 public:
  RawMemory(Device device, std::size_t bytes, std::size_t offset);

  [[nodiscard]] std::span<std::byte> span() const { return span_; }
  [[nodiscard]] bool guards_intact() const;
  [[nodiscard]] bool untouched() const;

 private:
  [[nodiscard]] bool is_garbage(std::size_t first, std::size_t last) const;

  Buffer memory_;
  std::span<std::byte> span_;
};

}  // namespace halftile::test
