// The store thread of one consumer. By TMA, it brings the addend into the consumer's boxes beforehand, and stores each
// box once the consumer has put its results there.
#pragma once

#include "gpu/hopper/epilogue/box_buffers.cuh"

namespace halftile::gpu::hopper {

/// A consumer's boxes of one tile. They go across, and then on to its next block of rows.
struct TileBoxes {
  Position corner;
  int across;
  int count;
  /// The consumer fills one box in every `every`, from `first`. It may use the others until it has.
  int first = 0;
  int every = 1;

  /// In d, or else with `first_col` for the corner's column.
  [[nodiscard]] HALFTILE_DEVICE Position at(int box) const { return at(box, corner.col); }
  [[nodiscard]] HALFTILE_DEVICE Position at(int box, int first_col) const {
    const int block_row = box >= across ? 1 : 0;
    return {corner.row + block_row * kBlockRows, first_col + (box - block_row * across) * tiled::kBoxCols};
  }
};

HALFTILE_DEVICE Corner corner_of(Position at, bool column_major, int plane = 0) {
  return column_major ? Corner{at.row, at.col, plane} : Corner{at.col, at.row, plane};
}

/// Serves one tile, with `pipeline` at the first reused stage. Its stores may still be reading the boxes afterwards.
/// `Boxes` are `TileBoxes` that know their tensor maps.
template <class Buffers, class Boxes>
HALFTILE_DEVICE void store_boxes(const Buffers& buffers, int consumer, Boxes boxes, Pipeline pipeline, Phases& phases) {
  const tiled::EpilogueBuffers& counts = buffers.counts();
  const CUtensorMap* addend = boxes.addend_map();
  const auto prepare = [&](int box, int offset) {
    Buffers::set_box(consumer, box, offset);
    if (boxes.has_addend()) tma_load(offset, *addend, boxes.in_addend(box), Buffers::ready(consumer));
  };

  wait_for_tma_store_reads();  // Of the tile before.

  // The boxes in reused stages come first, so that those are released soon.
  const int boxes_in_stages = max(boxes.count - counts.own_boxes, 0);
  HALFTILE_NO_UNROLL
  for (int box = 0; box < boxes.count; ++box) {
    if (box >= boxes_in_stages) {
      prepare(box, buffers.own_box(consumer, box - boxes_in_stages));
    } else if (boxes.has_addend()) {
      tma_prefetch(*addend, boxes.in_addend(box));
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
  Buffers::ready(consumer).arrive_expecting(boxes.has_addend() ? boxes.count * tiled::kBoxBytes : 0);

  const int past_stages = boxes.every == 1 ? boxes_in_stages : round_up(boxes_in_stages, 2);
  HALFTILE_NO_UNROLL
  for (int start = 0; start < boxes.count; start += boxes.every) {
    if (start == past_stages) buffers.release_stages(pipeline);
    const int box = start + boxes.first;
    phases.wait(Buffers::filled(consumer, box));
    boxes.store(box, Buffers::box(consumer, box));
  }
  if (boxes.count == past_stages) buffers.release_stages(pipeline);
}

}  // namespace halftile::gpu::hopper
