// A full search on x264's assembly, which gives the SADs of one block with four candidates.
#include <algorithm>
#include <cstring>

#include "cpu/isa/isa.hpp"
#include "peers.hpp"

/// The block's rows are 16 bytes apart.
using SadOfFour = void(const std::uint8_t* block, const std::uint8_t* first, const std::uint8_t* second,
                       const std::uint8_t* third, const std::uint8_t* fourth, std::intptr_t stride, int* costs);

extern "C" SadOfFour x264_8_pixel_sad_x4_16x16_avx2, x264_8_pixel_sad_x4_16x16_avx512, x264_8_pixel_sad_x4_8x8_ssse3,
    x264_8_pixel_sad_x4_8x8_avx512;

namespace halftile::bench {
namespace {

SadOfFour* best_kernel(int block) {
  if (detail::cpu::best_isa() >= detail::cpu::Isa::avx512) {
    return block == 16 ? x264_8_pixel_sad_x4_16x16_avx512 : x264_8_pixel_sad_x4_8x8_avx512;
  }
  return block == 16 ? x264_8_pixel_sad_x4_16x16_avx2 : x264_8_pixel_sad_x4_8x8_ssse3;
}

}  // namespace

void x264_search(ConstMatrixView current, ConstMatrixView reference, const BlockSearch& search, std::int32_t* offsets,
                 std::int32_t* costs) {
  SadOfFour* const sad_of_four = best_kernel(search.block);
  const int rows = static_cast<int>(current.rows);
  const int cols = static_cast<int>(current.cols);
  const int block_cols = cols / search.block;
#pragma omp parallel for schedule(dynamic, 16)
  for (int index = 0; index < rows / search.block * block_cols; ++index) {
    const int top = index / block_cols * search.block;
    const int left = index % block_cols * search.block;
    alignas(64) std::uint8_t block[16][16];
    for (int y = 0; y < search.block; ++y) {
      std::memcpy(block[y], static_cast<const std::uint8_t*>(current.data) + (top + y) * cols + left, search.block);
    }
    const auto* origin = static_cast<const std::uint8_t*>(reference.data) + top * cols + left;
    alignas(16) int four[4];
    sad_of_four(block[0], origin, origin, origin, origin, cols, four);
    int best[3] = {four[0], 0, 0};
    const int last_dx = std::min(search.radius, cols - search.block - left);
    const int last_dy = std::min(search.radius, rows - search.block - top);
    for (int dy = std::max(-search.radius, -top); dy <= last_dy; ++dy) {
      for (int next = std::max(-search.radius, -left); next <= last_dx; next += 4) {
        const int dx = std::min(next, last_dx - 3);
        const std::uint8_t* at = origin + dy * cols + dx;
        sad_of_four(block[0], at, at + 1, at + 2, at + 3, cols, four);
        if (std::min({four[0], four[1], four[2], four[3]}) >= best[0]) continue;
        const int* least = std::min_element(four, four + 4);
        best[0] = *least;
        best[1] = dy;
        best[2] = dx + static_cast<int>(least - four);
      }
    }
    costs[index] = best[0];
    std::copy_n(best + 1, 2, offsets + 2 * index);
  }
}

}  // namespace halftile::bench
