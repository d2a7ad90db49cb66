// The copy that brings successive K steps of a quantised weight to shared memory.
//
// Zeros are not valid sparsity metadata, so past the last band or block it copies the tile's first again. That meets
// zeros of B, or gives rows that nobody stores.
#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/portable/quantized/weight_tile.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

/// One thread's share of `kCount` parts of `kBytes`, which lie `kStride` apart in the packing and together in a tile.
/// A part that does not exist becomes zeros, or with `kRepeats` the first again.
template <int kCount, int kBytes, int kStride, int kThreads, bool kRepeats>
class PartCopies {
 public:
  PartCopies() = default;

  HALFTILE_DEVICE explicit PartCopies(const std::byte* first)
      : next_(first + (own_part() * kStride + own_bytes() % kBytes)) {}

  /// Only the first `count` parts exist.
  HALFTILE_DEVICE void start(int to, int count) {
    for_each_copy(to, [&](kernel::ChunkCopy& copy, int at, int skip) {
      const bool exists = kCount == 1 || skip < count - own_part();
      copy.start(at, next_ + (exists || !kRepeats ? skip : -own_part()) * kStride, exists || kRepeats ? 16 : 0);
    });
    next_ += kCount * kStride;
  }

  HALFTILE_DEVICE void finish(int to) {
    for_each_copy(to, [](kernel::ChunkCopy& copy, int at, int /*skip*/) { copy.finish(at); });
  }

 private:
  static constexpr int kPartsAtOnce = 16 * kThreads / kBytes;
  static constexpr int kCopies = kernel::ceil_div(kCount, kPartsAtOnce);
  static_assert(16 * kThreads % kBytes == 0, "the threads copy whole parts: use more waves");

  static HALFTILE_DEVICE unsigned own_bytes() {
    return 16 * (static_cast<unsigned>(kernel::thread_index()) % kThreads);
  }
  static HALFTILE_DEVICE int own_part() { return static_cast<int>(own_bytes() / kBytes); }

  /// Calls body(copy, place in the tile, parts after the thread's first).
  template <class Body>
  HALFTILE_DEVICE void for_each_copy(int to, Body body) {
    HALFTILE_UNROLL
    for (int i = 0; i < kCopies; ++i) {
      const int skip = i * kPartsAtOnce;
      if (own_part() + skip < kCount) body(copies_[i], to + static_cast<int>(own_bytes()) + skip * kBytes, skip);
    }
  }

  const std::byte* next_ = nullptr;
  kernel::ChunkCopy copies_[kCopies];
};

/// What has no bytes needs no copy.
template <int kCount, int kStride, int kThreads, bool kRepeats>
class PartCopies<kCount, 0, kStride, kThreads, kRepeats> {
 public:
  HALFTILE_DEVICE explicit PartCopies(const std::byte* /*first*/ = nullptr) {}
  HALFTILE_DEVICE void start(int /*to*/, int /*count*/) {}
  HALFTILE_DEVICE void finish(int /*to*/) {}
};

/// One chunk of a tile's records, which is the same in every step.
template <class Tile>
class RecordCopy {
 public:
  static constexpr int kRecordChunks = Tile::kRecordBytes / 16;
  static constexpr int kBandChunks = Tile::kRecords * kRecordChunks;

  RecordCopy() = default;

  /// `chunk` counts through a band's records. The tile has that band's rows from `row` on.
  HALFTILE_DEVICE RecordCopy(const PackedWeight& weight, std::int64_t band, int row, unsigned chunk, int to)
      : unit_(chunk / kRecordChunks * (Tile::kRecordDepth / PackedWeight::kUnit)),
        to_(to + Tile::kRecordsAt + 16 * static_cast<int>(chunk)) {
    const ScaleRecord& form = weight.packing.record;
    const auto at = static_cast<int>(16 * (chunk % kRecordChunks));
    const bool is_scale = at < Tile::kZeroPointsAt;
    const int scale_bytes = form.is_shared ? 16 : int{Tile::kBandRows} * form.scale_bytes();
    is_needed_ = (is_scale ? at < scale_bytes : form.zero_points) && (unit_ % 2 == 0 || weight.has_half_groups);
    from_ = weight.data + weight.packing.record_offset(band, 0) +
            (is_scale ? weight.scale_stride * row + at : form.zero_point_offset(row) + at - Tile::kZeroPointsAt);
  }

  HALFTILE_DEVICE void start(Tile tile, const PackedWeight& weight, unsigned first_unit) {
    const std::uint64_t group = weight.group(first_unit + unit_);
    if (is_needed_) copy_.start(tile.base + to_, from_ + group * weight.record_bytes, 16);
  }

  HALFTILE_DEVICE void finish(Tile tile) {
    if (is_needed_) copy_.finish(tile.base + to_);
  }

 private:
  bool is_needed_ = false;
  unsigned unit_ = 0;
  int to_ = 0;
  const std::byte* from_ = nullptr;  ///< In the band's first record.
  kernel::ChunkCopy copy_;
};

/// One thread's share of all that.
template <class WeightTile, int kThreads>
class WeightLoader {
 public:
  using Tile = WeightTile;

  HALFTILE_DEVICE WeightLoader(const PackedWeight& weight, std::int64_t row, int step)
      : weight_(weight), block_(step * Tile::kBlocks) {
    const unsigned slice =
        Tile::kBandRows == Tile::kSide ? 0 : static_cast<unsigned>(row) % Tile::kSide / Tile::kBandRows;
    const QuantizedPacking& packing = weight.packing;
    const auto first_band = static_cast<std::int64_t>(static_cast<std::uint64_t>(row) / Tile::kSide);
    const auto band = [&](int i) { return i > 0 && first_band + i < packing.bands ? first_band + i : first_band; };
    HALFTILE_UNROLL
    for (int i = 0; i < Tile::kBands; ++i) {
      const std::byte* first = weight.data + packing.blocks + (band(i) * weight.blocks_across + block_) * kBlockBytes;
      values_[i] = Values(first + slice * Tile::kValuePartBytes);
      metadata_[i] = Metadata(first + kValueBytes + slice * Tile::kMetadataPartBytes);
    }
    if constexpr (Tile::kRecords > 0) {
      HALFTILE_UNROLL
      for (int i = 0; i < kRecordCopies; ++i) {
        const unsigned chunk = static_cast<unsigned>(kernel::thread_index()) % kThreads + i * kThreads;
        const auto own = static_cast<int>(chunk / kBandChunks);
        if (own >= Tile::kBands) break;
        records_[i] = {weight, band(own), static_cast<int>(slice * Tile::kBandRows), chunk % kBandChunks,
                       own * Tile::kBandBytes};
      }
    }
  }

  HALFTILE_DEVICE void start(Tile tile) {
    const int blocks = weight_.blocks_across - block_;
    HALFTILE_UNROLL
    for (int i = 0; i < Tile::kBands; ++i) {
      const int to = tile.band(i * Tile::kBandRows);
      values_[i].start(to, blocks * Tile::kValueParts);
      metadata_[i].start(to + Tile::kMetadataAt, blocks);
    }
    HALFTILE_UNROLL
    for (auto& record : records_) record.start(tile, weight_, block_ * (Tile::kSide / PackedWeight::kUnit));
    block_ += Tile::kBlocks;
  }

  HALFTILE_DEVICE void finish(Tile tile) {
    HALFTILE_UNROLL
    for (int i = 0; i < Tile::kBands; ++i) {
      values_[i].finish(tile.band(i * Tile::kBandRows));
      metadata_[i].finish(tile.band(i * Tile::kBandRows) + Tile::kMetadataAt);
    }
    HALFTILE_UNROLL
    for (auto& record : records_) record.finish(tile);
  }

 private:
  static constexpr int kBlockBytes = Tile::form().bytes();
  static constexpr int kValueBytes = Tile::form().value_bytes();
  static constexpr int kBandChunks = RecordCopy<Tile>::kBandChunks;
  static constexpr int kRecordCopies = Tile::kRecords == 0 ? 1 : kernel::ceil_div(Tile::kBands * kBandChunks, kThreads);

  using Values = PartCopies<Tile::kBlocks * Tile::kValueParts, Tile::kValuePartBytes, kBlockBytes / Tile::kValueParts,
                            kThreads, false>;
  using Metadata = PartCopies<Tile::kBlocks, Tile::kMetadataPartBytes, kBlockBytes, kThreads, true>;

  const PackedWeight& weight_;
  int block_;
  Values values_[Tile::kBands];
  Metadata metadata_[Tile::kBands];
  RecordCopy<Tile> records_[kRecordCopies];
};

}  // namespace halftile::gpu::inline HALFTILE_TARGET
