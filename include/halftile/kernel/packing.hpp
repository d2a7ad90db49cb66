// How operands lie in the memory of a GPU.
#pragma once

#include <cstdint>

#include <halftile/kernel/element.hpp>

namespace halftile::kernel {

/// Which side of an operand is contiguous, taking both A and B as (M or N) x K. `packed` is the device's packing of a
/// 2:4 matrix. Only the CPU's kernels read `strided`, where neither stride need be 1.
enum class Layout : std::uint8_t { k_major, mn_major, packed, strided };

namespace detail {

/// An operand's element as the loaders and packers see it: f16 or bf16, which they move but never convert.
struct OperandElement {
  using Bits = std::uint16_t;
  static constexpr int kBytes = sizeof(Bits);
  static constexpr int kPerChunk = 16 / kBytes;
};

/// A 2:4 matrix in blocks of 64x64, row after row. A block is the shared-memory image that `wgmma.sp` reads, so one
/// plain copy loads it; `mma.sp` and SMFMAC read the same image. It may change in any release.
///
/// Its unit is a strip, 16 columns of one row: 16 bytes of kept values, and 16 bits of sparsity metadata. Group j of
/// the strip keeps its columns p < q, with p in bits 4j + 1 .. 4j of the metadata and q in the two bits above.
struct Packing {
  static constexpr int kSide = 64;
  static constexpr int kStripCols = 16;
  static constexpr int kValueBytes = kSide * kSide / 2 * OperandElement::kBytes;
  static constexpr int kBlockBytes = kValueBytes + kSide * kSide / 8;  ///< The metadata follows the values.

  /// Rows are padded with zeros to whole blocks, and columns to pairs of blocks, which kernels load whole.
  static HALFTILE_HOST_DEVICE constexpr std::int64_t blocks_down(std::int64_t rows) { return ceil_div(rows, kSide); }
  static HALFTILE_HOST_DEVICE constexpr std::int64_t blocks_across(std::int64_t cols) {
    return 2 * ceil_div(cols, 2 * kSide);
  }

  /// Where the strip that holds (row, col) of a block keeps its values.
  static HALFTILE_HOST_DEVICE constexpr int values_offset(unsigned row, unsigned col) {
    return static_cast<int>(2048 * (col / 32) + 256 * (row / 8) + 128 * (col / 16 % 2) + 16 * (row % 8));
  }

  /// Where it keeps its metadata. Rows r and r + 8 share a word, which is one thread's metadata operand.
  static HALFTILE_HOST_DEVICE constexpr int metadata_offset(unsigned row, unsigned col) {
    return kValueBytes + static_cast<int>(128 * (row / 16) + 16 * (row % 8) + 4 * (col / 16) + 2 * (row / 8 % 2));
  }
};

}  // namespace detail

}  // namespace halftile::kernel
