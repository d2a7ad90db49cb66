// The main loop of the Hopper kernels: a producer warp fills the pipeline through the two loaders, and consumer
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
#include "gpu/hopper/variants.hpp"
#include "gpu/hopper/warp_mma.cuh"

namespace halftile::gpu::hopper {

/// One consumer can be made to end this many steps before the others, so that each runs its epilogue while another
/// multiplies. The leader must not get a whole tile ahead: there must be at least as many steps as stages, and more
/// stages than this.
inline constexpr int kLeadSteps = 2;

/// Each consumer has kOwnBlocks blocks of rows.
template <Formats kFormats, int kOwnBlocks, int kKBlocks, bool kPromotes, class A = LoaderA<kFormats, kKBlocks>,
          class B = LoaderB<kFormats.b, kKBlocks>>
class Mainloop {
  using Policy =
      std::conditional_t<kFormats.b.is_quantized(), ByteMma<kFormats, kOwnBlocks, kKBlocks, kPromotes>,
                         std::conditional_t<expands_a(kFormats), ExpandingMma<kFormats, kOwnBlocks, kKBlocks>,
                                            Mma<kFormats, kOwnBlocks, kKBlocks>>>;
  static constexpr bool kHasWarpMma = has_warp_mma(kFormats) && kKBlocks > 1;

 public:
  static constexpr int kStepDepth = kKBlocks * block_depth(kFormats);

  Mainloop(const Problem& problem, const Config& config, EvictFirst evict_first)
      : multicast_(config.multicast),
        a_(problem, config),
        b_(problem, config),
        evict_first_(evict_first),
        policy_(problem),
        warp_mma_(problem),
        a_maps_(a_.make_maps(problem)),
        b_maps_(b_.make_maps(problem)) {}

  [[nodiscard]] HALFTILE_DEVICE const Policy& policy() const { return policy_; }

  HALFTILE_DEVICE void prefetch_maps() const {
    a_.prefetch(a_maps_);
    b_.prefetch(b_maps_);
  }

  /// Brings a quantised tile's first steps into L2, for a warp that is not the producer.
  template <int kMBlocks, class Work>
  HALFTILE_DEVICE void prefetch(Work work, int steps) const {
    prefetch<kMBlocks>(a_.template start<kMBlocks, false>(a_maps_, 0, work, 0), work, steps);
  }

  /// Loads the stages of a tile of kMBlocks blocks of rows. It works out its addresses, and then calls `wait`.
  ///
  /// A whole warp calls this, which lets the compiler keep the loop in uniform registers (its SASS has no R2UR). One
  /// branch that differs between lanes, anywhere in the warp's role, undoes that, and a step then takes 0.17 us or
  /// more.
  template <int kMBlocks, bool kMayMulticast, class Work, class Wait>
  HALFTILE_DEVICE void produce(Pipeline& pipeline, Work work, Wait wait, int prefetched_steps = 0) const {
    const int first = work.first_step;
    const int steps = work.steps;
    const Position place = kMayMulticast ? multicast_.place() : Position{};
    const int absent = b_.absent_bytes(work) + a_.absent_bytes(work.corner.row, kMBlocks * kBlockRows);
    int bytes = pipeline.stage_bytes - kKBlocks * absent;
    if constexpr (kFormats.a.is_quantized()) bytes -= a_.unused_bytes();
    auto a = a_.template start<kMBlocks, kMayMulticast>(a_maps_, a_offset(0), work, place.col);
    if constexpr (kFormats.a.is_quantized()) prefetch<kMBlocks>(a, work, prefetched_steps);
    const auto b = b_.start(b_maps_, work, place.row);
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

  /// Sets a warpgroup's accumulators to the product of its blocks of A with B, at the narrowest of the variant's widths
  /// that holds its columns. Each block has half as many of the accumulators as the widest has columns. It returns
  /// what they must be multiplied by.
  template <Variant kVariant>
  HALFTILE_DEVICE float consume(Pipeline& pipeline, ConsumerWork work) const {
    constexpr int kBlockAccumulators = kVariant.max_cols / 2;
    if constexpr (kHasWarpMma && kVariant.min_cols <= kWarpMmaCols) {
      if (warp_mma_.suits(work)) return consume_by<kWarpMmaCols, 1, 1, kBlockAccumulators>(warp_mma_, pipeline, work);
    }
    constexpr int kFirst = ceil_div(kVariant.min_cols, kVariant.col_step);
    return consume_by<kVariant.col_step, kFirst, kVariant.widths(), kBlockAccumulators>(policy_, pipeline, work);
  }

 private:
  static constexpr int kLeadBarrier = 3;

  [[nodiscard]] HALFTILE_DEVICE int a_offset(int block_row) const {
    if constexpr (kFormats.a.is_quantized()) return kKBlocks * b_.block_bytes() + block_row * a_.band_bytes();
    constexpr int kABlockBytes = a_block_bytes(kFormats);
    return kKBlocks * (b_.block_bytes() + block_row * kABlockBytes);
  }

  /// L2 is coherent, so this may come before the wait for a kernel that writes the weight.
  template <int kMBlocks, class Cursor, class Work>
  HALFTILE_DEVICE void prefetch(const Cursor& a, Work work, int steps) const {
    if (steps == 0 || !elect_one()) return;
    a_.template prefetch_rows<kMBlocks>(work);
    a.prefetch(min(steps, work.steps));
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

  /// At a width of kFirst to kLast times kColStep.
  template <int kColStep, int kFirst, int kLast, int kBlockAccumulators, class Chosen>
  HALFTILE_DEVICE float consume_by(const Chosen& policy, Pipeline& pipeline, ConsumerWork work) const {
    const auto first_stage = Chosen::operands_at(kBarrierBytes + a_offset(work.first_block_row), kBarrierBytes);
    const int width = static_cast<unsigned>(work.cols + kColStep - 8) / kColStep;
    return policy.template start<kBlockAccumulators>(work, [&](auto&& cursor) HALFTILE_INLINE_LAMBDA {
      with_constant<kFirst, kLast>(width, [&](auto steps_across) HALFTILE_INLINE_LAMBDA {
        consume_width<kColStep* decltype(steps_across)::value, kBlockAccumulators>(policy, pipeline, work, cursor,
                                                                                   first_stage);
      });
    });
  }

  template <int kN, int kBlockAccumulators, class Chosen, class Cursor>
  HALFTILE_DEVICE void consume_width(const Chosen& policy, Pipeline& pipeline, ConsumerWork work, Cursor& cursor,
                                     typename Chosen::Operands first_stage) const {
    // Leaving a step in flight keeps the tensor cores fed, but holds its stage longer.
    constexpr int kInFlight = Chosen::kMayOverlap && kKBlocks == 1 ? 1 : 0;
    const Release release(multicast_, work);
    const int lead_threads = work.consumers * kWarpgroupThreads;
    constexpr bool kHasDeepStagesOfCodes = kFormats.a.is_quantized() && kKBlocks > 1;
    // There B's blocks lie at the instruction's width. A constant saves instructions that expanding has use for.
    const int b_block_bytes = kHasDeepStagesOfCodes ? kN * kLineBytes : b_.block_bytes();
    const auto own_stage = [&] { return first_stage.plus(pipeline.stage * pipeline.stage_bytes); };
    // After the last step it reads a stage that is not its own, and uses none of that.
    const auto look_ahead = [&](bool has_step) {
      if constexpr (Chosen::kLooksAhead) {
        if (has_step) pipeline.wait_until_full();
        policy.look_ahead(cursor, own_stage());
      }
    };
    // Promoting consumers need each other to keep the tensor cores busy.
    constexpr bool kStaggers = kInFlight || (Chosen::kLooksAhead && !kPromotes);
    Mbarrier previous{};
    look_ahead(true);
    HALFTILE_NO_UNROLL
    for (int step = 0; step < work.steps; ++step) {
      const auto operands = own_stage();
      const Mbarrier empty = pipeline.empty();
      if (kStaggers && work.follows && step + kLeadSteps == work.steps) named_barrier(kLeadBarrier, lead_threads);
      if constexpr (!Chosen::kLooksAhead) pipeline.wait_until_full();
      policy.template multiply<kN, kBlockAccumulators>(cursor, operands, b_block_bytes, step > 0);
      if (kStaggers && work.leads && step + 1 == work.steps) named_arrive(kLeadBarrier, lead_threads);
      pipeline.advance(work.every);
      look_ahead(step + 1 < work.steps);
      policy.template wait<kInFlight>(cursor);
      release(kInFlight ? previous : empty, step - kInFlight);
      if constexpr (kPromotes) policy.template promote_last<kN, kBlockAccumulators>(cursor);
      previous = empty;
    }
    if constexpr (kInFlight) {
      policy.template wait<0>(cursor);
      release(previous, work.steps - 1);
    }
  }

  Multicast multicast_;
  A a_;
  B b_;
  EvictFirst evict_first_;
  Policy policy_;
  std::conditional_t<kHasWarpMma, WarpMma<kFormats, kKBlocks>, NoWarpMma> warp_mma_;
  typename A::Maps a_maps_;
  typename B::Maps b_maps_;
};

}  // namespace halftile::gpu::hopper
