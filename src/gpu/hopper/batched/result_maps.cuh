// Where TMA finds the boxes of the members' results and addends.
//
// A group may end within a box, and a tensor map's sides are fixed. So the map of a column-major result has only the 64
// columns of one box, and is moved by its planes until it ends where the tile does. The box starts late within it, and
// TMA drops what passes its end:
//
//   d      | another tile | this tile, 40 columns | another group
//   map            |<---------- 64 columns ------>|
//   box                   |<----------------- 64 columns ----->|
#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/hopper/batched/loaders.cuh"
#include "gpu/hopper/epilogue/store_thread.cuh"

namespace halftile::gpu::hopper::batched {

class MemberResultMaps {
  static constexpr int kBoxCols = tiled::kBoxCols;

 public:
  MemberResultMaps(const Batch& batch, const AlignedResult& result)
      : data_(static_cast<std::byte*>(const_cast<void*>(result.d.data))),
        line_bytes_(result.d.row_stride * size_of(result.d.dtype)),
        lines_(static_cast<int>(result.d.rows)),
        line_chunks_(static_cast<int>(result.d.cols / chunk_elements(result.d.dtype))),
        column_major_(result.column_major),
        has_addend_(result.addend.data != nullptr) {
    if (has_addend_)
      addend_map_ = make_tensor_map(result.addend, kBlockRows, planes_of(batch, Batch::kAddend, result.addend.dtype));
    ConstMatrixView lines = result.d;
    if (column_major_) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): it lies before d, where nothing is ever stored.
      lines.data = reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(data_) - kBoxCols * line_bytes_);
      lines.rows = kBoxCols;
    }
    d_map_ = make_tensor_map(lines, kBlockRows,
                             planes_of(batch, Batch::kD, lines.dtype, column_major_ ? lines_ * line_bytes_ : 0));
  }

  HALFTILE_DEVICE void prefetch() const { prefetch_tensor_map(d_map_); }

  struct Boxes : TileBoxes {
    const MemberResultMaps& maps;
    const TileQueue& queue;

    [[nodiscard]] HALFTILE_DEVICE bool has_addend() const { return maps.has_addend_; }
    [[nodiscard]] HALFTILE_DEVICE const CUtensorMap* addend_map() const { return &maps.addend_map_; }
    [[nodiscard]] HALFTILE_DEVICE Corner in_addend(int box) const {
      return corner_of(at(box), maps.column_major_, plane_at(queue.offset(Batch::kAddend)));
    }

    HALFTILE_DEVICE void store(int box, int offset) const {
      if (every > 1 && box >= across) return;  // It only made a pair.
      Position first = at(box);
      std::int64_t plane_bytes = queue.offset(Batch::kD);
      if (maps.column_major_) {
        const int end = min(first.col + kBoxCols, corner.col + queue.tile().cols);
        plane_bytes += end * maps.line_bytes_;
        first.col += kBoxCols - end;
      }
      tma_store(offset, maps.d_map_, corner_of(first, maps.column_major_, plane_at(plane_bytes)));
    }
  };

  /// One warp of each block calls this, to clear a column-major result from the column `first` on.
  HALFTILE_DEVICE void clear_from(int first, int blocks) const {
    HALFTILE_NO_UNROLL
    for (int line = first + kernel::block_index(); line < lines_; line += blocks) {
      auto* chunks = reinterpret_cast<kernel::Chunk<std::uint32_t>*>(data_ + line * line_bytes_);
      HALFTILE_NO_UNROLL
      for (int chunk = lane_index(); chunk < line_chunks_; chunk += 32) chunks[chunk] = {};
    }
  }

 private:
  std::byte* data_;
  std::int64_t line_bytes_;
  int lines_;
  int line_chunks_;
  bool column_major_;
  bool has_addend_;
  CUtensorMap d_map_{};
  CUtensorMap addend_map_{};
};

}  // namespace halftile::gpu::hopper::batched
