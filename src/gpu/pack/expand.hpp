// Expands a packed 2:4 matrix into aligned dense rows. A backward pass does this to every weight, so it is written to
// run at the speed of memory.
//
// A thread block takes two neighbouring packed blocks: 64 rows of 128 columns. A thread takes 8 columns of every eighth
// row, and turns 8 bytes of kept values into one 16-byte store. So eight threads write a whole 128-byte line, every
// load of a warp is made of whole sectors, and no value has to pass between threads.
#pragma once

#include <algorithm>
#include <cstdint>

#include <halftile/kernel/arch/chunk_store.hpp>
#include <halftile/kernel/arch/early_launch.hpp>
#include <halftile/kernel/packing.hpp>

#include "gpu/select/kernel_table.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

class ExpandKernel {
 public:
  static constexpr int kThreads = 128;
  static constexpr int kResidentBlocks = 10;

  static bool takes(const MatrixView& dense) {
    return dense.col_stride == 1 && reinterpret_cast<std::uintptr_t>(dense.data) % 16 == 0 &&
           (dense.rows == 1 || dense.row_stride % kThreadCols == 0) && count_tiles(dense) <= INT32_MAX;
  }

  ExpandKernel(const std::byte* packed, const MatrixView& dense)
      : packed_(packed),
        dense_(dense),
        tiles_(static_cast<unsigned>(count_tiles(dense))),
        tiles_across_(static_cast<unsigned>(ceil_div(dense.cols, kTileCols))) {}

  [[nodiscard]] kernel::Grid grid(const Chip& chip) const {
    return {std::min(static_cast<int>(tiles_), chip.max_grid_blocks(kThreads))};
  }

  HALFTILE_DEVICE void operator()() const {
    kernel::wait_for_earlier_kernels();
    HALFTILE_NO_UNROLL
    for (unsigned tile = kernel::block_index(); tile < tiles_; tile += kernel::block_count()) expand_tile(tile);
  }

 private:
  using Packing = kernel::detail::Packing;

  using Bits = kernel::detail::OperandElement::Bits;
  static_assert(sizeof(Bits) == 2, "a group is expanded within 64 bits");

  static constexpr int kTileCols = 2 * Packing::kSide;  ///< The packing is padded to this, so loads need no check.
  static constexpr int kThreadCols = kernel::detail::OperandElement::kPerChunk;
  static constexpr int kRowStep = 8;
  static constexpr int kThreadRows = Packing::kSide / kRowStep;

  /// Two groups, each with its first kept value in the low half of a word.
  struct alignas(8) Kept {
    std::uint32_t groups[2];
  };

  static std::int64_t count_tiles(const MatrixView& dense) {
    return Packing::blocks_down(dense.rows) * ceil_div(dense.cols, kTileCols);
  }

  /// The four elements of a group, whose metadata is the lowest four bits.
  static HALFTILE_DEVICE std::uint64_t expand_group(std::uint32_t kept, unsigned metadata) {
    return std::uint64_t{kept & 0xffff} << 16 * (metadata & 3) | std::uint64_t{kept >> 16} << 4 * (metadata & 12);
  }

  HALFTILE_DEVICE void expand_tile(unsigned tile) const {
    const unsigned thread = kernel::thread_index();
    const unsigned block_col = thread % 8 * kThreadCols;
    const unsigned block_row = thread / 8 % kRowStep;
    const unsigned side = thread / 64;
    const unsigned strip_half = thread % 2;
    const std::byte* block = packed_ + (2 * std::int64_t{tile} + side) * Packing::kBlockBytes;

    // All loads come before the first store, so that they are in flight together.
    Kept kept[kThreadRows];
    std::uint32_t metadata[kThreadRows / 2];  // A word serves rows r and r + 8.
    const std::byte* first_values = block + Packing::values_offset(block_row, block_col) + sizeof(Kept) * strip_half;
    const std::byte* first_metadata = block + Packing::metadata_offset(block_row, block_col);
    HALFTILE_UNROLL
    for (int i = 0; i < kThreadRows; ++i) {
      kept[i] = *reinterpret_cast<const Kept*>(first_values + Packing::values_offset(i * kRowStep, 0));
      if (i % 2 != 0) continue;
      const int offset = Packing::metadata_offset(i * kRowStep, 0) - Packing::kValueBytes;
      metadata[i / 2] = *reinterpret_cast<const std::uint32_t*>(first_metadata + offset);
    }
    const auto expand_row = [&](int i) {
      const unsigned own = metadata[i / 2] >> 8 * strip_half >> 16 * (i % 2);
      const kernel::Chunk<std::uint64_t> groups{
          {expand_group(kept[i].groups[0], own), expand_group(kept[i].groups[1], own >> 4)}};
      return groups;
    };

    const std::int64_t row = std::int64_t{tile / tiles_across_} * Packing::kSide + block_row;
    const std::int64_t col = std::int64_t{tile % tiles_across_} * kTileCols + side * Packing::kSide + block_col;
    const auto address = [&](int i) {
      return static_cast<Bits*>(dense_.data) + ((row + i * kRowStep) * dense_.row_stride + col);
    };
    if (row + (kThreadRows - 1) * kRowStep < dense_.rows && col + kThreadCols <= dense_.cols) [[likely]] {
      HALFTILE_UNROLL
      for (int i = 0; i < kThreadRows; ++i) kernel::detail::store_chunk(address(i), expand_row(i));
      return;
    }
    if (col >= dense_.cols) return;
    const int cols = dense_.cols - col < kThreadCols ? static_cast<int>(dense_.cols - col) : kThreadCols;
    HALFTILE_UNROLL
    for (int i = 0; i < kThreadRows; ++i) {
      if (row + i * kRowStep < dense_.rows) store_at_edge(address(i), expand_row(i), cols);
    }
  }

  static HALFTILE_DEVICE void store_at_edge(Bits* to, kernel::Chunk<std::uint64_t> groups, int cols) {
    if (cols == kThreadCols) return kernel::detail::store_chunk(to, groups);
    HALFTILE_NO_UNROLL
    for (int i = 0; i < cols; ++i) {
      to[i] = static_cast<Bits>((i < 4 ? groups.items[0] : groups.items[1]) >> 16 * (i % 4));
    }
  }

  const std::byte* packed_;
  MatrixView dense_;
  unsigned tiles_;
  unsigned tiles_across_;
};

}  // namespace halftile::gpu::inline HALFTILE_TARGET
