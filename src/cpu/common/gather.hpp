// Copies parts of strided arrays to contiguous memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "core/axes.hpp"

namespace halftile::detail::cpu {

/// Copies the rows that hold the elements from `first` to `end`. Where a row's elements lie further apart than the rows
/// do, as in a transposed matrix, several rows are copied side by side and share their cache lines.
template <int kBytes, int kArrays>
void gather_rows(const std::byte* data, const Axes<kArrays>& axes, int array, std::int64_t first, std::int64_t end,
                 std::byte* to) {
  constexpr int kMostRows = 16;
  constexpr int kTileCols = 8;
  const std::int64_t cols = axes.at[0].size;
  const std::int64_t stride = axes.at[0].strides[array];
  const bool transposed = axes.rank > 1 && std::abs(axes.at[1].strides[array]) < std::abs(stride);
  for (std::int64_t start = first - first % cols; start < end;) {
    const std::int64_t rows = transposed ? std::min<std::int64_t>(kMostRows, (end - start + cols - 1) / cols) : 1;
    std::int64_t offsets[kMostRows];
    for (int row = 0; row < rows; ++row) offsets[row] = axes.offset(start + row * cols, array);
    const std::int64_t tile_cols = rows > 2 ? kTileCols : cols;
    for (std::int64_t left = 0; left < cols; left += tile_cols) {
      for (int row = 0; row < rows; ++row) {
        const std::int64_t place = start + row * cols - first;
        const std::int64_t right = std::min({left + tile_cols, cols, end - first - place});
        const std::byte* const from = data + offsets[row] * kBytes;
        std::int64_t col = std::max(left, -place);
        if (stride == 1 && col < right) {
          std::memcpy(to + (place + col) * kBytes, from + col * kBytes, (right - col) * kBytes);
          continue;
        }
        for (; col < right; ++col) {
          std::memcpy(to + (place + col) * kBytes, from + col * stride * kBytes, kBytes);
        }
      }
    }
    start += rows * cols;
  }
}

/// Copies `count` elements of an array, from the index `first` on, to contiguous memory.
template <int kArrays>
void gather(const void* data, int element_bytes, const Axes<kArrays>& axes, int array, std::int64_t first,
            std::int64_t count, std::byte* to) {
  const auto copy = element_bytes == 1   ? gather_rows<1, kArrays>
                    : element_bytes == 2 ? gather_rows<2, kArrays>
                    : element_bytes == 4 ? gather_rows<4, kArrays>
                                         : gather_rows<8, kArrays>;
  copy(static_cast<const std::byte*>(data), axes, array, first, first + count, to);
}

}  // namespace halftile::detail::cpu
