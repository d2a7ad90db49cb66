// The Hopper kernel for few columns or few tiles, where the time goes into reading A once.
//
// d = epilogue(a · b), with f32 sums. A block takes one tile of 64 or 128 rows, so that even a small A spreads over all
// SMs, and a cluster may split the tile's K. With 128 rows each consumer has its own; with 64 they take turns along K.
// Partial sums meet in shared memory and are added in a fixed order, so reruns give the same bits.
#pragma once

#include "gpu/hopper/fragments.cuh"
#include "gpu/hopper/pipeline.cuh"

namespace halftile::gpu::hopper {

template <class T, Layout kLayoutA, Layout kLayoutB>
class StreamingKernel {
 public:
  static constexpr int kConsumerThreads = kConsumers * kWarpgroupThreads;
  static constexpr int kThreads = kConsumerThreads + 32;

  StreamingKernel(const Problem& problem, const Config& config, bool a_is_read_once)
      : operands_(problem, config, a_is_read_once),
        epilogue_(epilogue_of(problem)),
        ring_{config.stages, stage_bytes(problem, config.rows, config.cols, streaming::kKBlocks)},
        meeting_(config.rows, config.cols, config.splits),
        tile_{config.rows, config.cols},
        tiles_across_(static_cast<int>(ceil_div(problem.n(), config.cols))),
        steps_(static_cast<int>(ceil_div(problem.k(), streaming::kKBlocks * kSide))),
        splits_(config.splits) {}

  [[nodiscard]] kernel::Grid grid() const {
    return {static_cast<int>(ceil_div(epilogue_.terms().d.rows, tile_.row)) * tiles_across_ * splits_,
            streaming::shared_bytes(ring_.bytes(), tile_.row, tile_.col, splits_)};
  }

  HALFTILE_DEVICE void operator()() const {
    declare_sums();
    // Tiles of one row are neighbours in the grid, so they run together and read their A from memory once.
    const unsigned tile = kernel::block_index() >> (__ffs(splits_) - 1);
    const Position corner{static_cast<int>(tile / tiles_across_) * tile_.row,
                          static_cast<int>(tile % tiles_across_) * tile_.col};
    const int first = first_step(cluster_rank());
    const int steps = first_step(cluster_rank() + 1) - first;
    const int warp = warp_index();
    if (warp == kConsumerThreads / 32) {
      produce(corner, first, steps);
    } else {
      consume(corner, steps, warp);
    }
  }

 private:
  static HALFTILE_DEVICE Mbarrier inbox_full() { return {Ring::kBarriersEnd}; }

  [[nodiscard]] HALFTILE_DEVICE int first_step(int rank) const { return rank * steps_ >> (__ffs(splits_) - 1); }
  [[nodiscard]] HALFTILE_DEVICE bool finishes_strips() const {
    return cluster_rank() * meeting_.strips < tile_.row / 16;
  }

  HALFTILE_DEVICE void produce(Position corner, int first, int steps) const {
    Ring ring = ring_;
    if (elect_one()) {
      operands_.prefetch_maps();
      inbox_full().init(1);
      inbox_full().arrive_expecting(meeting_.partials * meeting_.fragments * 32 * 16);
    }
    ring.init(tile_.row / 16);
    Mbarrier::publish();
    start();
    if (elect_one()) operands_.produce(ring, corner, first, steps);
  }

  /// After this the block's mbarriers are ready, and after the `cluster_wait` that matches it, the cluster's.
  HALFTILE_DEVICE void start() const {
    named_barrier<kThreads>(0);
    if (splits_ > 1) cluster_arrive();
  }

  HALFTILE_DEVICE void consume(Position corner, int steps, int warp) const {
    const int consumer = warp / 4;
    const int every = tile_.row == kSide ? kConsumers : 1;
    const int turn = every == 1 ? 0 : consumer;
    const int my_steps = every == 1 ? steps : (steps + 1 - turn) / 2;
    Ring ring = ring_;
    ring.stage = turn;
    start();
    prefetch_bias(corner);
    operands_.template consume<1, streaming::kMaxCols>(ring, {consumer - turn, tile_.col, my_steps, every});

    const int inbox = streaming::inbox_offset(ring.bytes(), splits_);
    const int set_bytes = meeting_.fragments * kFragmentBytes;
    const ParkedFragments mine{inbox + (cluster_rank() * every + turn) * set_bytes, meeting_.strips};
    send_sums(mine, warp - 4 * turn, my_steps > 0);
    if (!finishes_strips()) return;

    if (splits_ > 1) inbox_full().wait(0);
    const Position size{16 * meeting_.strips, tile_.col};
    epilogue_.finish_tile<kConsumerThreads>(
        corner.row + cluster_rank() * size.row, corner.col, size, thread_index(), [&](Position at, auto& values) {
          ParkedFragments{inbox, meeting_.strips}.read(at, epilogue_.runs_down(), meeting_.partials, set_bytes, values);
        });
  }

  /// The epilogue would otherwise end the kernel with a round trip to memory.
  HALFTILE_DEVICE void prefetch_bias(Position corner) const {
    const ConstMatrixView& bias = epilogue_.terms().bias;
    if (bias.data == nullptr || thread_index() >= tile_.row) return;
    const std::int64_t row = min(std::int64_t{corner.row + thread_index()}, bias.rows - 1);
    const std::int64_t index = row * bias.row_stride + corner.col * bias.col_stride;
    prefetch_to_l2(static_cast<const char*>(bias.data) + index * size_of(bias.dtype));
  }

  /// Parks a warp's strip of sums in the block that finishes it.
  HALFTILE_DEVICE void send_sums(ParkedFragments to, int strip, bool has_sums) const {
    if (splits_ > 1) {
      cluster_wait();
    } else {
      named_barrier<kConsumerThreads>(1);  // The inbox takes the place of stages that others may still be reading.
    }
    const int owner = strip >> (__ffs(to.strips) - 1);
    unrolled<streaming::kMaxCols / 8>([&](auto column) {
      constexpr int kFirst = 4 * decltype(column)::value;
      if (2 * kFirst >= tile_.col) return;
      kernel::Chunk<float> sums{
          {read_sum<kFirst>(), read_sum<kFirst + 1>(), read_sum<kFirst + 2>(), read_sum<kFirst + 3>()}};
      if (!has_sums) sums = {};
      const int offset = to.lane_offset(strip & (to.strips - 1), column);
      if (splits_ > 1) {
        store_remote(offset, owner, sums, inbox_full());
      } else {
        kernel::store_shared(offset, sums);
      }
    });
    if (splits_ == 1) named_barrier<kConsumerThreads>(1);
  }

  Operands<T, kLayoutA, kLayoutB, streaming::kKBlocks> operands_;
  kernel::FusedEpilogue<> epilogue_;
  Ring ring_;
  streaming::Meeting meeting_;
  Position tile_;
  int tiles_across_;
  int steps_;
  int splits_;  ///< A power of two.
};

}  // namespace halftile::gpu::hopper
