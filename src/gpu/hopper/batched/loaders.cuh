// The batched kernel's loaders of dense operands. A packed A has no tensor map, and needs none of its own.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "gpu/hopper/batched/plan.hpp"
#include "gpu/hopper/batched/tile_queue.cuh"
#include "gpu/hopper/loaders.cuh"

namespace halftile::gpu::hopper::batched {

/// A plane for every place where a member can start, and for `beyond` bytes after the last.
inline Planes planes_of(const Batch& batch, Batch::Array array, DType dtype, std::int64_t beyond = 0) {
  return {(last_offset(batch, array) + beyond) / kPlaneBytes + 1, kPlaneBytes / size_of(dtype)};
}

HALFTILE_DEVICE int plane_at(std::uint64_t offset) { return static_cast<int>(offset / kPlaneBytes); }

/// The `WorkTile` of a member. With a gate, the even blocks of rows are the gate's and the odd ones are `up`'s.
struct MemberWork : WorkTile {
  /// `offset(array)` is as in `TileQueue`.
  template <class Offset>
  HALFTILE_DEVICE MemberWork(MemberTile tile, Offset offset, int steps, bool is_gated)
      : WorkTile{tile.corner, 0, steps},
        cols(tile.cols),
        is_gated(is_gated),
        weights{offset(Batch::kA), offset(Batch::kUp)},
        b_plane(plane_at(offset(Batch::kB))) {}

  [[nodiscard]] HALFTILE_DEVICE unsigned band(int block) const { return WorkTile::band(is_gated ? block / 2 : block); }
  [[nodiscard]] HALFTILE_DEVICE std::int64_t weight(int block) const {
    return block % 2 == 0 ? weights[0] : weights[1];
  }

  int cols;
  bool is_gated;
  std::int64_t weights[2];
  int b_plane;
};

/// In a box for each block of rows.
template <Layout kLayout>
class DenseLoaderA {
 public:
  struct Maps {
    CUtensorMap of[2];  ///< The even and the odd blocks.
  };

  DenseLoaderA(const Problem& problem, const Config& /*config*/)
      : last_band_(static_cast<unsigned>((problem.m() - 1) / kBlockRows)), up_distance_(up_distance(problem)) {}

  [[nodiscard]] Maps make_maps(const Problem& problem) const {
    const auto map_of = [&](const void* data, Batch::Array array) {
      ConstMatrixView lines = problem.a;
      if (kLayout == Layout::mn_major) lines = lines.transposed();
      lines.data = data;
      return make_tensor_map(lines, kBlockRows, planes_of(problem.batch, array, lines.dtype));
    };
    const CUtensorMap even = map_of(problem.a.data, Batch::kA);
    return {{even, problem.batch.is_gated ? map_of(problem.batch.up, Batch::kUp) : even}};
  }

  HALFTILE_DEVICE void prefetch(const Maps& maps) const {
    for (const CUtensorMap& map : maps.of) prefetch_tensor_map(map);
  }

  [[nodiscard]] HALFTILE_DEVICE int absent_bytes(int /*first*/, int /*count*/) const { return 0; }

  template <int kMBlocks>
  struct Cursor {
    const Maps& maps;
    int offset;
    int planes[2];
    int rows[kMBlocks];

    HALFTILE_DEVICE void load(int stage, int k, Mbarrier landed, LoadOptions options) const {
      HALFTILE_UNROLL
      for (int i = 0; i < kMBlocks; ++i) {
        const Corner at =
            kLayout == Layout::k_major ? Corner{k, rows[i], planes[i % 2]} : Corner{rows[i], k, planes[i % 2]};
        tma_load(stage + offset + i * kDenseBlockBytes, maps.of[i % 2], at, landed, options);
      }
    }

    HALFTILE_DEVICE void advance() {}
  };

  /// Blocks past the end take the last again, as TMA is slow to fill in zeros.
  template <int kMBlocks, bool /*kMayMulticast*/>
  [[nodiscard]] HALFTILE_DEVICE auto start(const Maps& maps, int offset, const MemberWork& work, int /*slice*/) const {
    Cursor<kMBlocks> cursor{maps, offset, {plane_at(work.weight(0)), plane_at(work.weight(1) - up_distance_)}, {}};
    HALFTILE_UNROLL
    for (int i = 0; i < kMBlocks; ++i) cursor.rows[i] = static_cast<int>(min(work.band(i), last_band_)) * kBlockRows;
    return cursor;
  }

 private:
  unsigned last_band_;
  std::int64_t up_distance_;
};

/// A K-major B. A tile's width is known only on the device, so there is a tensor map for each eighth of the widest.
/// What a box brings beyond the tile's own columns gives results that are never stored.
template <BatchedVariant kVariant>
class TokenLoader {
  static constexpr int kHeights = 8;
  static constexpr int kLineElements = line_elements(kVariant.formats.b.element);

 public:
  struct Maps {
    CUtensorMap of[kHeights];
  };

  TokenLoader(const Problem& problem, const Config& config)
      : block_bytes_(b_block_bytes(kVariant.formats.b, config.cols)),
        slice_bits_(config.multicast.down >> 1),
        eighth_bits_(std::countr_zero(std::bit_ceil<unsigned>(config.cols) / kHeights)),
        most_lines_(
            static_cast<int>(ceil_div(std::min<std::int64_t>(config.cols, problem.n()), config.multicast.down))),
        last_map_((static_cast<int>(std::min<std::int64_t>(config.cols, problem.n())) - 1) >> eighth_bits_) {}

  [[nodiscard]] Maps make_maps(const Problem& problem) const {
    Maps maps{};
    const Planes planes = planes_of(problem.batch, Batch::kB, problem.b.dtype);
    for (int i = 0; i <= last_map_; ++i) maps.of[i] = make_tensor_map(problem.b.transposed(), box_lines(i), planes);
    return maps;
  }

  HALFTILE_DEVICE void prefetch(const Maps& maps) const {
    HALFTILE_NO_UNROLL
    for (int i = last_map_; i >= 0; --i) prefetch_tensor_map(maps.of[i]);
  }

  [[nodiscard]] HALFTILE_DEVICE int absent_bytes(const MemberWork& work) const {
    return block_bytes_ - (kLineBytes * box_lines(map_for(work)) << slice_bits_);
  }

  [[nodiscard]] HALFTILE_DEVICE int block_bytes() const { return block_bytes_; }

  struct Cursor {
    const CUtensorMap& map;
    int col;
    int plane;
    int offset;
    int block_bytes;

    HALFTILE_DEVICE void load(int stage, int k, Mbarrier landed, LoadOptions options) const {
      HALFTILE_UNROLL
      for (int i = 0; i < kVariant.k_blocks; ++i)
        tma_load(stage + offset + i * block_bytes, map, {k + i * kLineElements, col, plane}, landed, options);
    }
  };

  [[nodiscard]] HALFTILE_DEVICE Cursor start(const Maps& maps, const MemberWork& work, int slice) const {
    const int line = slice * box_lines(map_for(work));
    // The blocks of a deep stage lie as far apart as the tile's instruction is wide.
    const int width = max(round_up(work.cols, kVariant.col_step), kVariant.min_cols);
    return {maps.of[map_for(work)], work.corner.col + line, work.b_plane, line * kLineBytes, width * kLineBytes};
  }

 private:
  static_assert(!kVariant.is_streaming() || kVariant.max_cols <= kHeights * kVariant.col_step,
                "a box must not pass the instruction's width");

  [[nodiscard]] HALFTILE_DEVICE int map_for(const MemberWork& work) const { return (work.cols - 1) >> eighth_bits_; }

  /// Of the slice that one block loads.
  [[nodiscard]] HALFTILE_HOST_DEVICE int box_lines(int map) const {
    return std::min((map + 1) << (eighth_bits_ - slice_bits_), most_lines_);
  }

  int block_bytes_;
  int slice_bits_;
  int eighth_bits_;
  int most_lines_;
  int last_map_;
};

/// An N-major B, in a box for each line of columns. A block's slice is a part of K.
class ColumnLoader {
  static constexpr int kLineElements = line_elements(DType::f16);

 public:
  using Maps = CUtensorMap;

  ColumnLoader(const Problem& problem, const Config& config)
      : block_bytes_(b_block_bytes(problem.formats().b, config.cols)),
        box_lines_(kLineElements / config.multicast.down) {}

  [[nodiscard]] Maps make_maps(const Problem& problem) const {
    return make_tensor_map(problem.b, box_lines_, planes_of(problem.batch, Batch::kB, problem.b.dtype));
  }

  HALFTILE_DEVICE void prefetch(const Maps& map) const { prefetch_tensor_map(map); }

  [[nodiscard]] HALFTILE_DEVICE int absent_bytes(const MemberWork& work) const {
    return block_bytes_ - kLineBytes * round_up(work.cols, kLineElements);
  }

  [[nodiscard]] HALFTILE_DEVICE int block_bytes() const { return block_bytes_; }

  struct Cursor {
    const Maps& map;
    Corner first;
    int cols;

    HALFTILE_DEVICE void load(int stage, int k, Mbarrier landed, LoadOptions options) const {
      HALFTILE_NO_UNROLL
      for (int col = 0; col < cols; col += kLineElements) {
        tma_load(stage + kLineBytes * (first.outer + col), map, {first.inner + col, first.outer + k, first.plane},
                 landed, options);
      }
    }
  };

  [[nodiscard]] HALFTILE_DEVICE Cursor start(const Maps& map, const MemberWork& work, int slice) const {
    return {map, {work.corner.col, slice * box_lines_, work.b_plane}, work.cols};
  }

 private:
  int block_bytes_;
  int box_lines_;
};

template <BatchedVariant kVariant>
using MemberLoaderA =
    std::conditional_t<kVariant.formats.a.is_packed(), hopper::LoaderA<kVariant.formats, kVariant.k_blocks>,
                       DenseLoaderA<kVariant.formats.a.layout>>;

template <BatchedVariant kVariant>
using MemberLoaderB =
    std::conditional_t<kVariant.formats.b.layout == Layout::k_major, TokenLoader<kVariant>, ColumnLoader>;

}  // namespace halftile::gpu::hopper::batched
