// The streaming kernel's split-K reduction, in distributed shared memory.
//
// Each block of a split finishes some rows of the tile. Every warp stores its accumulators into the buffer of the block
// that finishes its rows, and that block's epilogue adds the partial sums up. Without a split, the buffer still takes
// the accumulators from their lanes to the threads that write them.
#pragma once

#include "gpu/hopper/epilogue/fragments.cuh"
#include "gpu/hopper/schedulers.cuh"

namespace halftile::gpu::hopper {

class SplitKReduction {
 public:
  SplitKReduction(Formats formats, const Config& config, int pipeline_bytes)
      : shape_(config.rows, config.cols, config.splits),
        has_own_buffer_(streaming::has_own_buffer(formats, pipeline_bytes, shape_, config.splits)),
        buffer_{kBarrierBytes + (has_own_buffer_ ? pipeline_bytes : 0), fragment_column_bytes(shape_.fragment_rows)} {}

  [[nodiscard]] HALFTILE_HOST_DEVICE const streaming::Reduction& shape() const { return shape_; }
  [[nodiscard]] HALFTILE_HOST_DEVICE FragmentBuffer buffer() const { return buffer_; }
  /// That one block finishes.
  [[nodiscard]] HALFTILE_HOST_DEVICE int rows() const { return kFragmentRows * shape_.fragment_rows; }
  /// Or else it takes the place of the stages.
  [[nodiscard]] HALFTILE_DEVICE bool has_own_buffer() const { return has_own_buffer_; }

  /// One thread calls each of these.
  HALFTILE_DEVICE void init() const { landed().init(1); }
  HALFTILE_DEVICE void expect_from_others(int own_partials, int cols) const {
    landed().arrive_expecting((shape_.partials - own_partials) * rows() * cols * sizeof(float));
  }

  /// Waits until nobody in the cluster reads the stages that a buffer takes the place of. Every warp takes part.
  HALFTILE_DEVICE void wait_for_buffers() const {
    if (has_own_buffer_) return;
    cluster_arrive();
    cluster_wait();
  }

  /// Where a lane's accumulators go.
  struct Destination {
    int offset;
    int split;  ///< Whose block finishes them.
  };

  /// For the warp that holds this partial sum of this row of fragments of the tile.
  [[nodiscard]] HALFTILE_DEVICE Destination destination(int fragment_row, int partial) const {
    return {buffer_.lane_offset(fragment_row & (shape_.fragment_rows - 1), 0) + partial * shape_.partial_bytes,
            fragment_row >> (__ffs(shape_.fragment_rows) - 1)};
  }

  /// All consumers call this, and it returns when this block's buffer is whole. One that had no step sends zeros.
  /// `scale` may change a thread's four values of a fragment first.
  template <int kMaxCols, class Scale>
  HALFTILE_DEVICE void gather(Destination to, const SplitKScheduler& scheduler, int split, bool had_steps,
                              Scale scale) const {
    if (scheduler.splits_k()) {
      wait_for_buffers();
    } else {
      named_barrier(1, kConsumerThreads);  // The buffer takes the place of stages that others may still be reading.
    }
    const int cols = scheduler.tile().col;
    if (to.split == split) {
      for_each_fragment<kMaxCols>(to.offset, cols, had_steps, [&](int offset, auto values) {
        scale(values.items);
        kernel::store_shared(offset, values);
      });
    } else {
      const int rank = cluster_rank() + (to.split - split) * scheduler.multicast().shape().count();
      for_each_fragment<kMaxCols>(to.offset, cols, had_steps, [&](int offset, auto values) {
        scale(values.items);
        store_remote(offset, rank, values, landed());
      });
    }
    named_barrier(1, kConsumerThreads);  // This block's own stores.
    if (scheduler.splits_k()) landed().wait(0);
  }

 private:
  static constexpr int kConsumerThreads = streaming::kConsumers * kWarpgroupThreads;

  /// Counts the bytes that other blocks store.
  static HALFTILE_DEVICE Mbarrier landed() { return {Pipeline::kBarriersEnd}; }

  template <int kMaxCols, int kCol = 0, class Body>
  HALFTILE_DEVICE void for_each_fragment(int offset, int cols, bool had_steps, Body body) const {
    constexpr int kFirst = kCol / 2;
    kernel::Chunk<float> values{{read_accumulator<kFirst>(), read_accumulator<kFirst + 1>(),
                                 read_accumulator<kFirst + 2>(), read_accumulator<kFirst + 3>()}};
    if (!had_steps) values = {};
    body(offset, values);
    if constexpr (kCol + 8 < kMaxCols) {
      if (kCol + 8 < cols) for_each_fragment<kMaxCols, kCol + 8>(offset + buffer_.column_bytes, cols, had_steps, body);
    }
  }

  streaming::Reduction shape_;
  bool has_own_buffer_;
  FragmentBuffer buffer_;
};

}  // namespace halftile::gpu::hopper
