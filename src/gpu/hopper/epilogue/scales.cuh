// The first part of a quantised product's epilogue: (sum * row's scale) * token's scale, in f32. The rest then sees
// accumulators like those of any other product.
#pragma once

#include <cstdint>

#include "gpu/hopper/consumer_work.cuh"

namespace halftile::gpu::hopper {

/// What a row or a token contributes. With int8 x int8, `offset` is the sum of the row's codes, or the token's zero
/// point.
struct alignas(8) Term {
  float scale;
  int offset;
};

/// The scales that the main loop has not applied. Rows and tokens outside d take the last.
template <Formats kFormats>
class SumScales {
  static constexpr bool kIsInt8 = kFormats.b.element == DType::int8;

 public:
  explicit SumScales(const Problem& problem)
      : row_scales_(static_cast<const float*>(problem.a.data)),
        last_{static_cast<int>(problem.m() - 1), static_cast<int>(problem.n() - 1)},
        token_scales_(problem.quantization.b_scales),
        zero_points_(problem.quantization.b_zero_points) {
    const Formats formats = problem.formats();
    if (has_block_scales(formats)) token_scales_.data = nullptr;
    if (has_block_scales(formats) && formats.a.scaling == Scaling::groups) row_scales_ = nullptr;
    if (zero_points_.data == nullptr) return;
    const std::int64_t offset = QuantizedPacking(problem.weight()).row_sums;
    row_sums_ = reinterpret_cast<const std::int64_t*>(static_cast<const std::byte*>(problem.a.data) + offset);
  }

  [[nodiscard]] HALFTILE_DEVICE bool has_zero_points() const { return kIsInt8 && row_sums_ != nullptr; }

  /// Of the weight that lies `weight` bytes from A.
  [[nodiscard]] HALFTILE_DEVICE Term row(int index, std::int64_t weight = 0) const {
    index = min(index, last_.row);
    return {row_scales_ == nullptr ? 1 : moved(row_scales_, weight)[index],
            has_zero_points() ? static_cast<int>(moved(row_sums_, weight)[index]) : 0};
  }

  [[nodiscard]] HALFTILE_DEVICE Term token(int index) const {
    if (!kFormats.b.is_quantized() || token_scales_.data == nullptr) return {1, 0};
    index = min(index, last_.col);
    return {kernel::load_float(token_scales_, 0, index),
            has_zero_points() ? *kernel::address<std::int8_t>(zero_points_, 0, index) : 0};
  }

  /// Of two accumulators.
  static HALFTILE_DEVICE float add(float x, float y) {
    return kIsInt8 ? __int_as_float(__float_as_int(x) + __float_as_int(y)) : x + y;
  }

  /// `factor` undoes the gain of an expansion.
  static HALFTILE_DEVICE float apply(float sum, float factor, Term row, Term token) {
    if constexpr (expands_a(kFormats)) {
      return sum * factor * row.scale;
    } else {
      if constexpr (kIsInt8) sum = static_cast<float>(__float_as_int(sum) - row.offset * token.offset);
      return sum * row.scale * token.scale;
    }
  }

 private:
  const float* row_scales_;
  const std::int64_t* row_sums_ = nullptr;
  Position last_;
  ConstMatrixView token_scales_;
  ConstMatrixView zero_points_;
};

}  // namespace halftile::gpu::hopper
