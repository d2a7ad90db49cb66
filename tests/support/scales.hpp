// The scales and zero points of a matrix of codes, and random values for all three.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <halftile/quantized.hpp>

#include "support/cases.hpp"
#include "support/matrix.hpp"

namespace halftile::test {

/// Rows are a weight's outputs, or tokens. Like any `Matrix`, the arrays start as poison.
struct Scales {
  /// For `rows` x `cols` codes.
  Scales(Device device, std::int64_t rows, std::int64_t cols, const QuantizedFormat& format,
         Order order = Order::row_major, Spacing spacing = Spacing::padded);

  [[nodiscard]] MutableQuantizedView with(MatrixView codes) const;

  /// Of the block that holds an element.
  [[nodiscard]] double factor_at(std::int64_t row, std::int64_t col) const;
  [[nodiscard]] double zero_point_at(std::int64_t row, std::int64_t col) const;

  Granularity granularity;
  Matrix factors;
  std::optional<Matrix> zero_points;
};

/// Such as "2:4 int4 in groups of 32, f16 scales, zero points".
std::string describe(const QuantizedFormat& format);

/// With `Data::integers` the scales are powers of two, and values are exact in f16 and bf16. Rows repeat as
/// `original_of` says, and blocks of several rows after `kDistinctBlocks`.
struct RandomCodes {
  static constexpr std::int64_t kDistinctBlocks = 3;

  [[nodiscard]] double code(std::int64_t row, std::int64_t col) const;
  void fill(Scales& scales) const;

  QuantizedFormat format;
  std::uint64_t seed = 1;
  Data data = Data::uniform;
  ScalePattern pattern = ScalePattern::plain;
  double multiplier = 1;  ///< Of the scales.
  std::int64_t cols = 0;  ///< With `Data::special`, the length of a row.

 private:
  [[nodiscard]] std::uint64_t block_row_bits(std::int64_t i) const;
  [[nodiscard]] bool is_zero_block(std::int64_t i, std::int64_t j) const;
  [[nodiscard]] double factor(std::int64_t i, std::int64_t j) const;
  [[nodiscard]] double zero_point(std::int64_t i, std::int64_t j) const;
  [[nodiscard]] double any_integer(std::uint64_t bits) const;
};

/// The block that holds a row or a column, given a granularity's side.
constexpr std::int64_t block_of(std::int64_t index, std::int64_t side) { return side == 0 ? 0 : index / side; }

}  // namespace halftile::test
