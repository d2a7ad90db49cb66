#include "support/scales.hpp"

#include <cmath>
#include <utility>

#include "api/quantized_arguments.hpp"
#include "core/fail.hpp"
#include "support/random.hpp"

namespace halftile::test {

Scales::Scales(Device device, std::int64_t rows, std::int64_t cols, const QuantizedFormat& format, Order order,
               Spacing spacing)
    : granularity(format.granularity),
      factors(device, format.scale_dtype, granularity.scale_rows(rows), granularity.scale_cols(cols), order, spacing) {
  if (!format.zero_points) return;
  zero_points.emplace(device, DType::int8, factors.view().rows, factors.view().cols, order, spacing);
}

MutableQuantizedView Scales::with(MatrixView codes) const {
  return {codes, factors.view(), zero_points ? std::optional(zero_points->view()) : std::nullopt, granularity};
}

double Scales::factor_at(std::int64_t row, std::int64_t col) const {
  return factors.at(block_of(row, granularity.rows), block_of(col, granularity.cols));
}

double Scales::zero_point_at(std::int64_t row, std::int64_t col) const {
  return zero_points ? zero_points->at(block_of(row, granularity.rows), block_of(col, granularity.cols)) : 0;
}

std::string describe(const QuantizedFormat& format) {
  return detail::concat(format.sparse ? "2:4 " : "", name(format.dtype), " ", detail::describe(format.granularity),
                        ", ", name(format.scale_dtype), " scales", format.zero_points ? ", zero points" : "");
}

std::uint64_t RandomCodes::block_row_bits(std::int64_t i) const {
  return hash(seed, format.granularity.rows == 1 ? original_of(i) : i % kDistinctBlocks, ~std::uint64_t{0});
}

bool RandomCodes::is_zero_block(std::int64_t i, std::int64_t j) const {
  return pattern == ScalePattern::zero_blocks && format.granularity != Granularity::tensor() &&
         (block_row_bits(i) + j) % 3 == 0;
}

double RandomCodes::any_integer(std::uint64_t bits) const {
  return format.dtype == DType::int4 ? static_cast<double>(bits % 16) - 8 : static_cast<double>(bits % 256) - 128;
}

double RandomCodes::zero_point(std::int64_t i, std::int64_t j) const {
  return format.zero_points ? any_integer(hash(block_row_bits(i), j, 1)) : 0;
}

double RandomCodes::factor(std::int64_t i, std::int64_t j) const {
  if (is_zero_block(i, j)) return 1;
  const std::uint64_t row_bits = block_row_bits(i);
  // Integer codes have no NaN, so a token's is in its scale.
  if (data == Data::special && format.dtype != DType::fp8 && format.granularity.rows == 1 && original_of(i) % 4 == 1) {
    return NAN;
  }
  const std::uint64_t bits = hash(row_bits, j);
  const bool is_uniform = data == Data::uniform;
  // This keeps values below 8, and so results within f16.
  const double unit = format.dtype == DType::int8  ? 0x1p-5
                      : !is_uniform                ? 1
                      : format.dtype == DType::fp8 ? 0x1p-7
                                                   : 0.5;
  double value = unit * multiplier * (is_uniform ? 0.25 + 0.75 * uniform(bits) : 1.0 / (1 << bits % 3));
  if (pattern == ScalePattern::wide) value = std::ldexp(value, static_cast<int>(row_bits % 61) - 30);
  return pattern == ScalePattern::negative && bits / 4 % 2 == 0 ? -value : value;
}

double RandomCodes::code(std::int64_t row, std::int64_t col) const {
  const std::int64_t original = original_of(row);
  const std::uint64_t bits = hash(seed, original, col);
  const std::int64_t i = block_of(row, format.granularity.rows);
  const std::int64_t j = block_of(col, format.granularity.cols);
  const bool is_zero = is_zero_block(i, j) || (format.sparse && !is_kept(seed, original, col));
  if (format.dtype != DType::fp8) return is_zero ? zero_point(i, j) : any_integer(bits);
  if (is_zero) return bits % 4 == 0 ? -0.0 : 0.0;
  if (data == Data::special && original % 4 == 1 && std::cmp_equal(hash(~seed, original) % cols, col)) return NAN;
  // Sums of small integers fit the 14 bits that Hopper's tensor cores keep.
  return data == Data::uniform ? static_cast<double>(bits % 897) - 448 : small_integer(bits);
}

void RandomCodes::fill(Scales& scales) const {
  scales.factors.fill([&](std::int64_t i, std::int64_t j) { return factor(i, j); });
  if (scales.zero_points) scales.zero_points->fill([&](std::int64_t i, std::int64_t j) { return zero_point(i, j); });
}

}  // namespace halftile::test
