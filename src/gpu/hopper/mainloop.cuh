// The main loop of both Hopper kernels: a producer warp fills the pipeline through the two loaders, and consumer
// warpgroups multiply out of it with the MMA policy. A step is one stage, of kKBlocks blocks along K.
#pragma once

#include <cstdint>

#include "gpu/hopper/byte_mma.cuh"
#include "gpu/hopper/expanding_mma.cuh"
#include "gpu/hopper/loaders.cuh"
#include "gpu/hopper/mma.cuh"
#include "gpu/hopper/multicast.cuh"
#include "gpu/hopper/pipeline.cuh"
#include "gpu/hopper/schedule.hpp"

namespace halftile::gpu::hopper {

/// One consumer can be made to end this many steps before the others, so that each runs its epilogue while another
/// multiplies. The leader must not get a whole tile ahead: there must be at least as many steps as stages, and more
/// stages than this.
inline constexpr int kLeadSteps = 2;

/// Some steps along K of the tile that starts at `corner` of d.
struct WorkTile {
  Position corner;
  int first_step;
  int steps;
};

template <Formats kFormats, int kKBlocks, bool kPromotes>
class Mainloop {
  using A = LoaderA<kFormats, kKBlocks>;
  using B = LoaderB<kFormats.b, kKBlocks>;
  using Policy = std::conditional_t<
      kFormats.b.is_quantized(), ByteMma<kFormats, kKBlocks, kPromotes>,
      std::conditional_t<expands_a(kFormats), ExpandingMma<kFormats, kKBlocks>, Mma<kFormats, kKBlocks>>>;

 public:
  static constexpr int kStepDepth = kKBlocks * block_depth(kFormats);

  Mainloop(const Problem& problem, const Config& config, EvictFirst evict_first)
      : multicast_(config.multicast),
        a_(problem, config),
        b_(problem.b, config),
        evict_first_(evict_first),
        policy_(problem),
        a_maps_(a_.make_maps(problem.a)),
        b_maps_(b_.make_maps(problem.b)) {}

  HALFTILE_DEVICE void prefetch_maps() const {
    a_.prefetch(a_maps_);
    b_.prefetch(b_maps_);
  }

  /// Loads the stages of a tile of kMBlocks blocks of rows. It works out its addresses, and then calls `wait`.
  ///
  /// A whole warp calls this, which lets the compiler keep the loop in uniform registers (its SASS has no R2UR). One
  /// branch that differs between lanes, anywhere in the warp's role, undoes that, and a step then takes 0.17 us or
  /// more.
  template <int kMBlocks, bool kMayMulticast, class Wait>
  HALFTILE_DEVICE void produce(Pipeline& pipeline, WorkTile work, Wait wait) const {
    const auto [corner, first, steps] = work;
    const Position place = kMayMulticast ? multicast_.place() : Position{};
    const int absent = b_.absent_bytes(corner.col) + a_.absent_bytes(corner.row, kMBlocks * kBlockRows);
    int bytes = pipeline.stage_bytes - kKBlocks * absent;
    if constexpr (kFormats.a.is_quantized()) bytes -= a_.unused_bytes();
    auto a = a_.template start<kMBlocks, kMayMulticast>(a_maps_, a_offset(0), corner.row, first, place.col);
    const auto b = b_.start(b_maps_, corner.col, place.row);
    with_load_options<kMayMulticast>([&](LoadOptions a_options, LoadOptions b_options) {
      wait();
      HALFTILE_NO_UNROLL
      for (int k = first * kStepDepth; k < (first + steps) * kStepDepth; k += kStepDepth, pipeline.advance()) {
        const int stage = pipeline.offset();
        const Mbarrier full = pipeline.full();
        pipeline.wait_until_empty();  // In all the peers, as a multicast writes to them too.
        if (elect_one()) {
          full.arrive_expecting(bytes);
          a.load(stage, k, full, a_options);
          b.load(stage, k, full, b_options);
        }
        a.advance();
      }
    });
  }

  /// Sets a warpgroup's accumulators to the product of kMBlocks blocks of A with B, at the narrowest multiple of
  /// kColStep that holds its columns. Each block has kMaxCols / 2 of the accumulators.
  template <int kMBlocks, int kColStep, int kMaxCols>
  HALFTILE_DEVICE void consume(Pipeline& pipeline, ConsumerWork work) const {
    const auto first_stage = Policy::operands_at(kBarrierBytes + a_offset(work.first_block_row), kBarrierBytes);
    const int width = static_cast<unsigned>(work.cols + kColStep - 8) / kColStep;
    auto cursor = policy_.template start<kMaxCols / 2>(work);
    with_constant<1, kMaxCols / kColStep>(width, [&](auto steps_across) {
      consume_width<kMBlocks, kColStep* decltype(steps_across)::value, kMaxCols / 2>(pipeline, work, cursor,
                                                                                     first_stage);
    });
    Policy::template finish<kMaxCols / 2>();
  }

 private:
  static constexpr int kLeadBarrier = 3;

  [[nodiscard]] HALFTILE_DEVICE int a_offset(int block_row) const {
    constexpr int kABlockBytes = a_block_bytes(kFormats);
    return kKBlocks * (b_.block_bytes() + block_row * kABlockBytes);
  }

  /// Calls `body` with the options for A and B as constants, as a branch at each load would slow the producer down.
  template <bool kMayMulticast, class Body>
  HALFTILE_DEVICE void with_load_options(Body body) const {
    const ClusterShape shape = multicast_.shape();
    const std::uint16_t a_mask = multicast_.mask_of_a();
    const std::uint16_t b_mask = multicast_.mask_of_b();
    with_constant<0, kMayMulticast && !kFormats.a.is_quantized()>(shape.across > 1, [&](auto multicasts_a) {
      with_constant<0, kMayMulticast>(shape.down > 1, [&](auto multicasts_b) {
        with_constant<0, 2>(static_cast<int>(evict_first_), [&](auto operand) {
          constexpr auto kEvicted = static_cast<EvictFirst>(decltype(operand)::value);
          body({kEvicted == EvictFirst::a, multicasts_a == 1, a_mask},
               {kEvicted == EvictFirst::b, multicasts_b == 1, b_mask});
        });
      });
    });
  }

  /// Tells the producers that a warpgroup has read a stage. Its four warps read together, so one of its threads arrives
  /// for them in each peer. It has no branch, which would lengthen the gap between two steps.
  class Release {
   public:
    HALFTILE_DEVICE Release(const Multicast& multicast, ConsumerWork work) {
      const bool arrives = warpgroup_thread() % 16 == 0 && multicast.is_peer(peer());
      const bool is_local = kMayBeLocal && multicast.peers() == 1;
      local_steps_ = arrives && is_local ? work.steps : 0;
      cluster_steps_ = arrives && !is_local ? work.steps - work.unreleased_steps : 0;
    }

    /// Does nothing for the step -1.
    HALFTILE_DEVICE void operator()(Mbarrier empty, unsigned step) const {
      if constexpr (kMayBeLocal) empty.arrive_if(step < local_steps_);
      empty.arrive_in_if(step < cluster_steps_, peer());
    }

   private:
    /// An arrival by way of the cluster takes longer even in this block, which holds up a few short stages. The tiled
    /// kernel does not notice, and has no register to spare for the choice.
    static constexpr bool kMayBeLocal = kKBlocks > 1;

    static HALFTILE_DEVICE int peer() { return warpgroup_thread() / 16; }

    unsigned local_steps_;
    unsigned cluster_steps_;
  };

  template <int kMBlocks, int kN, int kBlockAccumulators>
  HALFTILE_DEVICE void consume_width(Pipeline& pipeline, ConsumerWork work, typename Policy::Cursor& cursor,
                                     typename Policy::Operands first_stage) const {
    // Leaving a step in flight keeps the tensor cores fed, but holds its stage longer.
    constexpr int kInFlight = Policy::kMayOverlap && kKBlocks == 1 ? 1 : 0;
    const Release release(multicast_, work);
    const int lead_threads = work.consumers * kWarpgroupThreads;
    Mbarrier previous{};
    HALFTILE_NO_UNROLL
    for (int step = 0; step < work.steps; ++step) {
      const auto operands = first_stage.plus(pipeline.stage * pipeline.stage_bytes);
      const Mbarrier empty = pipeline.empty();
      if (kInFlight && work.follows && step + kLeadSteps == work.steps) named_barrier(kLeadBarrier, lead_threads);
      pipeline.wait_until_full();
      policy_.template multiply<kMBlocks, kN, kBlockAccumulators>(cursor, operands, b_.block_bytes(), step > 0);
      if (kInFlight && work.leads && step + 1 == work.steps) named_arrive(kLeadBarrier, lead_threads);
      pipeline.advance(work.every);
      wgmma_wait<kInFlight>();
      release(kInFlight ? previous : empty, step - kInFlight);
      previous = empty;
    }
    if constexpr (kInFlight) {
      wgmma_wait<0>();
      release(previous, work.steps - 1);
    }
  }

  Multicast multicast_;
  A a_;
  B b_;
  EvictFirst evict_first_;
  Policy policy_;
  typename A::Maps a_maps_;
  typename B::Maps b_maps_;
};

}  // namespace halftile::gpu::hopper
