// One K step of a quantised weight in shared memory, and how instructions read its scales.
#pragma once

#include <cstddef>
#include <cstdint>

#include <halftile/kernel/shared_tile.hpp>
#include <halftile/kernel/tile_order.hpp>

#include "core/problem.hpp"
#include "gpu/pack/quantized_packing.hpp"
#include "gpu/portable/quantized/expansion.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

/// An f32 scale, or a 16-bit one in the low half.
HALFTILE_DEVICE float decode_scale(std::uint32_t bits, DType dtype) {
  const auto wide = kernel::bit_cast<float>(dtype == DType::f32 ? bits : bits << 16);
  return dtype == DType::f16 ? kernel::unpack_pair<kernel::Half>(bits, 0) : wide;
}

/// A weight as a kernel's argument. Places along K are in units of the shortest group, so that they fit 31 bits.
class PackedWeight {
 public:
  static constexpr int kUnit = 32;

  explicit PackedWeight(const QuantizedMatrixView& view)
      : data(static_cast<const std::byte*>(view.data)),
        packing(view),
        blocks_across(static_cast<int>(packing.blocks_across)),
        record_bytes(static_cast<unsigned>(packing.record.bytes())),
        scale_stride(packing.record.is_shared ? 0 : packing.record.scale_bytes()),
        has_half_groups(packing.group_cols % CodeBlock::kSide != 0),
        group_units_(static_cast<unsigned>(packing.group_cols / kUnit)),
        last_unit_(static_cast<unsigned>((view.cols - 1) / kUnit)) {}

  /// Past the end of a row, its last.
  [[nodiscard]] HALFTILE_DEVICE unsigned group(unsigned unit) const {
    return group_units_.quotient(unit < last_unit_ ? unit : last_unit_);
  }

  const std::byte* data;
  QuantizedPacking packing;
  int blocks_across;
  unsigned record_bytes;
  int scale_stride;      ///< In a record.
  bool has_half_groups;  ///< Whether a group may end in the middle of a block.

 private:
  kernel::detail::Divisor group_units_;
  unsigned last_unit_;
};

/// For each band of 64 rows, or for a slice of 16 or 32: the values of its blocks, their sparsity metadata, and a
/// record for each unit of K. A long group's record is repeated, so that no reader has to find its group.
template <DType kCodeType, bool kSparse, bool kHasRecords, int kRows, int kStepDepth>
struct WeightTile {
  static constexpr DType kCode = kCodeType;
  static constexpr int kDepth = kStepDepth;
  static constexpr unsigned kSide = CodeBlock::kSide;
  static_assert((kRows == 16 || kRows == 32 || kRows % kSide == 0) && kDepth % kSide == 0,
                "a tile is made of blocks: make kM 16, 32 or a multiple of 64, and kK a multiple of 64");

  static HALFTILE_HOST_DEVICE constexpr CodeBlock form() { return {kCode == DType::int4, kSparse}; }

  static constexpr unsigned kBandRows = kRows < kSide ? kRows : kSide;
  static constexpr int kBands = kRows / kBandRows;
  static constexpr int kBlocks = kDepth / kSide;

  // A block is made of parts that go by rows, so a slice is a block with shorter parts.
  static constexpr int kValueParts = kCode == DType::int4 || kSparse ? 1 : 2;
  static constexpr unsigned kPartValues = (kSparse ? kSide / 2 : kSide) / kValueParts;  ///< Of a row.
  static constexpr int kValuePartBytes = kBandRows * kPartValues / (kCode == DType::int4 ? 2 : 1);
  static constexpr int kMetadataPartBytes = kSparse ? kBandRows * kSide / 8 : 0;

  /// An fp8 block's record is one chunk. The others have room for f32 scales, and then the zero points.
  static constexpr unsigned kRecordDepth = kCode == DType::fp8 ? detail::kFp8Block : PackedWeight::kUnit;
  static constexpr int kRecords = kHasRecords ? kernel::ceil_div(kDepth, kRecordDepth) : 0;
  static constexpr int kRecordBytes = kCode == DType::fp8 ? 16 : 5 * kBandRows;
  static constexpr int kZeroPointsAt = 4 * kBandRows;

  static constexpr int kMetadataAt = kBlocks * kValueParts * kValuePartBytes;
  static constexpr int kRecordsAt = kMetadataAt + kBlocks * kMetadataPartBytes;
  static constexpr int kBandBytes = kRecordsAt + kRecords * kRecordBytes;
  static constexpr int kBytes = kernel::round_up(kBands * kBandBytes, 128);

  int base;

  /// The byte of a row's stored value c, which with 2:4 counts only the kept ones.
  [[nodiscard]] HALFTILE_DEVICE int value(unsigned row, unsigned c) const { return band(row) + value_offset(row, c); }
  static HALFTILE_DEVICE constexpr int value_offset(unsigned row, unsigned c) {
    return static_cast<int>(c / kPartValues) * kValuePartBytes + form().value_offset(row % kBandRows, c % kPartValues);
  }
  [[nodiscard]] HALFTILE_DEVICE int metadata(unsigned row, unsigned k) const {
    return band(row) + kMetadataAt + static_cast<int>(k / kSide) * kMetadataPartBytes +
           form().metadata_offset(row % kBandRows, k % kSide) - form().value_bytes();
  }
  [[nodiscard]] HALFTILE_DEVICE int record(unsigned row, unsigned k) const {
    return band(row) + kRecordsAt + static_cast<int>(k / kRecordDepth) * kRecordBytes;
  }
  [[nodiscard]] HALFTILE_DEVICE int band(unsigned row) const {
    return base + static_cast<int>(row / kBandRows) * kBandBytes;
  }
};

/// A `WeightTile` that has arrived, with what it takes to read its records. Instruction policies load from this.
template <class Tile>
struct WeightStep : Tile {
  const PackedWeight& weight;
  int row_reciprocals;  ///< Where shared memory has what each row's group scales are multiplied by.

  /// Of the group of a row that has column k.
  [[nodiscard]] HALFTILE_DEVICE float scale(unsigned row, unsigned k) const {
    const int offset = weight.scale_stride * ScaleRecord::index(row % Tile::kBandRows);
    const auto word = kernel::load_shared<std::uint32_t>(record(row, k) + (offset & ~3));
    return decode_scale(word >> (8 * (offset & 2)), weight.packing.record.scale_dtype);
  }

  template <class T>
  [[nodiscard]] HALFTILE_DEVICE Expansion<Tile::kCode, T> expansion(unsigned row, unsigned k,
                                                                    bool is_raised = false) const {
    const bool has_zero_point = Tile::kCode != DType::fp8 && weight.packing.record.zero_points;
    const int offset = record(row, k) + Tile::kZeroPointsAt + ScaleRecord::index(row % Tile::kBandRows);
    return {scale(row, k) * kernel::load_shared<float>(row_reciprocals + 4 * static_cast<int>(row)),
            has_zero_point ? kernel::load_shared<std::int8_t>(offset) : 0, is_raised};
  }

  /// The second half of a block has a record of its own only if that can differ.
  [[nodiscard]] HALFTILE_DEVICE int record(unsigned row, unsigned k) const {
    return Tile::record(row, weight.has_half_groups ? k : k / Tile::kSide * Tile::kSide);
  }
};

/// The same for a weight that `FusedExpansion` takes.
template <class Tile>
struct FusedWeightStep : Tile {
  int row_factors;  ///< Where shared memory has each row's `FusedExpansion::factor`, in the order of a record.

  /// Of this row and the one 8 below.
  template <class T>
  [[nodiscard]] HALFTILE_DEVICE FusedExpansion<T> expansion(unsigned row, unsigned k) const {
    return {kernel::load_shared<std::uint32_t>(Tile::record(row, k) + 2 * ScaleRecord::index(row % Tile::kBandRows)),
            kernel::load_shared<std::uint32_t>(row_factors + 2 * ScaleRecord::index(row))};
  }
};

}  // namespace halftile::gpu::inline HALFTILE_TARGET
