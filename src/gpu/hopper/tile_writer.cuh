// The tiled kernel's epilogue. A consumer works on its sums in registers and leaves 64x64 boxes of results in a few
// buffers; a thread of its own brings the addend into those buffers beforehand and stores them afterwards, both by bulk
// copy. So a consumer never waits for global memory, and starts its next tile while the last one is still leaving.
//
// Results that bulk copies cannot write (f32, unaligned, or laid out unlike the addend) go through FusedEpilogue. Only
// consumers with one block of rows have the registers for that.
#pragma once

#include <cstdint>

#include "gpu/hopper/fragments.cuh"
#include "gpu/hopper/pipeline.cuh"
#include "gpu/hopper/plan.hpp"

namespace halftile::gpu::hopper {

/// The part of a tile that one consumer holds.
struct Patch {
  Position corner;
  int cols;  ///< Those inside d, rounded up to 8.
  int tile_col;
};

template <class T, int kBlockRows, int kMaxCols>
class TileWriter {
 public:
  TileWriter(const Problem& problem, const Config& config, int ring_bytes)
      : epilogue_(epilogue_of(problem)),
        first_buffer_(kBarrierBytes + ring_bytes),
        buffers_(tiled::buffers(ring_bytes)),
        last_tile_col_(static_cast<int>((problem.n() - 1) / config.cols)),
        bias_by_columns_(problem.bias.data != nullptr && problem.bias.col_stride != 0) {
    const std::optional<AlignedResult> bulk = aligned_result(problem);
    by_bulk_copy_ = bulk.has_value();
    if (!bulk) return;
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

  [[nodiscard]] int shared_bytes() const { return first_buffer_ + kConsumers * buffers_ * kDenseBlockBytes; }

  /// One thread calls this.
  HALFTILE_DEVICE void init() const {
    HALFTILE_UNROLL
    for (int buffer = 0; buffer < kConsumers * tiled::kMaxBuffers; ++buffer) {
      ready(buffer).init(1);
      filled(buffer).init(kWarpgroupThreads / 32);
    }
    if (by_bulk_copy()) prefetch_map(d_maps_[last_tile_col_ > 0 ? 0 : 1]);
  }

  /// The copying thread's side of a patch. Bit i of `parities` follows buffer i, as each patch starts at the first.
  HALFTILE_DEVICE void move(int consumer, Patch patch, std::uint32_t& parities) const {
    if (!by_bulk_copy()) return prefetch_addend(consumer, patch, parities);
    const int across = ceil_div(patch.cols, kSide);
    const int boxes = kBlockRows * across;
    const auto corner = [&](int box, int first_col, int plane) {
      const int block_row = box >= across ? 1 : 0;
      const int row = patch.corner.row + block_row * kSide;
      const int col = first_col + (box - block_row * across) * kSide;
      return column_major_ ? Corner{row, col, plane} : Corner{col, row, plane};
    };
    const auto prepare = [&](int box, int buffer) {
      if (!has_addend()) return ready(buffer).arrive();
      ready(buffer).arrive_expecting(kDenseBlockBytes);
      load_box(offset(buffer), addend_map_, corner(box, patch.corner.col, 0), ready(buffer));
    };

    int buffer = consumer * buffers_;
    HALFTILE_NO_UNROLL
    for (int box = 0; box < boxes; ++box) {
      if (box < buffers_) {
        prepare(box, buffer + box);
      } else if (has_addend()) {
        prefetch_box(addend_map_, corner(box, patch.corner.col, 0));
      }
    }
    const bool last = patch.tile_col == last_tile_col_;
    HALFTILE_NO_UNROLL
    for (int box = 0; box < boxes; ++box) {
      wait_and_flip(filled(buffer), buffer, parities);
      store_box(offset(buffer), d_maps_[last ? 1 : 0], corner(box, 0, last ? 0 : patch.tile_col));
      if (box + buffers_ < boxes) {
        wait_for_store_reads();
        prepare(box + buffers_, buffer);
      }
      buffer = next(buffer, consumer);
    }
    wait_for_store_reads();  // Before the buffers are prepared again, or vanish with the block.
  }

  /// The bias of a thread's two rows in each block, if it goes by rows. Loaded before the main loop, to hide the wait.
  struct RowBias {
    std::uint32_t pairs[kBlockRows];
  };

  [[nodiscard]] HALFTILE_DEVICE RowBias load_row_bias(Patch patch) const {
    const ConstMatrixView& bias = terms().bias;
    RowBias result{};
    if (!by_bulk_copy() || bias.data == nullptr || bias_by_columns_) return result;
    const int first = patch.corner.row + warpgroup_thread() / 32 * 16 + lane_index() / 4;
    HALFTILE_UNROLL
    for (int i = 0; i < 2 * kBlockRows; ++i) {
      const int row = min(first + i / 2 * kSide + i % 2 * 8, static_cast<int>(bias.rows) - 1);
      result.pairs[i / 2] |= std::uint32_t{*kernel::address<std::uint16_t>(bias, row, 0)} << (i % 2 * 16);
    }
    return result;
  }

  /// The consumer's side of a patch.
  HALFTILE_DEVICE void write(int consumer, Patch patch, RowBias bias, std::uint32_t& parities) const {
    if (!by_bulk_copy()) return write_by_runs(consumer, patch, parities);
    if (column_major_) {
      write_boxes<true>(consumer, patch, bias, parities);
    } else {
      write_boxes<false>(consumer, patch, bias, parities);
    }
  }

 private:
  /// The sums are taken half a box at a time, which is what the registers have room for.
  static constexpr int kPieceCols = 32;
  static constexpr int kPieces = kMaxCols / kPieceCols;
  static_assert(kMaxCols % kSide == 0, "a block of sums must be made of whole boxes");
  using Piece = float[kPieceCols / 2];

  [[nodiscard]] HALFTILE_DEVICE const auto& terms() const { return epilogue_.terms(); }
  [[nodiscard]] HALFTILE_DEVICE bool by_bulk_copy() const { return kBlockRows > 1 || by_bulk_copy_; }
  [[nodiscard]] HALFTILE_DEVICE bool has_addend() const { return terms().addend.data != nullptr; }

  /// A buffer is ready when it is free and holds its addend, and filled when all four warps have written their results.
  static HALFTILE_DEVICE Mbarrier ready(int buffer) { return {Ring::kBarriersEnd + 2 * buffer * Mbarrier::kBytes}; }
  static HALFTILE_DEVICE Mbarrier filled(int buffer) { return {ready(buffer).offset + Mbarrier::kBytes}; }
  [[nodiscard]] HALFTILE_DEVICE int offset(int buffer) const { return first_buffer_ + buffer * kDenseBlockBytes; }
  [[nodiscard]] HALFTILE_DEVICE int next(int buffer, int consumer) const {
    return buffer + 1 == (consumer + 1) * buffers_ ? consumer * buffers_ : buffer + 1;
  }

  static HALFTILE_DEVICE void wait_and_flip(Mbarrier barrier, int buffer, std::uint32_t& parities) {
    barrier.wait(parities >> buffer & 1);
    parities ^= 1U << buffer;
  }

  template <int kIndex>
  static HALFTILE_DEVICE void read_piece(Piece& values) {
    unrolled<kPieceCols / 2>([&](auto i) { values[i] = read_sum<kIndex * kPieceCols / 2 + decltype(i)::value>(); });
  }

  /// Calls `body(block_row, col, values)` for each piece, from one copy of its code.
  template <class Body>
  static HALFTILE_DEVICE void loop_over_pieces(Patch patch, Body body) {
    HALFTILE_NO_UNROLL
    for (int block_row = 0; block_row < kBlockRows; ++block_row) {
      HALFTILE_NO_UNROLL
      for (int piece = 0; piece * kPieceCols < patch.cols; ++piece) {
        Piece values;
        with_constant<0, kBlockRows * kPieces - 1>(block_row * kPieces + piece,
                                                   [&](auto index) { read_piece<decltype(index)::value>(values); });
        body(block_row, piece * kPieceCols, values);
      }
    }
  }

  /// The same in straight code, for a short body. It goes by whole boxes.
  template <class Body>
  static HALFTILE_DEVICE void unroll_pieces(Patch patch, Body body) {
    unrolled<kBlockRows * kPieces / 2>([&](auto box) {
      constexpr int kFirst = 2 * decltype(box)::value;
      if (kFirst % kPieces * kPieceCols >= patch.cols) return;
      unrolled<2>([&](auto half) {
        constexpr int kIndex = kFirst + decltype(half)::value;
        Piece values;
        read_piece<kIndex>(values);
        body(kIndex / kPieces, kIndex % kPieces * kPieceCols, values);
      });
    });
  }

  template <bool kColumnMajor>
  HALFTILE_DEVICE void write_boxes(int consumer, Patch patch, RowBias bias, std::uint32_t& parities) const {
    int buffer = consumer * buffers_;
    const auto write_piece = [&](int block_row, int col, Piece& values, bool ends_box, auto finish) {
      if (col % kSide == 0) wait_and_flip(ready(buffer), buffer, parities);
      const std::uint32_t row_pair = block_row == 0 ? bias.pairs[0] : bias.pairs[kBlockRows - 1];
      HALFTILE_UNROLL
      for (int i = 0; i < kPieceCols / 2; ++i) {
        values[i] = terms().alpha * values[i] + kernel::unpack_pair<T>(row_pair, i / 2 % 2);
      }
      const BoxPiece<kColumnMajor> piece{offset(buffer), col % kSide};
      if (has_addend()) piece.add_to(values, terms().beta);
      finish();
      piece.store(values);
      if (!ends_box) return;
      async_proxy_fence();
      warp_barrier();
      if (lane_index() == 0) filled(buffer).arrive();
      buffer = next(buffer, consumer);
    };
    if (terms().function == Activation::none && !bias_by_columns_) {
      return unroll_pieces(patch, [&](int block_row, int col, Piece& values) {
        write_piece(block_row, col, values, col % kSide != 0, [] {});
      });
    }
    loop_over_pieces(patch, [&](int block_row, int col, Piece& values) {
      write_piece(block_row, col, values, col % kSide != 0 || col + kPieceCols >= patch.cols, [&] {
        if (bias_by_columns_) add_column_bias(values, patch.corner.col + col);
        kernel::activate(terms().function, values);
      });
    });
  }

  /// For the piece that starts at column `col` of d.
  HALFTILE_DEVICE void add_column_bias(Piece& values, int col) const {
    const ConstMatrixView& bias = terms().bias;
    HALFTILE_UNROLL
    for (int i = 0; i < kPieceCols / 4; ++i) {
      const int at = min(col + i / 2 * 8 + lane_index() % 4 * 2 + i % 2, static_cast<int>(bias.cols) - 1);
      const float term = kernel::to_float(*kernel::address<T>(bias, 0, at));
      values[i / 2 * 4 + i % 2] += term;
      values[i / 2 * 4 + i % 2 + 2] += term;
    }
  }

  /// The place of a piece in a swizzled box.
  template <bool kColumnMajor>
  struct BoxPiece {
    int box;
    int col;

    HALFTILE_DEVICE void add_to(Piece& values, float scale) const {
      HALFTILE_UNROLL
      for (int half = 0; half < 2; ++half) {
        std::uint32_t pairs[4];
        kernel::sm80::ldmatrix<kColumnMajor>(pairs, matrices(half));
        HALFTILE_UNROLL
        for (int i = 0; i < 8; ++i) values[8 * half + i] += scale * kernel::unpack_pair<T>(pairs[i / 2], i % 2);
      }
    }

    HALFTILE_DEVICE void store(const Piece& values) const {
      HALFTILE_UNROLL
      for (int half = 0; half < 2; ++half) {
        std::uint32_t pairs[4];
        HALFTILE_UNROLL
        for (int i = 0; i < 4; ++i)
          pairs[i] = kernel::pack_pair<T>(values[8 * half + 2 * i], values[8 * half + 2 * i + 1]);
        stmatrix<kColumnMajor>(matrices(half), pairs);
      }
    }

    /// Lane l addresses line l % 8 of 8x8 matrix l / 8; the four are a warp's 16 rows by 16 columns.
    [[nodiscard]] HALFTILE_DEVICE int matrices(int half) const {
      const unsigned thread = warpgroup_thread();
      const unsigned row_chunk = thread / 32 * 2 + thread / 8 % 2;
      const unsigned col_chunk = col / 8 + 2 * half + thread / 16 % 2;
      const unsigned line = 8 * (kColumnMajor ? col_chunk : row_chunk) + thread % 8;
      return box + static_cast<int>(128 * line + 16 * ((kColumnMajor ? row_chunk : col_chunk) ^ thread % 8));
    }
  };

  /// Brings the addend of a patch that goes by runs into L2, while its sums are being made.
  HALFTILE_DEVICE void prefetch_addend(int consumer, Patch patch, std::uint32_t& parities) const {
    const bool by_rows = terms().addend.col_stride == 1;
    const ConstMatrixView lines = by_rows ? terms().addend : terms().addend.transposed();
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
    wait_and_flip(filled(consumer), consumer, parities);
  }

  HALFTILE_DEVICE void write_by_runs(int consumer, Patch patch, std::uint32_t& parities) const {
    wait_and_flip(ready(consumer), consumer, parities);
    if (lane_index() == 0) filled(consumer).arrive();
    const int thread = warpgroup_thread();
    const ParkedFragments parked{offset(consumer * buffers_), fragment_column_bytes(kSide / 16)};
    loop_over_pieces(patch, [&](int block_row, int col, Piece& values) {
      named_barrier<kWarpgroupThreads>(1 + consumer);  // The piece before has been read.
      HALFTILE_UNROLL
      for (int i = 0; i < kPieceCols / 2; i += 4) {
        kernel::store_shared(parked.lane_offset(thread / 32, i / 4),
                             kernel::Chunk<float>{{values[i], values[i + 1], values[i + 2], values[i + 3]}});
      }
      named_barrier<kWarpgroupThreads>(1 + consumer);
      epilogue_.finish_tile<kWarpgroupThreads>(
          patch.corner.row + block_row * kSide, patch.corner.col + col, {kSide, min(kPieceCols, patch.cols - col)},
          thread,
          [&](Position at, auto& run) { ParkedFragments::read(parked.offset(at), epilogue_.runs_down(), 1, 0, run); });
    });
  }

  CUtensorMap d_maps_[2] = {};  ///< All columns of tiles but the last, and the last.
  CUtensorMap addend_map_{};
  kernel::FusedEpilogue<> epilogue_;
  int first_buffer_;
  int buffers_;
  int last_tile_col_;
  bool bias_by_columns_;
  bool by_bulk_copy_ = false;
  bool column_major_ = false;
};

}  // namespace halftile::gpu::hopper
