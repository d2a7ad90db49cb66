// How operands lie in the memory of a GPU.
#pragma once

#include <cstdint>

#include <halftile/kernel/element.hpp>

namespace halftile::kernel {

/// Taking both A and B as (M or N) x K. Only the CPU's kernels read `strided`, where neither stride need be 1.
enum class Layout : std::uint8_t { k_major, mn_major, packed, strided };

namespace detail {

/// A 2:4 matrix in blocks of 64x64, row after row. A block is the shared-memory image that `wgmma.sp` reads, so one
/// plain copy loads it; `mma.sp` and SMFMAC read the same image. It may change in any release.
///
/// Its unit is a strip, 16 columns of one row: 16 bytes of kept values, and 16 bits of positions. Group j of the strip
/// keeps positions p < q, with p in bits 4j + 1 .. 4j and q in the two bits above.
struct Packing {
  static constexpr int kSide = 64;
  static constexpr int kStripCols = 16;
  static constexpr int kValueBytes = kSide * kSide;
  static constexpr int kBlockBytes = kValueBytes + kValueBytes / 8;

  /// Rows are padded with zeros to whole blocks, and columns to pairs of blocks, which kernels load whole.
  static HALFTILE_HOST_DEVICE constexpr std::int64_t blocks_down(std::int64_t rows) { return ceil_div(rows, kSide); }
  static HALFTILE_HOST_DEVICE constexpr std::int64_t blocks_across(std::int64_t cols) {
    return 2 * ceil_div(cols, 2 * kSide);
  }

  /// Where the strip that holds (row, col) of a block keeps its values.
  static HALFTILE_HOST_DEVICE constexpr int values_offset(unsigned row, unsigned col) {
    return static_cast<int>(2048 * (col / 32) + 256 * (row / 8) + 128 * (col / 16 % 2) + 16 * (row % 8));
  }

  /// Where it keeps its positions. Rows r and r + 8 share a word, which is one thread's metadata operand.
  static HALFTILE_HOST_DEVICE constexpr int positions_offset(unsigned row, unsigned col) {
    return kValueBytes + static_cast<int>(128 * (row / 16) + 16 * (row % 8) + 4 * (col / 16) + 2 * (row / 8 % 2));
  }
};

}  // namespace detail

}  // namespace halftile::kernel
