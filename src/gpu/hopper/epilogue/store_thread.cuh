// The store thread of one of the tiled kernel's consumers. By TMA, it brings the addend into the consumer's boxes
// beforehand, and stores each box once the consumer has put its results there.
#pragma once

#include <cstdint>

#include "gpu/hopper/aligned_result.hpp"
#include "gpu/hopper/epilogue/box_buffers.cuh"
#include "gpu/hopper/schedulers.cuh"
#include "gpu/hopper/tensor_map.hpp"

namespace halftile::gpu::hopper {

template <int kRows>
class StoreThread {
  using Buffers = BoxBuffers<tiled::consumers(kRows)>;

 public:
  StoreThread() = default;

  StoreThread(const AlignedResult& result, int tile_cols)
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

  HALFTILE_DEVICE void prefetch_map() const { prefetch_tensor_map(d_maps_[last_tile_col_ > 0 ? 0 : 1]); }

  /// Serves one tile, with `pipeline` at the first reused stage. Its stores may still be reading the boxes afterwards.
  HALFTILE_DEVICE void run(const Buffers& buffers, int consumer, ConsumerTile tile, Pipeline pipeline,
                           Phases& phases) const {
    const tiled::EpilogueBuffers& counts = buffers.counts();
    const int across = ceil_div(tile.cols, tiled::kBoxCols);
    const int boxes = tiled::consumer_blocks(kRows) * across;
    const auto corner = [&](int box, int first_col, int plane) {
      const int block_row = box >= across ? 1 : 0;
      const int row = tile.corner.row + block_row * kBlockRows;
      const int col = first_col + (box - block_row * across) * tiled::kBoxCols;
      return column_major_ ? Corner{row, col, plane} : Corner{col, row, plane};
    };
    const auto prepare = [&](int box, int offset) {
      Buffers::set_box(consumer, box, offset);
      if (has_addend_) tma_load(offset, addend_map_, corner(box, tile.corner.col, 0), Buffers::ready(consumer));
    };

    wait_for_tma_store_reads();  // Of the tile before.

    // The boxes in reused stages come first, so that those are released soon.
    const int boxes_in_stages = max(boxes - counts.own_boxes, 0);
    HALFTILE_NO_UNROLL
    for (int box = 0; box < boxes; ++box) {
      if (box >= boxes_in_stages) {
        prepare(box, buffers.own_box(consumer, box - boxes_in_stages));
      } else if (has_addend_) {
        tma_prefetch(addend_map_, corner(box, tile.corner.col, 0));
      }
    }
    if (counts.reused_stages > 0) phases.wait(Buffers::stages_taken());
    Pipeline stage = pipeline;
    HALFTILE_NO_UNROLL
    for (int box = 0, within = 0; box < boxes_in_stages; ++box) {
      prepare(box, Buffers::box_in_stage(stage, consumer, within));
      if (++within < counts.boxes_per_stage) continue;
      within = 0;
      stage.advance();
    }
    Buffers::ready(consumer).arrive_expecting(has_addend_ ? boxes * tiled::kBoxBytes : 0);

    const bool last = tile.tile_col == last_tile_col_;
    HALFTILE_NO_UNROLL
    for (int box = 0; box < boxes; ++box) {
      if (box == boxes_in_stages) buffers.release_stages(pipeline);
      phases.wait(Buffers::filled(consumer, box));
      tma_store(Buffers::box(consumer, box), d_maps_[last ? 1 : 0], corner(box, 0, last ? 0 : tile.tile_col));
    }
    if (boxes == boxes_in_stages) buffers.release_stages(pipeline);
  }

 private:
  int last_tile_col_ = 0;
  bool column_major_ = false;
  bool has_addend_ = false;
  CUtensorMap d_maps_[2] = {};  ///< All columns of tiles but the last, and the last.
  CUtensorMap addend_map_{};
};

}  // namespace halftile::gpu::hopper
