// The Hopper kernel for large products: persistent, with one block on each SM.
//
// d = epilogue(a · b), with f32 sums added in the order of K, so reruns give the same bits. A tile has 64, 128, 192 or
// 256 rows and any multiple of 8 columns, which lets the host pick the size that loads all SMs evenly. The blocks of a
// cluster take neighbouring tiles, and share their loads.
//
//   warp 0         fills the ring of stages
//   warps 1 to 3   each move one consumer's addend in and its results out
//   from warp 4    up to three consumers, which divide the rows among them
#pragma once

#include <algorithm>
#include <bit>

#include "gpu/hopper/pipeline.cuh"
#include "gpu/hopper/tile_writer.cuh"

namespace halftile::gpu::hopper {

template <class T, Layout kLayoutA, Layout kLayoutB, int kRows>
class TiledKernel {
 public:
  static constexpr int kConsumers = tiled::consumers(kRows);
  static constexpr int kThreads = (1 + kConsumers) * kWarpgroupThreads;

  TiledKernel(const Problem& problem, const Config& config, const Schedule& schedule, int first_wave)
      : ring_{config.stages, stage_bytes(problem, kRows, config.cols, 1)},
        order_(schedule.order),
        workers_(schedule.workers),
        begin_(first_wave * workers_),
        end_(std::min(order_.size(), begin_ + schedule.waves_per_launch * workers_)),
        neighbours_(config.sharers),
        cluster_bits_(std::countr_zero<unsigned>(config.sharers.count())),
        lets_next_start_(schedule.lets_next_kernel_start),
        tile_cols_(config.cols),
        cols_(static_cast<int>(round_up(problem.n(), 8))),
        steps_(static_cast<int>(ceil_div(problem.k(), kSide))),
        odd_steps_(steps_ % config.stages),
        operands_(problem, config, schedule.read_once),
        writer_(problem, config, ring_.bytes()) {}

  [[nodiscard]] kernel::Grid grid() const {
    return {std::min(workers_, end_ - begin_) << cluster_bits_, writer_.shared_bytes()};
  }

  HALFTILE_DEVICE void operator()() const {
    declare_sums();
    const int warp = warp_index();
    if (warp < kWarpgroupThreads / 32) {
      if constexpr (kConsumers > 1) shrink_registers<kCopyRegisters>();
      if (warp > 0 && elect_one()) set_up(warp);
      if (cluster_bits_ > 0) cluster_arrive();
      if (warp == 0) {
        produce();
      } else {
        wait_to_start();
        if (warp <= kConsumers && lane_index() == 0) move(warp - 1);
      }
      warp_barrier();
    } else {
      if (cluster_bits_ > 0) cluster_arrive();
      wait_to_start();
      if constexpr (kConsumers > 1) grow_registers<(kAllRegisters - kCopyRegisters) / kConsumers>();
      consume(warp / 4 - 1);
    }
  }

 private:
  static constexpr int kBlockRows = kRows / kConsumers / kSide;
  static constexpr int kMaxCols = tiled::max_cols(kRows);
  /// Of one thread of each warpgroup: what the launch gives them, in multiples of 8.
  static constexpr int kAllRegisters = 65536 / kThreads / 8 * 8 * (1 + kConsumers);
  /// The taller tiles' consumers need all that the copying warps can spare.
  static constexpr int kCopyRegisters = kRows == 256 ? 24 : kRows == 192 ? 32 : 40;

  /// Warps 1 to 3 do this while the producer works out its first addresses.
  HALFTILE_DEVICE void set_up(int warp) const {
    if (warp == 1) {
      ring_.init(kConsumers * neighbours_.count());
    } else if (warp == 2) {
      writer_.init();
    } else {
      operands_.prefetch_maps();
    }
    Mbarrier::publish();
  }

  /// Nobody loads into a block, or arrives in it, before its mbarriers are ready.
  HALFTILE_DEVICE void wait_to_start() const {
    cluster_bits_ > 0 ? cluster_wait() : named_barrier(0, kThreads);
    kernel::wait_for_earlier_kernels();
    // Its blocks need whole SMs, and follow as each of these leaves.
    if (lets_next_start_) kernel::allow_next_kernel();
  }

  [[nodiscard]] HALFTILE_DEVICE int first_work() const { return begin_ + (kernel::block_index() >> cluster_bits_); }

  /// The first consumer's patch. A block whose tile lies outside d still has to load for its neighbours.
  [[nodiscard]] HALFTILE_DEVICE Patch patch_at(int work) const {
    const Position tile = neighbours_.tile_in(order_.at(work));
    const int col = tile.col * tile_cols_;
    return {{tile.row * kRows, col}, max(8, min(tile_cols_, cols_ - col)), tile.col};
  }

  /// Calls `body` with a consumer's patch of each of this block's tiles.
  template <class Body>
  HALFTILE_DEVICE void for_each_patch(int consumer, Body body) const {
    Patch patch = patch_at(first_work());
    HALFTILE_NO_UNROLL
    for (int work = first_work() + workers_;; work += workers_) {
      patch.corner.row += consumer * kBlockRows * kSide;
      body(patch);
      if (work >= end_) return;
      patch = patch_at(work);
    }
  }

  HALFTILE_DEVICE void produce() const {
    Ring ring = ring_;
    bool started = false;
    const auto wait = [&] {
      if (!started) wait_to_start();
      started = true;
    };
    for_each_patch(0, [&](Patch patch) {
      operands_.template produce<kRows / kSide, true>(ring, {patch.corner, 0, steps_}, wait);
      writer_.lend(ring);
    });
    // A neighbour that arrives in a block that has left faults, so this warp stays until every stage has come back. A
    // cluster barrier would not do: it can overtake an arrival that is queued behind stores.
    if (cluster_bits_ == 0) return;
    HALFTILE_NO_UNROLL
    for (int i = 0; i < ring.stages; ++i, ring.advance()) ring.empty().wait(ring.parity ^ 1);
  }

  HALFTILE_DEVICE void move(int consumer) const {
    Ring ring = ring_;
    Phases phases;
    for_each_patch(consumer, [&](Patch patch) {
      ring.advance(odd_steps_);
      writer_.move(consumer, patch, ring, phases);
      ring.advance(writer_.lent_stages());
    });
    wait_for_store_reads();  // The boxes vanish with the block.
  }

  HALFTILE_DEVICE void consume(int consumer) const {
    Ring ring = ring_;
    Phases phases;
    const bool staggers = kConsumers > 1 && ring.stages > kLead && steps_ >= ring.stages;
    for_each_patch(consumer, [&](Patch patch) {
      const auto bias = writer_.load_bias(patch);
      operands_.template consume<kBlockRows, kMaxCols>(ring, {.first_block_row = consumer * kBlockRows,
                                                              .cols = patch.cols,
                                                              .steps = steps_,
                                                              .leads = staggers && consumer == 0,
                                                              .follows = staggers && consumer > 0,
                                                              .consumers = kConsumers});
      writer_.write(consumer, patch, bias, phases);
      ring.advance(writer_.lent_stages());
    });
    kernel::allow_next_kernel();  // This late, its blocks find the SMs free and keep their order.
  }

  Ring ring_;
  kernel::SnakeOrder order_;  ///< The tiles of a cluster count as one.
  int workers_;
  int begin_;  ///< The part of the order that this launch takes.
  int end_;
  Neighbours neighbours_;
  int cluster_bits_;
  bool lets_next_start_;
  int tile_cols_;
  int cols_;
  int steps_;
  int odd_steps_;  ///< Beyond whole rounds of the ring.
  Operands<T, kLayoutA, kLayoutB, 1> operands_;
  TileWriter<T, kRows, kMaxCols> writer_;
};

}  // namespace halftile::gpu::hopper
