// The forms that the byte operations of halftile/packed.hpp reach a back end in.
#pragma once

#include <array>
#include <cstdint>

#include <halftile/kernel/element.hpp>

#include "core/axes.hpp"

namespace halftile::detail {

enum class ByteFunction : std::uint8_t { sad, sad_hi, msad, qsad, mqsad, udot4, sdot4, fdot2, cvt_pk, quantize };

/// output[i] = function(inputs[0][i], inputs[1][i], inputs[2][i]). The output is contiguous.
struct MapProblem {
  static constexpr int kInputs = 3;

  struct Input {
    const void* data = nullptr;  ///< If null, every element is `constant`.
    DType dtype = DType::u32;
    std::uint32_t constant = 0;
  };

  ByteFunction function;
  bool clamp = false;
  float scale = 1;
  float zero_point = 0;
  std::array<Input, kInputs> inputs{};
  void* output = nullptr;
  DType output_dtype = DType::u32;
  Axes<kInputs> axes{};
};

/// The offsets that a block may try along one axis, both ends included.
struct OffsetRange {
  int first;
  int last;
};

struct MatchProblem {
  /// Keeps a rank within 48 bits.
  static constexpr int kMaxRadius = 1 << 22;

  ConstMatrixView current;
  ConstMatrixView reference;
  std::int32_t* offsets;
  std::int32_t* costs;
  int block;
  int radius;
  bool masked;

  [[nodiscard]] HALFTILE_HOST_DEVICE std::int64_t block_rows() const { return kernel::ceil_div(current.rows, block); }
  [[nodiscard]] HALFTILE_HOST_DEVICE std::int64_t block_cols() const { return kernel::ceil_div(current.cols, block); }

  /// The pixels of the block at `start` along an axis of this size: fewer at the edge, and none beyond it.
  [[nodiscard]] HALFTILE_HOST_DEVICE int extent(std::int64_t start, std::int64_t size) const {
    return start >= size ? 0 : size - start < block ? static_cast<int>(size - start) : block;
  }

  [[nodiscard]] HALFTILE_HOST_DEVICE OffsetRange range(std::int64_t start, std::int64_t size) const {
    const std::int64_t after = size - start > block ? size - start - block : 0;
    return {start < radius ? static_cast<int>(-start) : -radius, after < radius ? static_cast<int>(after) : radius};
  }

  /// The lowest score wins. It is the cost above a rank: 0 for the zero offset, then the others in raster order.
  static HALFTILE_HOST_DEVICE std::uint64_t score(std::uint32_t cost, int dy, int dx) {
    const std::uint64_t rank = static_cast<std::uint64_t>(dy + kBias) << 24 | static_cast<std::uint64_t>(dx + kBias);
    return std::uint64_t{cost} << 48 | (dy == 0 && dx == 0 ? 0 : rank);
  }

  HALFTILE_HOST_DEVICE void store(std::int64_t block_row, std::int64_t block_col, std::uint64_t score) const {
    const std::int64_t index = block_row * block_cols() + block_col;
    const bool moved = score << 16 != 0;
    offsets[2 * index] = moved ? static_cast<int>(score >> 24 & 0xffffff) - kBias : 0;
    offsets[2 * index + 1] = moved ? static_cast<int>(score & 0xffffff) - kBias : 0;
    costs[index] = static_cast<std::int32_t>(score >> 48);
  }

 private:
  static constexpr int kBias = 2 * kMaxRadius;
};

}  // namespace halftile::detail
