// The loader of a quantised A. For each band of rows, a stage has its codes and then, if they are to be expanded, the
// records of the groups that they lie in. Like a 2:4 A, these need no tensor map.
#pragma once

#include <cstddef>
#include <cstdint>
#include <variant>

#include "gpu/hopper/device.cuh"

namespace halftile::gpu::hopper {

template <Formats kFormats, int kKBlocks>
class CodeLoader {
  static constexpr int kDepth = kKBlocks * block_depth(kFormats);
  static constexpr int kBlocks = kDepth / CodeBlock::kSide;
  static constexpr int kBlockBytes = code_block(kFormats.a).bytes();
  static constexpr bool kLoadsRecords = expands_a(kFormats);
  static_assert(kDepth / 32 <= QuantizedPacking::kRecordsAtOnce);

 public:
  using Maps = std::monostate;

  CodeLoader(const Problem& problem, const Config& config)
      : CodeLoader(problem, QuantizedPacking(problem.weight()), config) {}

  [[nodiscard]] Maps make_maps(const Problem& /*problem*/) const { return {}; }
  HALFTILE_DEVICE void prefetch(const Maps& /*maps*/) const {}
  [[nodiscard]] HALFTILE_DEVICE int absent_bytes(int /*first*/, int /*count*/) const { return 0; }
  /// Of a stage: its padding, and the room for records that these groups do not need.
  [[nodiscard]] HALFTILE_DEVICE int unused_bytes() const { return unused_bytes_; }

  [[nodiscard]] HALFTILE_DEVICE int band_bytes() const {
    constexpr int kUsual = kKBlocks * a_block_bytes(kFormats);
    return kKBlocks == 1 || !kLoadsRecords ? kUsual : kBlocks * kBlockBytes + loaded_record_bytes_;
  }

  /// It only adds from step to step. The producer is one warp, and each instruction of its loop takes some ten cycles.
  template <int kMBlocks>
  struct Cursor {
    const CodeLoader& loader;
    int offset;
    int blocks_left;  ///< In a band.
    unsigned within;  ///< The step's first column, in its group.
    const std::byte* blocks[kMBlocks];
    const std::byte* records[kMBlocks];

    HALFTILE_DEVICE void load(int stage, int /*k*/, Mbarrier landed, LoadOptions options) const {
      const auto for_each_band = [&](auto body) {
        HALFTILE_UNROLL
        for (int i = 0; i < kMBlocks; ++i) body(i, stage + offset + i * loader.band_bytes());
      };
      if (kBlocks == 1 || blocks_left >= kBlocks) {
        for_each_band([&](int i, int to) { tma_load_bytes(to, blocks[i], kBlocks * kBlockBytes, landed, options); });
      } else {
        // B is zero past K, but A must still be finite there, with valid metadata. So its last block is repeated.
        HALFTILE_NO_UNROLL
        for (int block = 0; block < kBlocks; ++block) {
          const int skip = min(block, blocks_left - 1) * kBlockBytes;
          for_each_band([&](int i, int to) {
            tma_load_bytes(to + block * kBlockBytes, blocks[i] + skip, kBlockBytes, landed, options);
          });
        }
      }
      if (kLoadsRecords && (kFormats.a.element == DType::int4 || loader.loaded_record_bytes_ != 0)) {
        for_each_band([&](int i, int to) {
          tma_load_bytes(to + kBlocks * kBlockBytes, records[i], loader.loaded_record_bytes_, landed, options);
        });
      }
    }

    /// Brings the next steps into L2.
    HALFTILE_DEVICE void prefetch(int steps) const {
      HALFTILE_UNROLL
      for (int i = 0; i < kMBlocks; ++i) {
        if (loader.loaded_record_bytes_ != 0) tma_prefetch_bytes(records[i], steps * loader.loaded_record_bytes_);
        tma_prefetch_bytes(blocks[i], min(steps * kBlocks, blocks_left) * kBlockBytes);
      }
    }

    HALFTILE_DEVICE void advance() {
      blocks_left -= kBlocks;
      within += loader.step_remainder_;
      const bool carries = within >= loader.group_cols_.value();
      if (carries) within -= loader.group_cols_.value();
      const unsigned passed = loader.step_record_bytes_ + (carries ? loader.record_bytes_ : 0);
      HALFTILE_UNROLL
      for (int i = 0; i < kMBlocks; ++i) {
        blocks[i] += kBlocks * kBlockBytes;
        records[i] += passed;
      }
    }
  };

  /// Brings into L2 what the consumers of some bands read from global memory.
  template <int kMBlocks, class Work>
  HALFTILE_DEVICE void prefetch_rows(Work work) const {
    constexpr int kBytes = kBlockRows * sizeof(float);
    HALFTILE_UNROLL
    for (int i = 0; i < kMBlocks; ++i) {
      const std::uint64_t band = min(work.band(i), last_band_);
      tma_prefetch_bytes(row_scales_ + work.weight(i) + band * kBytes, kBytes);
      if (i == 0 || work.weight(i) != work.weight(0)) tma_prefetch_bytes(records_ + work.weight(i) - 16, 16);
    }
  }

  /// Rows past the end take the last band again, as their results are never stored.
  template <int kMBlocks, bool /*kMayMulticast*/, class Work>
  [[nodiscard]] HALFTILE_DEVICE Cursor<kMBlocks> start(const Maps& /*maps*/, int offset, Work work,
                                                       int /*slice*/) const {
    const unsigned block = work.first_step * kBlocks;
    const unsigned k = work.first_step * kDepth;
    Cursor<kMBlocks> cursor{*this, offset, static_cast<int>(blocks_across_ - block), group_cols_.remainder(k), {}, {}};
    HALFTILE_UNROLL
    for (int i = 0; i < kMBlocks; ++i) {
      const std::uint64_t band = min(work.band(i), last_band_);
      cursor.blocks[i] = blocks_ + work.weight(i) + (band * blocks_across_ + block) * kBlockBytes;
      cursor.records[i] = records_ + work.weight(i) + (band * groups_ + group_cols_.quotient(k)) * record_bytes_;
    }
    return cursor;
  }

 private:
  CodeLoader(const Problem& problem, const QuantizedPacking& packing, const Config& config)
      : row_scales_(static_cast<const std::byte*>(problem.a.data)),
        blocks_(row_scales_ + packing.blocks),
        records_(row_scales_ + packing.records),
        blocks_across_(static_cast<unsigned>(packing.blocks_across)),
        groups_(static_cast<unsigned>(packing.groups)),
        last_band_(static_cast<unsigned>(packing.bands - 1)),
        group_cols_(static_cast<unsigned>(packing.group_cols)),
        record_bytes_(packing.record.bytes()),
        step_record_bytes_(group_cols_.quotient(kDepth) * record_bytes_),
        step_remainder_(group_cols_.remainder(kDepth)),
        loaded_record_bytes_(loaded_record_bytes(problem, kKBlocks)),
        unused_bytes_(stage_bytes(problem, config.rows, config.cols, kKBlocks) -
                      kKBlocks * b_block_bytes(kFormats.b, config.cols) -
                      config.rows / kBlockRows * (kBlocks * kBlockBytes + loaded_record_bytes_)) {}

  const std::byte* row_scales_;
  const std::byte* blocks_;
  const std::byte* records_;
  unsigned blocks_across_;
  unsigned groups_;
  unsigned last_band_;
  kernel::detail::Divisor group_cols_;
  unsigned record_bytes_;
  unsigned step_record_bytes_;  ///< A step is the groups of this many bytes of records,
  unsigned step_remainder_;     ///< and this many columns.
  int loaded_record_bytes_;     ///< For one band of a stage.
  int unused_bytes_;
};

}  // namespace halftile::gpu::hopper
