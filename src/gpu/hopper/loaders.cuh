// The loaders: how TMA brings one operand's part of a stage into shared memory.
//
// The thread blocks that have the same operand each load a slice of its lines, and multicast it to all of them. For a
// tile, `start` gives a cursor, whose `load` one thread calls for each stage and whose `advance` the whole warp then
// calls. A loader's `Maps` are kept apart from it, as they are large: each cache line of a kernel's arguments is a miss
// that delays the first load.
#pragma once

#include <cstddef>
#include <cstdint>
#include <variant>

#include "gpu/hopper/code_loader.cuh"
#include "gpu/hopper/operand_maps.cuh"
#include "gpu/hopper/work_tile.cuh"

namespace halftile::gpu::hopper {

/// A 2:4 A. Its packed blocks are already the image that `wgmma.sp` reads, so they need no tensor map.
template <Format kFormat, int kKBlocks>
class PackedLoader {
 public:
  using Maps = std::monostate;

  PackedLoader(const Problem& problem, const Config& config)
      : data_(static_cast<const std::byte*>(problem.a.data)),
        row_bytes_(Packing::blocks_across(problem.k()) * Packing::kBlockBytes),
        last_block_row_(static_cast<unsigned>(Packing::blocks_down(problem.m()) - 1)),
        slice_bytes_(kRowBytes / config.multicast.across) {}

  [[nodiscard]] Maps make_maps(const Problem& /*problem*/) const { return {}; }
  HALFTILE_DEVICE void prefetch(const Maps& /*maps*/) const {}
  [[nodiscard]] HALFTILE_DEVICE int absent_bytes(int /*first*/, int /*count*/) const { return 0; }

  template <int kMBlocks>
  struct Cursor {
    const std::byte* blocks[kMBlocks];
    int offset;
    int bytes;

    HALFTILE_DEVICE void load(int stage, int /*k*/, Mbarrier landed, LoadOptions options) const {
      HALFTILE_UNROLL
      for (int i = 0; i < kMBlocks; ++i)
        tma_load_bytes(stage + offset + i * kRowBytes, blocks[i], bytes, landed, options);
    }

    HALFTILE_DEVICE void advance() {
      HALFTILE_UNROLL
      for (const std::byte*& next : blocks) next += kRowBytes;
    }
  };

  /// `offset` is A's in a stage. Rows past the end take the last blocks again, as their results are never stored.
  template <int kMBlocks, bool kMayMulticast, class Work>
  [[nodiscard]] HALFTILE_DEVICE Cursor<kMBlocks> start(const Maps& /*maps*/, int offset, Work work, int slice) const {
    const int skip = slice * slice_bytes_;
    Cursor<kMBlocks> cursor{{}, offset + skip, kMayMulticast ? slice_bytes_ : kRowBytes};
    HALFTILE_UNROLL
    for (int i = 0; i < kMBlocks; ++i) {
      const unsigned block_row = min(work.band(i), last_block_row_);
      cursor.blocks[i] =
          data_ + work.weight(i) + block_row * row_bytes_ + std::int64_t{work.first_step} * kRowBytes + skip;
    }
    return cursor;
  }

 private:
  static_assert(Packing::kSide == kBlockRows && Packing::kSide == line_elements(kFormat.element),
                "a packed block must be one block of the main loop");
  static constexpr int kRowBytes = kKBlocks * Packing::kBlockBytes;  ///< Of one row of blocks in a stage.

  const std::byte* data_;
  std::int64_t row_bytes_;
  unsigned last_block_row_;
  int slice_bytes_;
};

/// A dense A, in a box for each block, or in one box for all of the tile where those would lie one after the other.
template <Format kFormat, int kKBlocks>
class DenseLoaderA {
  static constexpr Layout kLayout = kFormat.layout;
  static constexpr int kDepth = line_elements(kFormat.element);
  static constexpr bool kIsOneBox = kLayout == Layout::k_major && kKBlocks == 1;

 public:
  using Maps = TensorMaps;

  DenseLoaderA(const Problem& problem, const Config& config)
      : boxes_(problem.a, (kIsOneBox ? config.rows : kBlockRows) / config.multicast.across,
               config.rows * config.multicast.down) {}

  [[nodiscard]] Maps make_maps(const Problem& problem) const { return boxes_.make_maps(problem.a); }
  HALFTILE_DEVICE void prefetch(const Maps& maps) const { boxes_.prefetch(maps); }
  [[nodiscard]] HALFTILE_DEVICE int absent_bytes(int first, int count) const {
    return boxes_.absent_bytes(first, count);
  }

  template <int kBoxRows>
  struct Cursor {
    BoxRow<kLayout> rows[kBoxRows];
    int offset;

    HALFTILE_DEVICE void load(int stage, int k, Mbarrier landed, LoadOptions options) const {
      HALFTILE_UNROLL
      for (int i = 0; i < kBoxRows * kKBlocks; ++i) {
        rows[i / kKBlocks].load(stage + offset + i * kDenseBlockBytes, k + i % kKBlocks * kDepth, landed, options);
      }
    }

    HALFTILE_DEVICE void advance() {}
  };

  template <int kMBlocks, bool /*kMayMulticast*/>
  [[nodiscard]] HALFTILE_DEVICE auto start(const Maps& maps, int offset, WorkTile work, int slice) const {
    constexpr int kBoxRows = kIsOneBox ? 1 : kMBlocks;
    const int line = slice * boxes_.box_lines();
    Cursor<kBoxRows> cursor{{}, offset + line * kLineBytes};
    HALFTILE_UNROLL
    for (int i = 0; i < kBoxRows; ++i) cursor.rows[i] = boxes_.at(maps, work.corner.row + i * kBlockRows, line);
    return cursor;
  }

 private:
  OperandBoxes<kLayout> boxes_;
};

template <Formats kFormats, int kKBlocks>
using LoaderA = std::conditional_t<
    kFormats.a.is_quantized(), CodeLoader<kFormats, kKBlocks>,
    std::conditional_t<kFormats.a.is_packed(), PackedLoader<kFormats.a, kKBlocks>, DenseLoaderA<kFormats.a, kKBlocks>>>;

/// B, which starts a stage. For each block along K it is one box if it is K-major, and else one for each line of
/// columns.
template <Format kFormat, int kKBlocks>
class LoaderB {
  static constexpr Layout kLayout = kFormat.layout;
  static constexpr int kLineElements = line_elements(kFormat.element);

 public:
  using Maps = TensorMaps;

  LoaderB(const Problem& problem, const Config& config)
      : boxes_(problem.b.transposed(),
               (kLayout == Layout::k_major ? config.cols : kLineElements) / config.multicast.down,
               config.cols * config.multicast.across),
        cols_(config.cols),
        block_bytes_(b_block_bytes(kFormat, config.cols)) {}

  [[nodiscard]] Maps make_maps(const Problem& problem) const { return boxes_.make_maps(problem.b.transposed()); }
  HALFTILE_DEVICE void prefetch(const Maps& maps) const { boxes_.prefetch(maps); }
  [[nodiscard]] HALFTILE_DEVICE int absent_bytes(WorkTile work) const {
    return boxes_.absent_bytes(work.corner.col, cols_);
  }
  [[nodiscard]] HALFTILE_DEVICE int block_bytes() const { return block_bytes_; }

  struct Cursor {
    const LoaderB& loader;
    const Maps& maps;
    BoxRow<kLayout> first;
    int offset;

    HALFTILE_DEVICE void load(int stage, int k, Mbarrier landed, LoadOptions options) const {
      stage += offset;
      HALFTILE_UNROLL
      for (int i = 0; i < kKBlocks; ++i, k += kLineElements, stage += loader.block_bytes_) {
        if constexpr (kLayout == Layout::k_major) {
          first.load(stage, k, landed, options);
        } else {
          HALFTILE_NO_UNROLL
          for (int col = 0; col < loader.cols_; col += kLineElements) {
            loader.boxes_.at(maps, first.row + col, first.first_k).load(stage + kLineBytes * col, k, landed, options);
          }
        }
      }
    }
  };

  [[nodiscard]] HALFTILE_DEVICE Cursor start(const Maps& maps, WorkTile work, int slice) const {
    const int line = slice * boxes_.box_lines();
    return {*this, maps, boxes_.at(maps, work.corner.col, line), line * kLineBytes};
  }

 private:
  OperandBoxes<kLayout> boxes_;
  int cols_;
  int block_bytes_;
};

}  // namespace halftile::gpu::hopper
