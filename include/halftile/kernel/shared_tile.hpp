// One K step of one operand in shared memory, and the copy that brings it there.
#pragma once

#include <cstdint>

#include <halftile/kernel/arch/simt.hpp>
#include <halftile/kernel/packing.hpp>

namespace halftile::kernel::detail::inline HALFTILE_TARGET {

template <class Int>
HALFTILE_HOST_DEVICE int clamp(Int value, int most) {
  return value < 0 ? 0 : value < most ? static_cast<int>(value) : most;
}

/// kRows x kDepth 16-bit elements, in lines as they lie in global memory. The chunks of a line are swizzled, so that
/// the same chunk of eight successive lines covers every bank once.
template <Layout kLayout, int kRows, int kDepth>
struct SharedTile {
  static constexpr bool kKMajor = kLayout == Layout::k_major;
  // NOLINTNEXTLINE(bugprone-branch-clone): if square
  static constexpr unsigned kLineChunks = (kKMajor ? kDepth : kRows) / OperandElement::kPerChunk;
  static constexpr int kBytes = OperandElement::kBytes * kRows * kDepth;
  static_assert((kLineChunks & (kLineChunks - 1)) == 0, "the contiguous side of a tile must be a power of two");

  int base;

  [[nodiscard]] HALFTILE_DEVICE int chunk(unsigned line, unsigned index) const {
    const unsigned swizzle = kLineChunks >= 8 ? line % 8 : line * kLineChunks / 8 % kLineChunks;
    return base + static_cast<int>(16 * (line * kLineChunks + (index ^ swizzle)));
  }

  [[nodiscard]] HALFTILE_DEVICE int offset(unsigned row, unsigned k) const {
    const unsigned along = kKMajor ? k : row;
    return chunk(kKMajor ? row : k, along / OperandElement::kPerChunk) +
           static_cast<int>(OperandElement::kBytes * (along % OperandElement::kPerChunk));
  }
};

/// Blocks of the packing, or a slice of 16 or 32 rows of each. The three parts of a block (two of values, then the
/// metadata) all go by rows, so a slice is a block with shorter parts.
template <int kRows, int kDepth>
struct SharedTile<Layout::packed, kRows, kDepth> {
  static constexpr bool kKMajor = true;
  static constexpr unsigned kSide = Packing::kSide;
  static constexpr int kSlices = kRows < Packing::kSide ? Packing::kSide / kRows : 1;
  static constexpr int kPartBytes = Packing::kValueBytes / 2 / kSlices;
  static constexpr int kBlockBytes = Packing::kBlockBytes / kSlices;
  static constexpr int kLineBytes = kDepth / kSide * kBlockBytes;
  static constexpr int kLines = kRows * kSlices / kSide;
  static constexpr int kBytes = kLines * kLineBytes;
  static_assert((kRows == 16 || kRows == 32 || kRows % kSide == 0) && (kDepth == 64 || kDepth == 128 || kDepth == 256),
                "a sparse tile is made of packed blocks: make kM 16, 32 or a multiple of 64, and kK 64, 128 or 256");

  int base;

  /// The kept values and the sparsity metadata of the strip that holds (row, k).
  [[nodiscard]] HALFTILE_DEVICE int offset(unsigned row, unsigned k) const {
    return block(row, k) + static_cast<int>(k / 32 % 2) * kPartBytes + Packing::values_offset(row % kSide, k % 32);
  }
  [[nodiscard]] HALFTILE_DEVICE int metadata(unsigned row, unsigned k) const {
    return block(row, k) + 2 * kPartBytes - Packing::kValueBytes + Packing::metadata_offset(row % kSide, k % kSide);
  }

  [[nodiscard]] HALFTILE_DEVICE int block(unsigned row, unsigned k) const {
    return base + static_cast<int>(row / kSide * kLineBytes + k / kSide * kBlockBytes);
  }
};

/// One thread's share of copying successive K steps of an operand. What lies outside the operand arrives as zeros.
template <Layout kLayout, int kRows, int kDepth, int kThreads>
class TileLoader {
 public:
  using Tile = SharedTile<kLayout, kRows, kDepth>;

  /// `operand` is (M or N) x K, with its lines aligned to 16 bytes.
  HALFTILE_DEVICE TileLoader(const ConstMatrixView& operand, std::int64_t row, std::int64_t k)
      : line_(static_cast<unsigned>(thread_index()) / Tile::kLineChunks),
        chunk_(static_cast<unsigned>(thread_index()) % Tile::kLineChunks),
        line_stride_(Tile::kKMajor ? operand.row_stride : operand.col_stride) {
    row += Tile::kKMajor ? line_ : OperandElement::kPerChunk * chunk_;
    k += Tile::kKMajor ? OperandElement::kPerChunk * chunk_ : line_;
    next_ = address<OperandElement::Bits>(operand, row, k);
    rows_left_ = clamp(operand.rows - row, kRows);
    k_left_ = operand.cols - k;
  }

  HALFTILE_DEVICE void start(Tile tile) {
    const int k_left = clamp(k_left_, kDepth);
    const int lines_left = Tile::kKMajor ? rows_left_ : k_left;
    const int bytes = OperandElement::kBytes * clamp(Tile::kKMajor ? k_left : rows_left_, OperandElement::kPerChunk);
    for_each_copy([&](int i, int skip) {
      copies_[i].start(tile.chunk(line_ + skip, chunk_), next_ + skip * line_stride_, skip < lines_left ? bytes : 0);
    });
    next_ += Tile::kKMajor ? kDepth : kDepth * line_stride_;
    k_left_ -= kDepth;
  }

  HALFTILE_DEVICE void finish(Tile tile) {
    for_each_copy([&](int i, int skip) { copies_[i].finish(tile.chunk(line_ + skip, chunk_)); });
  }

 private:
  static constexpr int kLines = Tile::kKMajor ? kRows : kDepth;  // NOLINT(bugprone-branch-clone): if square
  static constexpr int kLinesAtOnce = kThreads / Tile::kLineChunks;
  static constexpr int kCopies = ceil_div(kLines, kLinesAtOnce);

  template <class Body>
  HALFTILE_DEVICE void for_each_copy(Body body) const {
    HALFTILE_UNROLL
    for (int i = 0; i < kCopies; ++i) {
      if (kLines % kLinesAtOnce == 0 || line_ + i * kLinesAtOnce < kLines) body(i, i * kLinesAtOnce);
    }
  }

  unsigned line_;
  unsigned chunk_;
  std::int64_t line_stride_;
  const OperandElement::Bits* next_;
  int rows_left_;
  std::int64_t k_left_;
  ChunkCopy copies_[kCopies];
};

template <int kRows, int kDepth, int kThreads>
class TileLoader<Layout::packed, kRows, kDepth, kThreads> {
 public:
  using Tile = SharedTile<Layout::packed, kRows, kDepth>;

  HALFTILE_DEVICE TileLoader(const ConstMatrixView& operand, std::int64_t row, std::int64_t k)
      : line_stride_(Packing::blocks_across(operand.cols) * Packing::kBlockBytes),
        next_(static_cast<const char*>(operand.data) + row / Packing::kSide * line_stride_ +
              k / Packing::kSide * Packing::kBlockBytes + 16 * thread_index()),
        lines_left_(Packing::blocks_down(operand.rows - row)),
        blocks_left_(Packing::blocks_across(operand.cols) - k / Packing::kSide),
        slice_(static_cast<int>(row / kRows % Tile::kSlices)) {}

  HALFTILE_DEVICE void start(Tile tile) {
    // Zeros are not valid sparsity metadata. So past the last row, the first block is loaded again; and past the last
    // pair of blocks, the values are zeros but the metadata is that pair's.
    for_each_copy(tile, [&](ChunkCopy& copy, int offset, int line, int skip) {
      const char* from = next_ + (line < lines_left_ ? line * line_stride_ : 0) + skip;
      const unsigned in_line = 16 * thread_index() + skip;
      const int block = in_line / Tile::kBlockBytes;
      const int part = in_line % Tile::kBlockBytes / Tile::kPartBytes;
      if constexpr (Tile::kSlices > 1) {
        const int slice_bytes = part < 2 ? Tile::kPartBytes : Tile::kBlockBytes - 2 * Tile::kPartBytes;
        from += (Tile::kSlices - 1) * (block * Tile::kBlockBytes + part * Tile::kPartBytes) + slice_ * slice_bytes;
      }
      const bool past = kBlocks > 2 && block >= 2 && blocks_left_ == 2;
      copy.start(offset, past ? from - 2 * Packing::kBlockBytes : from, past && part < 2 ? 0 : 16);
    });
    next_ += kBlocks * Packing::kBlockBytes;
    blocks_left_ -= kBlocks;
  }

  HALFTILE_DEVICE void finish(Tile tile) {
    for_each_copy(tile, [](ChunkCopy& copy, int offset, int /*line*/, int /*skip*/) { copy.finish(offset); });
  }

 private:
  static constexpr int kLines = Tile::kLines;
  static constexpr int kBlocks = kDepth / Packing::kSide;
  static constexpr int kCopies = ceil_div(Tile::kLineBytes, 16 * kThreads);

  template <class Body>
  HALFTILE_DEVICE void for_each_copy(Tile tile, Body body) {
    const int first = 16 * thread_index();
    HALFTILE_UNROLL
    for (int line = 0; line < kLines; ++line) {
      HALFTILE_UNROLL
      for (int i = 0; i < kCopies; ++i) {
        const int skip = 16 * kThreads * i;
        if (i + 1 < kCopies || first + skip < Tile::kLineBytes) {
          body(copies_[line][i], tile.base + line * Tile::kLineBytes + first + skip, line, skip);
        }
      }
    }
  }

  std::int64_t line_stride_;
  const char* next_;
  std::int64_t lines_left_;
  std::int64_t blocks_left_;
  int slice_;
  ChunkCopy copies_[kLines][kCopies];
};

}  // namespace halftile::kernel::detail::inline HALFTILE_TARGET
