// The weights in a tile of the streaming kernel: A alone, or a gate's two.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gpu/hopper/gate.hpp"
#include "gpu/hopper/loaders.cuh"

namespace halftile::gpu::hopper {

/// With a gate, a tile's two blocks are the same 64 rows of the gate and of `up`. In the reduction's buffer their
/// fragments alternate, so that both accumulators of a result reach the same block of a split.
template <bool kIsGated>
class TileWeights {
 public:
  static constexpr int kCount = kIsGated ? 2 : 1;

  explicit TileWeights(const Problem& problem) : up_distance_(up_distance(problem)) {}

  /// Of the weight that a block or a row of fragments belongs to, in bytes from A.
  [[nodiscard]] HALFTILE_DEVICE std::int64_t offset(int index) const { return index % kCount == 0 ? 0 : up_distance_; }

  /// The row of d that a row of the buffer goes into, both from the first.
  static HALFTILE_DEVICE int result_row(int row) {
    return kIsGated ? row / (2 * kFragmentRows) * kFragmentRows + row % kFragmentRows : row;
  }

  /// The buffer's row of fragments for a consumer's warp.
  static HALFTILE_DEVICE int fragment_row(int warp) { return kIsGated ? warp % 4 * 2 + warp / 4 : warp; }

  struct Work : WorkTile {
    const TileWeights& weights;

    [[nodiscard]] HALFTILE_DEVICE unsigned band(int block) const { return WorkTile::band(block / kCount); }
    [[nodiscard]] HALFTILE_DEVICE std::int64_t weight(int block) const { return weights.offset(block); }
  };

 private:
  std::int64_t up_distance_;
};

/// A gate's dense weights, which have tensor maps of their own. Each is loaded as a tile of one block of rows.
template <Format kFormat, int kKBlocks>
class DenseGateLoader {
  using One = DenseLoaderA<kFormat, kKBlocks>;

 public:
  struct Maps {
    typename One::Maps of[2];
  };

  DenseGateLoader(const Problem& problem, const Config& config)
      : one_(problem, {.rows = kBlockRows, .multicast = config.multicast}) {}

  [[nodiscard]] Maps make_maps(const Problem& problem) const {
    Problem up = problem;
    up.a.data = problem.batch.up;
    return {{one_.make_maps(problem), one_.make_maps(up)}};
  }

  HALFTILE_DEVICE void prefetch(const Maps& maps) const {
    for (const auto& each : maps.of) one_.prefetch(each);
  }

  [[nodiscard]] HALFTILE_DEVICE int absent_bytes(int first, int count) const {
    return 2 * one_.absent_bytes(first, count / 2);
  }

  struct Cursor {
    typename One::template Cursor<1> of[2];

    HALFTILE_DEVICE void load(int stage, int k, Mbarrier landed, LoadOptions options) const {
      HALFTILE_UNROLL
      for (const auto& each : of) each.load(stage, k, landed, options);
    }

    HALFTILE_DEVICE void advance() {}
  };

  template <int /*kMBlocks*/, bool kMayMulticast>
  [[nodiscard]] HALFTILE_DEVICE Cursor start(const Maps& maps, int offset, WorkTile work, int slice) const {
    const auto of = [&](int i) {
      return one_.template start<1, kMayMulticast>(maps.of[i], offset + i * kKBlocks * kDenseBlockBytes, work, slice);
    };
    return {{of(0), of(1)}};
  }

 private:
  One one_;
};

/// The loaders of packed weights find each block's own.
template <Formats kFormats, int kKBlocks, bool kIsGated>
using WeightsLoader = std::conditional_t<kIsGated && !kFormats.a.is_packed(), DenseGateLoader<kFormats.a, kKBlocks>,
                                         LoaderA<kFormats, kKBlocks>>;

}  // namespace halftile::gpu::hopper
