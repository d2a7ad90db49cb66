// The cube core's part of a tile. Four pipes run independently, each a stage ahead of the next:
//
//     global --MTE2--> L1 --MTE1--> L0A, L0B --M--> L0C --FIX--> workspace
//
// A flag in the direction of an arrow says that a stage is full, and one against it that the stage is free.
#pragma once

#include <cstdint>

#include "ascend/chip.hpp"
#include "ascend/kernel/tiles.hpp"

namespace halftile::ascend {

template <class T, class Policy>
class MainLoop {
  static constexpr int kM = Policy::kM;
  static constexpr int kN = Policy::kN;
  static constexpr int kL1Depth = Policy::kL1Depth;
  static constexpr int kL0Depth = Policy::kL0Depth;
  static constexpr int kStages = Policy::kStages;
  static constexpr int kBytes = sizeof(T);
  static constexpr int kL1StageBytes = (kM + kN) * kL1Depth * kBytes;

  static_assert(kBytes == 2, "the factors must be half or bfloat16_t");
  static_assert(kM % kFractal == 0 && kN % kFractal == 0 && kL0Depth % kFractal == 0 && kL1Depth % kL0Depth == 0,
                "kM, kN and kL0Depth must be multiples of 16, and kL1Depth of kL0Depth");
  static_assert(kStages * kL1StageBytes <= kL1Bytes, "the stages do not fit in L1: lower kL1Depth");
  static_assert(kStages * kM * kL0Depth * kBytes <= kL0ABytes, "the stages do not fit in L0A: lower kL0Depth or kM");
  static_assert(kStages * kN * kL0Depth * kBytes <= kL0BBytes, "the stages do not fit in L0B: lower kL0Depth or kN");
  static_assert(kM * kN * sizeof(float) <= kL0CBytes, "the accumulators do not fit in L0C: lower kM or kN");
  static_assert(kStages >= 1 && kStages <= 6, "kStages must be from 1 to 6, as each needs one of the event ids 0 to 5");

 public:
  /// Every stage starts free.
  __aicore__ explicit MainLoop(const Arguments& arguments)
      : a_(arguments.a), b_(arguments.b.transposed()), k_(arguments.k) {
    set_nd_para(1);     // A store from L0C is of one matrix.
    set_l1_3d_size(0);  // The image-to-column load never wraps around in L1.
    for (int stage = 0; stage < kStages; ++stage) {
      set_flag(PIPE_MTE1, PIPE_MTE2, event(stage));
      set_flag(PIPE_M, PIPE_MTE1, event(stage));
    }
    set_flag(PIPE_FIX, PIPE_M, EVENT_ID0);
  }

  __aicore__ void multiply(const Tile& tile) {
    wait_flag(PIPE_FIX, PIPE_M, EVENT_ID0);  // The tile before this one has left L0C.
    for (std::int64_t k = 0; k < k_; k += kL1Depth, l1_stage_ = (l1_stage_ + 1) % kStages) {
      const int depth = piece(k_ - k, kL1Depth);
      const L1Tile<kM> a{l1_stage_ * kL1StageBytes, a_.col_stride == 1};
      const L1Tile<kN> b{a.offset + kM * kL1Depth * kBytes, b_.col_stride == 1};

      wait_flag(PIPE_MTE1, PIPE_MTE2, event(l1_stage_));  // This stage's last content has moved on to L0.
      a.load(a_, tile.row, tile.rows, k, depth);
      b.load(b_, tile.col, tile.cols, k, depth);
      set_flag(PIPE_MTE2, PIPE_MTE1, event(l1_stage_));

      wait_flag(PIPE_MTE2, PIPE_MTE1, event(l1_stage_));  // The loads have arrived.
      for (int step = 0; step < depth; step += kL0Depth, l0_stage_ = (l0_stage_ + 1) % kStages) {
        // Padding also keeps `mad` from m = 1, at which it reads A in another layout.
        const Shape shape{padded(tile.rows), padded(tile.cols), piece(depth - step, kL0Depth)};
        multiply_step(a, b, step, shape, k + step == 0);
      }
      set_flag(PIPE_MTE1, PIPE_MTE2, event(l1_stage_));
    }
    set_flag(PIPE_M, PIPE_FIX, EVENT_ID0);
  }

  /// Writes the accumulators, still in f32, to the tile's slot.
  __aicore__ void store(const Tile& tile) const {
    wait_flag(PIPE_M, PIPE_FIX, EVENT_ID0);  // The last `mad` is done.
    copy_matrix_cc_to_gm(tile.accumulators.at<float>(0, 0), local<__cc__ float>(0), /*sid=*/0, tile.cols, tile.rows, kN,
                         padded(tile.rows), /*unit_flag=*/0, QuantMode_t::NoQuant, /*relu=*/0,
                         /*split_channels=*/false, /*to_row_major=*/true);
    set_flag(PIPE_FIX, PIPE_M, EVENT_ID0);
  }

  /// A flag that stayed set would be set twice by the next kernel.
  __aicore__ void drain() const {
    for (int stage = 0; stage < kStages; ++stage) {
      wait_flag(PIPE_MTE1, PIPE_MTE2, event(stage));
      wait_flag(PIPE_M, PIPE_MTE1, event(stage));
    }
    wait_flag(PIPE_FIX, PIPE_M, EVENT_ID0);
  }

 private:
  struct Shape {
    int m;
    int n;
    int k;
  };

  /// One stage of A or of Bᵀ, kSide x kL1Depth. The rows that L1 holds are the lines that are contiguous in global
  /// memory. Moves only see bits, so they take either type as `half`.
  template <int kSide>
  struct L1Tile {
    int offset;
    bool k_major;

    __aicore__ int height() const { return k_major ? kSide : kL1Depth; }
    __aicore__ __cbuf__ half* from_depth(int k) const {
      return local<__cbuf__ half>(offset + k * (k_major ? kSide : kFractal) * kBytes);
    }

    __aicore__ void load(const Matrix& from, std::int64_t first, int side, std::int64_t k, int depth) const {
      const int lines = k_major ? side : depth;
      const int length = k_major ? depth : side;
      const std::int64_t stride = k_major ? from.row_stride : from.col_stride;
      // The instruction has 16 bits for the stride. If that does not fit, each line takes its own instruction.
      const bool at_once = stride > 0 && stride <= UINT16_MAX;
      for (int line = 0; line < (at_once ? 1 : lines); ++line) {
        copy_gm_to_cbuf_multi_nd2nz_b16(local<__cbuf__ half>(offset + line * kBlockBytes),
                                        from.at<half>(first, k) + line * stride, /*sid=*/0, /*matrices=*/1,
                                        at_once ? lines : 1, length, /*from_matrix_stride=*/0,
                                        at_once ? stride : length, height(), /*to_row_stride=*/1,
                                        /*to_matrix_stride=*/0);
      }
    }
  };

  static __aicore__ event_t event(int stage) { return static_cast<event_t>(stage); }
  static __aicore__ int padded(int length) { return (length + kFractal - 1) / kFractal * kFractal; }

  __aicore__ void multiply_step(const L1Tile<kM>& a, const L1Tile<kN>& b, int step, Shape shape, bool is_first) const {
    const int l0a = l0_stage_ * kM * kL0Depth * kBytes;
    const int l0b = l0_stage_ * kN * kL0Depth * kBytes;

    wait_flag(PIPE_M, PIPE_MTE1, event(l0_stage_));  // The `mad` that last read this stage is done.
    move_a(a, step, shape, l0a);
    move_b(b, step, shape, l0b);
    set_flag(PIPE_MTE1, PIPE_M, event(l0_stage_));

    wait_flag(PIPE_MTE1, PIPE_M, event(l0_stage_));  // Both factors are in L0.
    // K is not padded, as what lies past its end may be NaN. The padding of M and N only reaches results that are
    // dropped.
    mad(local<__cc__ float>(0), local<__ca__ T>(l0a), local<__cb__ T>(l0b), shape.m, shape.k, shape.n,
        /*unit_flag=*/0, /*align_k=*/false, /*from_bias_table=*/false, /*from_zero=*/is_first);
    // The next `mad` adds to the same accumulators.
    if (shape.m / kFractal * (shape.n / kFractal) < kSelfOrderingFractals) pipe_barrier(PIPE_M);
    set_flag(PIPE_M, PIPE_MTE1, event(l0_stage_));
  }

  // With a filter of 1 x 1, the image-to-column load moves a whole matrix in one instruction: the pixels are L1's rows
  // and the channels its columns. The runs of constants say that: no offsets, strides, filter or dilation.
  static __aicore__ void move_a(const L1Tile<kM>& a, int step, Shape shape, int l0a) {
    const int rows = a.k_major ? shape.m : padded(shape.k);
    const int cols = a.k_major ? padded(shape.k) : shape.m;
    set_fmatrix(a.height() | 1 << 16);
    img2colv2_cbuf_to_ca(local<__ca__ half>(l0a), a.from_depth(step), cols, rows, 0, 0, 1, 1, 1, 1, 1, 1, false, false,
                         /*transpose=*/!a.k_major, /*second_fmatrix=*/false, cols);
  }

  // Into L0B that load always transposes. A K-major B must not be, as its fractals already lie as L0B wants them.
  static __aicore__ void move_b(const L1Tile<kN>& b, int step, Shape shape, int l0b) {
    if (b.k_major) {
      for (int k = 0; k < shape.k; k += kFractal) {
        load_cbuf_to_cb(local<__cb__ half>(l0b + k * shape.n * kBytes), b.from_depth(step + k), /*first=*/0,
                        shape.n / kFractal, /*from_stride=*/1, /*to_gap=*/0, /*sid=*/0, /*transpose=*/false, inc);
      }
      return;
    }
    set_fmatrix_b(b.height() | 1 << 16);
    img2colv2_cbuf_to_cb(local<__cb__ half>(l0b), b.from_depth(step), shape.n, padded(shape.k), 0, 0, 1, 1, 1, 1, 1, 1,
                         false, false, /*transpose=*/true, /*second_fmatrix=*/true, shape.n);
  }

  Matrix a_;
  Matrix b_;  ///< Transposed, so that K runs along the rows of both.
  std::int64_t k_;
  int l1_stage_ = 0;
  int l0_stage_ = 0;
};

}  // namespace halftile::ascend
