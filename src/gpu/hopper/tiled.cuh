// The Hopper kernel for large products: persistent, with one block on each SM.
//
// d = epilogue(a · b), with f32 sums added in the order of K, so reruns give the same bits. A tile has 128 or 256 rows
// and any multiple of 8 columns, which lets the host pick the width that loads all SMs evenly. Two blocks, one below
// the other, can share their loads of B.
//
//   warp 0          fills the ring of stages
//   warps 1 and 2   move a consumer's addend in and its results out
//   warps 4 to 11   two consumers, each multiplying half of the rows
#pragma once

#include "gpu/hopper/pipeline.cuh"
#include "gpu/hopper/tile_writer.cuh"

namespace halftile::gpu::hopper {

template <class T, Layout kLayoutA, Layout kLayoutB, int kRows>
class TiledKernel {
 public:
  static constexpr int kThreads = (1 + kConsumers) * kWarpgroupThreads;

  TiledKernel(const Problem& problem, const Config& config, const Schedule& schedule)
      : operands_(problem, config, schedule.a_is_read_once),
        writer_(problem, config, config.stages * stage_bytes(problem, kRows, config.cols, 1)),
        ring_{config.stages, stage_bytes(problem, kRows, config.cols, 1)},
        order_(schedule.order),
        workers_(schedule.workers),
        sharers_(config.sharers),
        tile_cols_(config.cols),
        cols_(static_cast<int>(round_up(problem.n(), 8))),
        steps_(static_cast<int>(ceil_div(problem.k(), kSide))) {}

  [[nodiscard]] kernel::Grid grid() const { return {workers_ * sharers_, writer_.shared_bytes()}; }

  HALFTILE_DEVICE void operator()() const {
    declare_sums();
    const int warp = warp_index();
    if (warp < 2 && elect_one()) {
      if (warp == 0) {
        operands_.prefetch_maps();
        ring_.init(sharers_ * kConsumers * kWarpgroupThreads / 32);
      } else {
        writer_.init();
      }
      Mbarrier::publish();
    }
    kernel::barrier();
    meet_sharers();  // Nobody loads into a block, or arrives in it, before its mbarriers are ready.
    kernel::wait_for_earlier_kernels();
    if (warp < kWarpgroupThreads / 32) {
      shrink_registers<24>();
      copy(warp);
    } else {
      grow_registers<240>();
      consume(warp / 4 - 1);
    }
    meet_sharers();  // Nobody leaves while the other block may still arrive in it.
  }

 private:
  static constexpr int kBlockRows = kRows / kConsumers / kSide;
  static constexpr int kMaxCols = tiled::max_cols(kRows);

  HALFTILE_DEVICE void meet_sharers() const {
    if (sharers_ == 1) return;
    cluster_arrive();
    cluster_wait();
  }

  /// Calls `body` with a consumer's patch of each of this block's tiles.
  template <class Body>
  HALFTILE_DEVICE void for_each_patch(int consumer, Body body) const {
    HALFTILE_NO_UNROLL
    for (int work = kernel::block_index() >> (sharers_ - 1); work < order_.size(); work += workers_) {
      const Position tile = order_.at(work);
      const int col = tile.col * tile_cols_;
      body(Patch{{(tile.row * sharers_ + cluster_rank()) * kRows + consumer * kBlockRows * kSide, col},
                 min(tile_cols_, cols_ - col),
                 tile.col});
    }
  }

  HALFTILE_DEVICE void copy(int warp) const {
    if (warp == 0) {
      Ring ring = ring_;
      for_each_patch(0, [&](Patch patch) { operands_.template produce<kRows / kSide>(ring, patch.corner, 0, steps_); });
    } else if (warp <= kConsumers && elect_one()) {
      std::uint32_t parities = 0;
      for_each_patch(warp - 1, [&](Patch patch) { writer_.move(warp - 1, patch, parities); });
    }
    warp_barrier();
  }

  HALFTILE_DEVICE void consume(int consumer) const {
    Ring ring = ring_;
    std::uint32_t parities = 0;
    for_each_patch(consumer, [&](Patch patch) {
      const auto bias = writer_.load_row_bias(patch);
      operands_.template consume<kBlockRows, kMaxCols>(ring, {consumer * kBlockRows, patch.cols, steps_});
      writer_.write(consumer, patch, bias, parities);
    });
  }

  Operands<T, kLayoutA, kLayoutB, 1, true> operands_;
  TileWriter<T, kBlockRows, kMaxCols> writer_;
  Ring ring_;
  kernel::SnakeOrder order_;  ///< The tiles of the blocks that share B count as one.
  int workers_;
  int sharers_;  ///< 1 or 2
  int tile_cols_;
  int cols_;
  int steps_;
};

}  // namespace halftile::gpu::hopper
