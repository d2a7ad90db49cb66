// The tiled kernel's epilogue. A consumer works on its sums in registers and leaves 64x64 boxes of results in shared
// memory; a thread of its own, the mover, brings the addend into those boxes beforehand and stores them afterwards,
// both by bulk copy. So a consumer never waits for global memory, and starts its next tile while the last is still
// leaving.
//
// Other results go through ElementWriter. Only tiles of 128 rows are built with it.
#pragma once

#include <cstdint>

#include "gpu/hopper/element_writer.cuh"
#include "gpu/hopper/pipeline.cuh"
#include "gpu/hopper/plan.hpp"

namespace halftile::gpu::hopper {

/// The part of a tile that one consumer holds.
struct Patch {
  Position corner;
  int cols;  ///< Those inside d, rounded up to 8.
  int tile_col;
};

/// The parities that one thread has reached, of up to 32 neighbouring mbarriers.
class Phases {
 public:
  HALFTILE_DEVICE void wait(Mbarrier barrier) {
    const unsigned bit = static_cast<unsigned>(barrier.offset) / Mbarrier::kBytes % 32;
    barrier.wait(parities_ >> bit & 1);
    parities_ ^= 1U << bit;
  }

 private:
  std::uint32_t parities_ = 0;
};

template <class T, int kRows, int kMaxCols>
class TileWriter {
 public:
  TileWriter(const Problem& problem, const Config& config, int ring_bytes)
      : terms_(epilogue_of(problem).terms()),
        staging_(problem, config),
        first_own_box_(kBarrierBytes + ring_bytes),
        neighbours_(config.sharers),
        last_tile_col_(static_cast<int>((problem.n() - 1) / config.cols)),
        bias_by_columns_(problem.bias.data != nullptr && problem.bias.col_stride != 0),
        element_writer_(problem) {
    const std::optional<AlignedResult> bulk = aligned_result(problem);
    by_bulk_copy_ = bulk.has_value();
    if (!bulk) {
      staging_.lent_stages = 0;
      return;
    }
    column_major_ = bulk->column_major;
    if (bulk->addend.data != nullptr) addend_map_ = make_tensor_map(bulk->addend, kSide);

    // Each column of tiles is a plane of its own, so that a box is clipped where its tile ends.
    const std::int64_t tile_stride = config.cols * (column_major_ ? bulk->d.row_stride : 1);
    ConstMatrixView tile = bulk->d;
    std::int64_t& cols = column_major_ ? tile.rows : tile.cols;
    cols = config.cols;
    if (last_tile_col_ > 0) d_maps_[0] = make_tensor_map(tile, kSide, {last_tile_col_, tile_stride});
    cols = problem.n() - std::int64_t{last_tile_col_} * config.cols;
    tile.data = static_cast<const T*>(tile.data) + last_tile_col_ * tile_stride;
    d_maps_[1] = make_tensor_map(tile, kSide);
  }

  [[nodiscard]] int shared_bytes() const { return first_own_box_ + kConsumers * staging_.own_boxes * kDenseBlockBytes; }
  [[nodiscard]] HALFTILE_DEVICE int lent_stages() const { return staging_.lent_stages; }

  /// One thread calls this.
  HALFTILE_DEVICE void init() const {
    lent().init(neighbours_.count());
    HALFTILE_UNROLL
    for (int consumer = 0; consumer < kConsumers; ++consumer) {
      ready(consumer).init(1);
      HALFTILE_UNROLL
      for (int box = 0; box < tiled::kMaxBoxes; ++box) filled(consumer, box).init(kWarpgroupThreads / 32);
    }
    if (by_bulk_copy()) prefetch_map(d_maps_[last_tile_col_ > 0 ? 0 : 1]);
  }

  /// The producer's side of a patch: it leaves out the next stages. Its neighbours must know too, or they could give a
  /// stage back while this block still counts the readers from before.
  HALFTILE_DEVICE void lend(Ring& ring) const {
    if (lent_stages() == 0) return;
    HALFTILE_NO_UNROLL
    for (int i = 0; i < lent_stages(); ++i, ring.advance()) {
      ring.empty().wait(ring.parity ^ 1);
      if (elect_one()) ring.full().arrive();
    }
    warp_barrier();
    lent().arrive_in_if(neighbours_.includes(lane_index()), lane_index());
  }

  /// The mover's side of a patch, with `ring` at the first lent stage. Its stores may still be reading the boxes.
  HALFTILE_DEVICE void move(int consumer, Patch patch, Ring ring, Phases& phases) const {
    if (!by_bulk_copy()) return prefetch_addend(consumer, patch, phases);
    const int across = ceil_div(patch.cols, kSide);
    const int boxes = kBlockRows * across;
    const auto corner = [&](int box, int first_col, int plane) {
      const int block_row = box >= across ? 1 : 0;
      const int row = patch.corner.row + block_row * kSide;
      const int col = first_col + (box - block_row * across) * kSide;
      return column_major_ ? Corner{row, col, plane} : Corner{col, row, plane};
    };
    const auto prepare = [&](int box, int offset) {
      kernel::store_shared(box_place(consumer, box), offset);
      if (has_addend()) load_box(offset, addend_map_, corner(box, patch.corner.col, 0), ready(consumer));
    };

    wait_for_store_reads();  // Of the patch before.

    // The boxes in lent stages come first, so that those are given back soon.
    const int lent_boxes = max(boxes - staging_.own_boxes, 0);
    HALFTILE_NO_UNROLL
    for (int box = 0; box < boxes; ++box) {
      if (box >= lent_boxes) {
        prepare(box, own_box(consumer, box - lent_boxes));
      } else if (has_addend()) {
        prefetch_box(addend_map_, corner(box, patch.corner.col, 0));
      }
    }
    if (lent_stages() > 0) phases.wait(lent());
    Ring stage = ring;
    HALFTILE_NO_UNROLL
    for (int box = 0, within = 0; box < lent_boxes; ++box) {
      prepare(box, stage.offset() + (within * kConsumers + consumer) * kDenseBlockBytes);
      if (++within < staging_.boxes_per_stage) continue;
      within = 0;
      stage.advance();
    }
    ready(consumer).arrive_expecting(has_addend() ? boxes * kDenseBlockBytes : 0);

    const bool last = patch.tile_col == last_tile_col_;
    HALFTILE_NO_UNROLL
    for (int box = 0; box < boxes; ++box) {
      if (box == lent_boxes) give_back(ring);
      phases.wait(filled(consumer, box));
      store_box(kernel::load_shared<int>(box_place(consumer, box)), d_maps_[last ? 1 : 0],
                corner(box, 0, last ? 0 : patch.tile_col));
    }
    if (boxes == lent_boxes) give_back(ring);
  }

  /// That of a thread's two rows in each block, or else of a lane's two columns in each box. It is loaded before the
  /// main loop, to hide the wait.
  struct Bias {
    std::uint32_t pairs[kMaxCols / kSide];
  };

  [[nodiscard]] HALFTILE_DEVICE Bias load_bias(Patch patch) const {
    Bias result{};
    if (!by_bulk_copy() || terms_.bias.data == nullptr) return result;
    const ConstMatrixView bias = bias_by_columns_ ? terms_.bias.transposed() : terms_.bias;
    const int first = bias_by_columns_ ? patch.corner.col + 2 * lane_index()
                                       : patch.corner.row + warpgroup_thread() / 32 * 16 + lane_index() / 4;
    HALFTILE_UNROLL
    for (int i = 0; i < 2 * kBoxesAcross; ++i) {
      if (i == 2 * kBlockRows && !bias_by_columns_) break;
      const int at = min(first + i / 2 * kSide + i % 2 * (bias_by_columns_ ? 1 : 8), static_cast<int>(bias.rows) - 1);
      result.pairs[i / 2] |= std::uint32_t{*kernel::address<std::uint16_t>(bias, at, 0)} << (i % 2 * 16);
    }
    return result;
  }

  /// The consumer's side of a patch.
  HALFTILE_DEVICE void write(int consumer, Patch patch, Bias bias, Phases& phases) const {
    phases.wait(ready(consumer));
    if (!by_bulk_copy()) return write_elements(consumer, patch);
    if (column_major_) {
      write_boxes<true>(consumer, patch, bias);
    } else {
      write_boxes<false>(consumer, patch, bias);
    }
  }

 private:
  static constexpr int kConsumers = tiled::consumers(kRows);
  static constexpr int kBlockRows = kRows / kConsumers / kSide;
  /// The sums are taken half a box at a time, which is what the registers have room for.
  static constexpr int kPieceCols = ElementWriter<T>::kCols;
  static constexpr int kBoxesAcross = kMaxCols / kSide;
  static constexpr int kBoxSums = kSide / 2;
  static_assert(kMaxCols % kSide == 0, "a block of sums must be made of whole boxes");
  using Piece = float[kPieceCols / 2];

  [[nodiscard]] HALFTILE_DEVICE bool by_bulk_copy() const { return kRows != 128 || by_bulk_copy_; }
  [[nodiscard]] HALFTILE_DEVICE bool has_addend() const { return terms_.addend.data != nullptr; }

  /// Boxes are ready when they are free and hold their addend. One is filled when all four warps have written to it.
  static HALFTILE_DEVICE Mbarrier lent() { return {Ring::kBarriersEnd}; }
  static HALFTILE_DEVICE Mbarrier ready(int consumer) { return {lent().offset + (1 + consumer) * Mbarrier::kBytes}; }
  static HALFTILE_DEVICE Mbarrier filled(int consumer, int box) { return ready(kConsumers * (1 + box) + consumer); }
  /// Where the mover leaves the offset of a box.
  static HALFTILE_DEVICE int box_place(int consumer, int box) {
    return filled(consumer, box).offset + kBarrierBytes / 2;
  }

  [[nodiscard]] HALFTILE_DEVICE int own_box(int consumer, int index) const {
    return first_own_box_ + (consumer * staging_.own_boxes + index) * kDenseBlockBytes;
  }

  /// Does for the lent stages what the consumer does for the others.
  HALFTILE_DEVICE void give_back(Ring ring) const {
    if (lent_stages() == 0) return;
    wait_for_store_reads();
    HALFTILE_NO_UNROLL
    for (int i = 0; i < lent_stages(); ++i, ring.advance()) {
      HALFTILE_NO_UNROLL
      for (int rank = 0; rank < neighbours_.sharers().count(); ++rank) {
        if (neighbours_.includes(rank)) ring.empty().arrive_in(rank);
      }
    }
  }

  /// values = alpha * (the sums from kFirst on) + the bias of their rows
  template <int kFirst, int kCount>
  HALFTILE_DEVICE void read_scaled(float (&values)[kCount], Bias bias) const {
    const std::uint32_t pair = bias_by_columns_ ? 0 : bias.pairs[kFirst / (kMaxCols / 2)];
    unrolled<kCount>([&](auto i) {
      values[i] = terms_.alpha * read_sum<kFirst + decltype(i)::value>() + kernel::unpack_pair<T>(pair, i / 2 % 2);
    });
  }

  /// Calls `body(col, values)` for each piece of each box, in straight code.
  template <class Body>
  HALFTILE_DEVICE void unroll_pieces(Patch patch, Bias bias, Body body) const {
    unrolled<kBlockRows * kBoxesAcross>([&](auto box) {
      constexpr int kBox = decltype(box)::value;
      if (kBox % kBoxesAcross * kSide >= patch.cols) return;
      unrolled<2>([&](auto half) {
        Piece values;
        read_scaled<(2 * kBox + decltype(half)::value) * kPieceCols / 2>(values, bias);
        body(kBox % kBoxesAcross * kSide + half * kPieceCols, values);
      });
    });
  }

  /// Calls `body(col, values)` for each box, from one copy of its code. With less than a box in a turn, the branches
  /// would take longer than an activation.
  template <class Body>
  HALFTILE_DEVICE void loop_over_boxes(Patch patch, Bias bias, Body body) const {
    float values[kBoxSums];
    read_scaled<0>(values, bias);
    HALFTILE_NO_UNROLL
    for (int first = 0, across = 0;;) {
      body(across * kSide, values);
      if (++across * kSide >= patch.cols) {
        across = 0;
        first += kBoxesAcross;
        if (first == kBlockRows * kBoxesAcross) break;
      }
      with_constant<1, kBlockRows * kBoxesAcross - 1>(
          first + across, [&](auto box) { read_scaled<decltype(box)::value * kBoxSums>(values, bias); });
    }
    // Beside two blocks of sums, the values fit only in the first box's registers, which this frees for them.
    if constexpr (kBlockRows > 1) unrolled<kBoxSums>([&](auto i) { write_sum<decltype(i)::value>(values[i]); });
  }

  template <bool kColumnMajor>
  HALFTILE_DEVICE void write_boxes(int consumer, Patch patch, Bias bias) const {
    int box = 0;
    const int first = BoxPiece<kColumnMajor>::first_matrices();
    const auto write_values = [&](int col, auto& values, bool ends_box, auto finish) {
      const BoxPiece<kColumnMajor> piece{kernel::load_shared<int>(box_place(consumer, box)), col % kSide, first};
      if (has_addend()) piece.add_to(values, terms_.beta);
      finish();
      piece.store(values);
      if (!ends_box) return;
      async_proxy_fence();
      warp_barrier();
      if (lane_index() == 0) filled(consumer, box).arrive();
      ++box;
    };
    if (terms_.function == Activation::none && !bias_by_columns_) {
      return unroll_pieces(patch, bias,
                           [&](int col, Piece& values) { write_values(col, values, col % kSide != 0, [] {}); });
    }
    loop_over_boxes(patch, bias, [&](int col, float(&values)[kBoxSums]) {
      write_values(0, values, true, [&] {
        if (bias_by_columns_) add_column_bias(values, bias, col);
        kernel::activate(terms_.function, values);
      });
    });
  }

  /// For the box that starts at column `col` of the patch.
  static HALFTILE_DEVICE void add_column_bias(float (&values)[kBoxSums], Bias bias, int col) {
    std::uint32_t mine = bias.pairs[0];
    HALFTILE_UNROLL
    for (int box = 1; box < kBoxesAcross; ++box) mine = col == box * kSide ? bias.pairs[box] : mine;
    HALFTILE_UNROLL
    for (int i = 0; i < kBoxSums; i += 4) {
      const std::uint32_t pair = kernel::shuffle(mine, i + lane_index() % 4);
      HALFTILE_UNROLL
      for (int j = 0; j < 4; ++j) values[i + j] += kernel::unpack_pair<T>(pair, j % 2);
    }
  }

  /// The place of a piece in a swizzled box.
  template <bool kColumnMajor>
  struct BoxPiece {
    int box;
    int col;
    int first;  ///< From `first_matrices`.

    template <int kCount>
    HALFTILE_DEVICE void add_to(float (&values)[kCount], float scale) const {
      HALFTILE_UNROLL
      for (int strip = 0; strip < kCount / 8; ++strip) {
        std::uint32_t pairs[4];
        kernel::sm80::ldmatrix<kColumnMajor>(pairs, matrices(strip));
        HALFTILE_UNROLL
        for (int i = 0; i < 8; ++i) values[8 * strip + i] += scale * kernel::unpack_pair<T>(pairs[i / 2], i % 2);
      }
    }

    template <int kCount>
    HALFTILE_DEVICE void store(const float (&values)[kCount]) const {
      HALFTILE_UNROLL
      for (int strip = 0; strip < kCount / 8; ++strip) {
        std::uint32_t pairs[4];
        HALFTILE_UNROLL
        for (int i = 0; i < 4; ++i)
          pairs[i] = kernel::pack_pair<T>(values[8 * strip + 2 * i], values[8 * strip + 2 * i + 1]);
        stmatrix<kColumnMajor>(matrices(strip), pairs);
      }
    }

    /// Lane l addresses line l % 8 of 8x8 matrix l / 8; the four are a warp's 16 rows by 16 columns. All its addresses
    /// follow from this one: were more kept in registers, ptxas would take an activation's values one at a time.
    static HALFTILE_DEVICE int first_matrices() {
      const unsigned thread = warpgroup_thread();
      const unsigned row_chunk = thread / 32 * 2 + thread / 8 % 2;
      const unsigned col_chunk = thread / 16 % 2;
      const unsigned line = 8 * (kColumnMajor ? col_chunk : row_chunk) + thread % 8;
      return static_cast<int>(128 * line + 16 * ((kColumnMajor ? row_chunk : col_chunk) ^ thread % 8));
    }

    [[nodiscard]] HALFTILE_DEVICE int matrices(int strip) const {
      return box + (kColumnMajor ? first + 128 * (col + 16 * strip) : first ^ 2 * (col + 16 * strip));
    }
  };

  /// Brings the addend of a patch that goes by elements into L2, while its sums are being made.
  HALFTILE_DEVICE void prefetch_addend(int consumer, Patch patch, Phases& phases) const {
    const bool by_rows = terms_.addend.col_stride == 1;
    const ConstMatrixView lines = by_rows ? terms_.addend : terms_.addend.transposed();
    if (has_addend() && lines.col_stride == 1) {
      const Position first = by_rows ? patch.corner : Position{patch.corner.col, patch.corner.row};
      const int end = min(first.row + (by_rows ? kSide : patch.cols), static_cast<int>(lines.rows));
      const int length = min(by_rows ? patch.cols : kSide, static_cast<int>(lines.cols) - first.col);
      const int size = size_of(lines.dtype);
      const int bytes = (length * size - 15) / 16 * 16;  // The whole chunks that lie inside a line at any alignment.
      HALFTILE_NO_UNROLL
      for (int line = first.row; line < end && bytes > 0; ++line) {
        const auto start = reinterpret_cast<std::uintptr_t>(lines.data) + (line * lines.row_stride + first.col) * size;
        prefetch_bytes(reinterpret_cast<const void*>(round_up(start, 16)), bytes);
      }
    }
    // Keeps this thread one patch ahead of its consumer, and no further.
    ready(consumer).arrive();
    phases.wait(filled(consumer, 0));
  }

  HALFTILE_DEVICE void write_elements(int consumer, Patch patch) const {
    warp_barrier();  // All lanes have seen `ready`, which this arrival lets flip again.
    if (lane_index() == 0) filled(consumer, 0).arrive();
    const auto share_at = [&](int col) {
      return element_writer_.share({patch.corner.row, patch.corner.col + col}, patch.corner.col + patch.cols);
    };
    auto next = element_writer_.load_addend(share_at(0));
    HALFTILE_NO_UNROLL
    for (int col = 0; col < patch.cols; col += kPieceCols) {
      Piece values;
      with_constant<0, kMaxCols / kPieceCols - 1>(col / kPieceCols, [&](auto piece) {
        unrolled<kPieceCols / 2>(
            [&](auto i) { values[i] = read_sum<decltype(piece)::value * kPieceCols / 2 + decltype(i)::value>(); });
      });
      const auto addend = next;
      next = element_writer_.load_addend(share_at(col + kPieceCols));
      element_writer_.write(share_at(col), values, addend, own_box(consumer, 0), 1 + consumer);
    }
  }

  kernel::FusedEpilogue<>::Terms terms_;
  tiled::Staging staging_;
  int first_own_box_;
  Neighbours neighbours_;
  int last_tile_col_;
  bool bias_by_columns_;
  bool by_bulk_copy_ = false;
  bool column_major_ = false;
  ElementWriter<T> element_writer_;
  CUtensorMap d_maps_[2] = {};  ///< All columns of tiles but the last, and the last.
  CUtensorMap addend_map_{};
};

}  // namespace halftile::gpu::hopper
