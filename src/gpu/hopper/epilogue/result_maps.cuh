// Where TMA finds the boxes of a single product's result and addend.
#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/hopper/aligned_result.hpp"
#include "gpu/hopper/epilogue/store_thread.cuh"
#include "gpu/hopper/schedulers.cuh"
#include "gpu/hopper/tensor_map.hpp"

namespace halftile::gpu::hopper {

class ResultMaps {
 public:
  ResultMaps() = default;

  ResultMaps(const AlignedResult& result, int tile_cols)
      : column_major_(result.column_major), has_addend_(result.addend.data != nullptr) {
    if (has_addend_) addend_map_ = make_tensor_map(result.addend, kBlockRows);

    // Each column of tiles is a plane of its own, so that a box is clipped where its tile ends.
    ConstMatrixView tile = result.d;
    std::int64_t& cols = column_major_ ? tile.rows : tile.cols;
    const std::int64_t all_cols = cols;
    const std::int64_t tile_stride = tile_cols * (column_major_ ? tile.row_stride : 1);
    last_tile_col_ = static_cast<int>((all_cols - 1) / tile_cols);
    cols = tile_cols;
    if (last_tile_col_ > 0) d_maps_[0] = make_tensor_map(tile, kBlockRows, {last_tile_col_, tile_stride});
    cols = all_cols - std::int64_t{last_tile_col_} * tile_cols;
    tile.data = static_cast<const std::byte*>(tile.data) + last_tile_col_ * tile_stride * size_of(tile.dtype);
    d_maps_[1] = make_tensor_map(tile, kBlockRows);
  }

  HALFTILE_DEVICE void prefetch() const { prefetch_tensor_map(d_maps_[last_tile_col_ > 0 ? 0 : 1]); }

  struct Boxes : TileBoxes {
    const ResultMaps& maps;
    int tile_col;

    [[nodiscard]] HALFTILE_DEVICE bool has_addend() const { return maps.has_addend_; }
    [[nodiscard]] HALFTILE_DEVICE const CUtensorMap* addend_map() const { return &maps.addend_map_; }
    [[nodiscard]] HALFTILE_DEVICE Corner in_addend(int box) const { return corner_of(at(box), maps.column_major_); }

    HALFTILE_DEVICE void store(int box, int offset) const {
      const bool last = tile_col == maps.last_tile_col_;
      tma_store(offset, maps.d_maps_[last ? 1 : 0], corner_of(at(box, 0), maps.column_major_, last ? 0 : tile_col));
    }
  };

  template <int kRows>
  [[nodiscard]] HALFTILE_DEVICE Boxes boxes(ConsumerTile tile) const {
    const int across = ceil_div(tile.cols, tiled::kBoxCols);
    return {{tile.corner, across, tiled::consumer_blocks(kRows) * across}, *this, tile.tile_col};
  }

 private:
  int last_tile_col_ = 0;
  bool column_major_ = false;
  bool has_addend_ = false;
  CUtensorMap d_maps_[2] = {};  ///< All columns of tiles but the last, and the last.
  CUtensorMap addend_map_{};
};

}  // namespace halftile::gpu::hopper
