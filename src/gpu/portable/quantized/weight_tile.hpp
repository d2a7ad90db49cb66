// One K step of a quantised weight in shared memory, and the copy that brings it there.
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
        group_units_(static_cast<unsigned>(packing.group_cols / kUnit)),
        last_unit_(static_cast<unsigned>((view.cols - 1) / kUnit)) {}

  /// Past the end of a row, its last.
  [[nodiscard]] HALFTILE_DEVICE unsigned group(unsigned unit) const {
    return group_units_.quotient(unit < last_unit_ ? unit : last_unit_);
  }

  const std::byte* data;
  QuantizedPacking packing;

 private:
  kernel::detail::Divisor group_units_;
  unsigned last_unit_;
};

/// For each band of 64 rows: its blocks as they lie in the packing, then the records of the groups that they touch.
template <DType kCodeType, bool kSparse, bool kHasRecords, int kRows, int kStepDepth>
struct WeightTile {
  static constexpr DType kCode = kCodeType;
  static constexpr int kDepth = kStepDepth;
  static constexpr unsigned kSide = CodeBlock::kSide;
  static_assert(kRows % kSide == 0 && kDepth % kSide == 0, "make kM and kK multiples of 64, the side of a block");

  static HALFTILE_HOST_DEVICE constexpr CodeBlock form() { return {kCode == DType::int4, kSparse}; }

  static constexpr int kBands = kRows / kSide;
  static constexpr int kBlockBytes = CodeBlock{kCode == DType::int4, kSparse}.bytes();
  static constexpr int kCodeBytes = kDepth / kSide * kBlockBytes;
  /// An fp8 block's record is one chunk.
  static constexpr int kRecordBytes = !kHasRecords          ? 0
                                      : kCode == DType::fp8 ? 16 * kernel::ceil_div(kDepth, detail::kFp8Block)
                                                            : kDepth / PackedWeight::kUnit * ScaleRecord::kMaxBytes;
  static constexpr int kBandBytes = kCodeBytes + kRecordBytes;
  static constexpr int kBytes = kBands * kBandBytes;

  int base;

  /// The byte of a row's stored value c, which with 2:4 counts only the kept ones.
  [[nodiscard]] HALFTILE_DEVICE int value(unsigned row, unsigned c) const {
    constexpr unsigned kStored = kSparse ? kSide / 2 : kSide;
    return band(row) + static_cast<int>(c / kStored) * kBlockBytes + form().value_offset(row % kSide, c % kStored);
  }
  [[nodiscard]] HALFTILE_DEVICE int metadata(unsigned row, unsigned k) const {
    return band(row) + static_cast<int>(k / kSide) * kBlockBytes + form().metadata_offset(row % kSide, k % kSide);
  }
  [[nodiscard]] HALFTILE_DEVICE int records(unsigned row) const { return band(row) + kCodeBytes; }
  [[nodiscard]] HALFTILE_DEVICE int band(unsigned row) const {
    return base + static_cast<int>(row / kSide) * kBandBytes;
  }
};

/// A `WeightTile` that has arrived, with what it takes to read its records. Instruction policies load from this.
template <class Tile>
struct WeightStep : Tile {
  const PackedWeight& weight;
  unsigned first_unit;
  int row_reciprocals;  ///< Where shared memory has what each row's group scales are multiplied by.

  /// Which of the step's records column k has.
  [[nodiscard]] HALFTILE_DEVICE int group(unsigned k) const {
    return static_cast<int>(weight.group(first_unit + k / PackedWeight::kUnit) - weight.group(first_unit));
  }

  [[nodiscard]] HALFTILE_DEVICE float scale(unsigned row, int group) const {
    const ScaleRecord& form = weight.packing.record;
    const int offset = record(row, group) + form.scale_offset(row % Tile::kSide);
    return decode_scale(kernel::load_shared<std::uint32_t>(offset & ~3) >> (8 * (offset & 2)), form.scale_dtype);
  }

  template <class T>
  [[nodiscard]] HALFTILE_DEVICE Expansion<Tile::kCode, T> expansion(unsigned row, int group) const {
    const ScaleRecord& form = weight.packing.record;
    const bool has_zero_point = Tile::kCode != DType::fp8 && form.zero_points;
    const int offset = record(row, group) + form.zero_point_offset(row % Tile::kSide);
    return {scale(row, group) * kernel::load_shared<float>(row_reciprocals + 4 * static_cast<int>(row)),
            has_zero_point ? kernel::load_shared<std::int8_t>(offset) : 0};
  }

  [[nodiscard]] HALFTILE_DEVICE int record(unsigned row, int group) const {
    return Tile::records(row) + group * weight.packing.record.bytes();
  }
};

/// One thread's share of copying successive K steps of a weight. Zeros are not valid sparsity metadata, so past the
/// last band or block it copies the tile's first again. Those meet zeros of B, or give rows that nobody stores.
template <class WeightTile, int kThreads>
class WeightLoader {
 public:
  using Tile = WeightTile;

  HALFTILE_DEVICE WeightLoader(const PackedWeight& weight, std::int64_t row, int step)
      : weight_(weight), band_(row / Tile::kSide), block_(step * kBlocks) {}

  HALFTILE_DEVICE void start(Tile tile) {
    const QuantizedPacking& packing = weight_.packing;
    const int code_bytes = Tile::kBlockBytes * kernel::detail::clamp(packing.blocks_across - block_, kBlocks);
    const unsigned group = weight_.group(kUnitsInBlock * block_);
    const unsigned last_group = weight_.group(kUnitsInBlock * (block_ + kBlocks) - 1);
    record_bytes_ = static_cast<int>(last_group - group + 1) * packing.record.bytes();
    HALFTILE_UNROLL
    for (int i = 0; i < Tile::kBands; ++i) {
      const std::int64_t band = i > 0 && band_ + i < packing.bands ? band_ + i : band_;
      const std::byte* codes =
          weight_.data + packing.blocks + (band * packing.blocks_across + block_) * Tile::kBlockBytes;
      const std::byte* records = weight_.data + packing.record_offset(band, group);
      for_each_chunk(code_copies_[i], Tile::kCodeBytes, [&](kernel::ChunkCopy& copy, int at) {
        const int from = kBlocks == 1 || at < code_bytes ? at : at % Tile::kBlockBytes;
        copy.start(tile.band(i * Tile::kSide) + at, codes + from, 16);
      });
      if constexpr (Tile::kRecordBytes > 0) {
        for_each_chunk(record_copies_[i], record_bytes_, [&](kernel::ChunkCopy& copy, int at) {
          copy.start(tile.records(i * Tile::kSide) + at, records + at, 16);
        });
      }
    }
    block_ += kBlocks;
  }

  HALFTILE_DEVICE void finish(Tile tile) {
    HALFTILE_UNROLL
    for (int i = 0; i < Tile::kBands; ++i) {
      for_each_chunk(code_copies_[i], Tile::kCodeBytes,
                     [&](kernel::ChunkCopy& copy, int at) { copy.finish(tile.band(i * Tile::kSide) + at); });
      if constexpr (Tile::kRecordBytes > 0) {
        for_each_chunk(record_copies_[i], record_bytes_,
                       [&](kernel::ChunkCopy& copy, int at) { copy.finish(tile.records(i * Tile::kSide) + at); });
      }
    }
  }

 private:
  static constexpr int kBlocks = Tile::kDepth / Tile::kSide;
  static constexpr unsigned kUnitsInBlock = Tile::kSide / PackedWeight::kUnit;
  static constexpr int kBytesAtOnce = 16 * kThreads;

  /// Calls body(copy, offset) for this thread's chunks of a piece, which must not need more than these copies.
  template <int kCopies, class Body>
  static HALFTILE_DEVICE void for_each_chunk(kernel::ChunkCopy (&copies)[kCopies], int bytes, Body body) {
    const auto first = static_cast<int>(16 * (static_cast<unsigned>(kernel::thread_index()) % kThreads));
    HALFTILE_UNROLL
    for (int i = 0; i < kCopies; ++i) {
      if (first + i * kBytesAtOnce < bytes) body(copies[i], first + i * kBytesAtOnce);
    }
  }

  const PackedWeight& weight_;
  std::int64_t band_;
  int block_;
  int record_bytes_ = 0;
  kernel::ChunkCopy code_copies_[Tile::kBands][kernel::ceil_div(Tile::kCodeBytes, kBytesAtOnce)];
  kernel::ChunkCopy record_copies_[Tile::kBands][Tile::kRecordBytes / kBytesAtOnce + 1];
};

}  // namespace halftile::gpu::inline HALFTILE_TARGET
