// CDNA cannot transpose as it reads shared memory, and its instructions want runs of k. So an MN-major operand is
// transposed on its way there, while it passes through registers anyway.
#pragma once

#include <cstdint>

#include <halftile/kernel/arch/cdna.hpp>
#include <halftile/kernel/shared_tile.hpp>

namespace halftile::kernel::detail::inline HALFTILE_TARGET {

/// A K-major tile with a second swizzle, by groups of eight rows, to spread the transposed stores over the banks.
/// Rows that one phase of a 16-byte load reads together, such as 0-3 and 20-23, stay in different banks.
template <int kRows, int kDepth>
struct TransposedTile : SharedTile<Layout::k_major, kRows, kDepth> {
  static_assert(kDepth >= 32, "the swizzle needs two lines to fill the banks: raise kK");

  [[nodiscard]] HALFTILE_DEVICE int offset(unsigned row, unsigned k) const {
    const unsigned group = row / 8 % 4;
    const unsigned swizzle = kDepth == 32 ? 2 * group : 4 * (group % 2) + 2 * (group / 2);
    return this->base + static_cast<int>(SharedTile<Layout::k_major, kRows, kDepth>{0}.offset(row, k) ^ 16 * swizzle);
  }
};

/// A thread takes patches of 8 rows by 4 k: four 16-byte loads, and eight 8-byte stores. Sixteen successive lanes take
/// a square of 4 x 4 patches, so that each four of them load 64 contiguous bytes.
template <int kRows, int kDepth, int kThreads>
class TileLoader<Layout::mn_major, kRows, kDepth, kThreads> {
 public:
  using Tile = TransposedTile<kRows, kDepth>;

  HALFTILE_DEVICE TileLoader(const ConstMatrixView& operand, std::int64_t row, std::int64_t k)
      : first_(first_patch(thread_index())),
        line_stride_(operand.col_stride),
        next_(address<OperandElement::Bits>(operand, row + first_.row, k + first_.k)),
        bytes_(OperandElement::kBytes * clamp(operand.rows - row - first_.row, OperandElement::kPerChunk)),
        k_left_(operand.cols - k - first_.k) {}

  HALFTILE_DEVICE void start(Tile /*tile*/) {
    const int k_left = clamp(k_left_, kDepth);
    for_each_patch([&](ChunkCopy(&lines)[4], int skip) {
      HALFTILE_UNROLL
      for (int i = 0; i < 4; ++i) lines[i].start(0, next_ + (skip + i) * line_stride_, skip + i < k_left ? bytes_ : 0);
    });
    next_ += kDepth * line_stride_;
    k_left_ -= kDepth;
  }

  HALFTILE_DEVICE void finish(Tile tile) {
    for_each_patch([&](ChunkCopy(&lines)[4], int skip) {
      const Chunk<std::uint32_t> at[4] = {lines[0].arrived(), lines[1].arrived(), lines[2].arrived(),
                                          lines[3].arrived()};
      HALFTILE_UNROLL
      for (int row = 0; row < 8; ++row) {
        const auto pair = [&](int k) {
          const std::uint32_t low = at[k].items[row / 2];
          const std::uint32_t high = at[k + 1].items[row / 2];
          return row % 2 == 0 ? (low & 0xffff) | high << 16 : low >> 16 | (high & 0xffff0000);
        };
        store_shared(tile.offset(first_.row + row, first_.k + skip), cdna::Four{{pair(0), pair(2)}});
      }
    });
  }

 private:
  static_assert(OperandElement::kBytes == 2, "`finish` transposes pairs of elements in a word");
  static constexpr unsigned kPatchesAcross = kRows / OperandElement::kPerChunk;
  static constexpr unsigned kSquareSide = kPatchesAcross < 4 ? kPatchesAcross : 4;
  static constexpr int kDepthAtOnce = 4 * kThreads / kPatchesAcross;
  static constexpr int kPatches = ceil_div(kDepth, kDepthAtOnce);
  static_assert(kThreads % (4 * kPatchesAcross) == 0, "the threads must cover whole rows of squares: use more waves");

  struct Corner {
    unsigned row;
    unsigned k;
  };

  static HALFTILE_DEVICE Corner first_patch(unsigned thread) {
    const unsigned square = thread / (4 * kSquareSide);
    constexpr unsigned kSquaresAcross = kPatchesAcross / kSquareSide;
    return {8 * (square % kSquaresAcross * kSquareSide + thread % kSquareSide),
            4 * (square / kSquaresAcross * 4 + thread / kSquareSide % 4)};
  }

  template <class Body>
  HALFTILE_DEVICE void for_each_patch(Body body) {
    HALFTILE_UNROLL
    for (int i = 0; i < kPatches; ++i) {
      if (kDepth % kDepthAtOnce == 0 || first_.k + i * kDepthAtOnce < kDepth) body(lines_[i], i * kDepthAtOnce);
    }
  }

  Corner first_;
  std::int64_t line_stride_;
  const std::uint16_t* next_;
  int bytes_;
  std::int64_t k_left_;
  ChunkCopy lines_[kPatches][4];
};

}  // namespace halftile::kernel::detail::inline HALFTILE_TARGET
