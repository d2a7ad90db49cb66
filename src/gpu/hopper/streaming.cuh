// The Hopper kernel for few columns or few tiles, where the time goes into reading A once.
//
// d = epilogue(a · b), with 32-bit accumulators. d may be the addend. A block takes one tile of 64 or 128 rows, so that
// even a small A spreads over all SMs. With 128 rows each consumer has its own; with 64 they take turns along K. The
// blocks of a cluster take neighbouring tiles and multicast their loads, or split a tile's K, or both. Partial sums are
// added in a fixed order, so reruns give the same bits.
//
// With a gate, d = epilogue(a · b) * (up · b), and the consumers have the same 64 rows of one weight each.
//
//   warps 0 to 7   two consumer warpgroups
//   warp 8         the producer, which fills the pipeline by TMA
#pragma once

#include "gpu/hopper/epilogue/gate.cuh"
#include "gpu/hopper/epilogue/streaming.cuh"
#include "gpu/hopper/epilogue/streaming_scales.cuh"
#include "gpu/hopper/schedulers.cuh"
#include "gpu/hopper/tile_weights.cuh"

namespace halftile::gpu::hopper {

/// For one row of `kStreamingVariants`.
template <int kIndex, bool kIsGated>
class StreamingKernel {
  static constexpr Variant kVariant = kStreamingVariants[kIndex];
  static constexpr int kMaxCols = kVariant.max_cols;
  static constexpr int kConsumerThreads = streaming::kConsumers * kWarpgroupThreads;
  static constexpr int kKBlocks = streaming::k_blocks(kVariant.formats, kMaxCols);
  static constexpr bool kIsNarrow = kVariant.formats.a.is_quantized() && kMaxCols <= streaming::kNarrowCols;
  /// Into L2, while the kernel before ends. That keeps DRAM busy between the two. More would hold up that kernel.
  static constexpr int kPrefetchedSteps = kIsNarrow ? 4 : 0;
  using Weights = TileWeights<kIsGated>;
  using Loop =
      Mainloop<kVariant.formats, 1, kKBlocks, kVariant.promotes, WeightsLoader<kVariant.formats, kKBlocks, kIsGated>>;
  using Scales = StreamingScales<kVariant.formats>;
  using Result = Element<kVariant.result>;
  using Epilogue =
      std::conditional_t<kIsGated, GateEpilogue<Result, kConsumerThreads>, StreamingEpilogue<Result, kConsumerThreads>>;

 public:
  static constexpr int kThreads = kConsumerThreads + 32;
  /// The narrow tiles of quantised products leave the registers for it, if the compiler is told.
  static constexpr int kResidentBlocks = kIsNarrow ? 2 : 1;

  StreamingKernel(const Problem& problem, const Config& config, LaunchOptions options)
      : pipeline_{config.stages, stage_bytes(problem, config.rows, config.cols, kKBlocks)},
        scheduler_(problem, tile_of_d(config), Loop::kStepDepth),
        reduction_(kVariant.formats, config, pipeline_.bytes()),
        triggers_pdl_early_(options.triggers_pdl_early),
        weights_(problem),
        mainloop_(problem, config, options.evict_first),
        epilogue_(problem, part(), reduction_.buffer()),
        scales_(problem, shared_bytes(config) - streaming::table_bytes(kVariant.formats)) {}

  [[nodiscard]] kernel::Grid grid(const Config& config) const { return {scheduler_.blocks(), shared_bytes(config)}; }

  HALFTILE_DEVICE void operator()() const {
    declare_accumulators<kVariant.formats.b.element == DType::int8>();
    const int warp = warp_index();
    // The producer has its addresses to work out meanwhile.
    if (warp < 2 && elect_one()) warp == 0 ? init_barriers() : mainloop_.prefetch_maps();
    if (starts_with_cluster_barrier()) cluster_arrive();
    if (warp == kConsumerThreads / 32) {
      produce();
    } else {
      consume(warp);
    }
  }

 private:
  static Config tile_of_d(Config config) {
    config.rows /= Weights::kCount;
    return config;
  }

  [[nodiscard]] int shared_bytes(const Config& config) const {
    return streaming::shared_bytes(kVariant.formats, pipeline_.bytes(), reduction_.shape(), config.splits);
  }

  /// No peer writes into a block, or arrives on its mbarriers, before a cluster barrier has shown that those are ready.
  [[nodiscard]] HALFTILE_DEVICE bool starts_with_cluster_barrier() const {
    return scheduler_.multicasts() || reduction_.has_own_buffer();
  }

  /// Of A in a tile.
  [[nodiscard]] HALFTILE_DEVICE int rows() const { return kIsGated ? 2 * kBlockRows : scheduler_.tile().row; }

  /// The size of what one block finishes.
  [[nodiscard]] HALFTILE_HOST_DEVICE Position part() const {
    return {reduction_.rows() / Weights::kCount, scheduler_.tile().col};
  }

  HALFTILE_DEVICE void init_barriers() const {
    pipeline_.init((rows() >> 6) * scheduler_.multicast().peers());
    reduction_.init();
    Mbarrier::publish();
  }

  HALFTILE_DEVICE void produce() const {
    if (scheduler_.multicasts()) {
      load<true>();
    } else {
      load<false>();
      if (reduction_.has_own_buffer()) cluster_wait();
    }
    if (scheduler_.splits_k()) reduction_.wait_for_buffers();
  }

  template <bool kMulticasts>
  HALFTILE_DEVICE void load() const {
    const auto wait = [] {
      kMulticasts ? cluster_wait() : named_barrier(0, kThreads);  // The mbarriers are ready.
      kernel::wait_for_earlier_kernels();
    };
    Pipeline pipeline = pipeline_;
    const typename Weights::Work work{scheduler_.work(), weights_};
    if (rows() == kBlockRows) {
      mainloop_.template produce<1, kMulticasts>(pipeline, work, wait, kPrefetchedSteps);
    } else {
      mainloop_.template produce<2, kMulticasts>(pipeline, work, wait, kPrefetchedSteps);
    }
    if (kIsNarrow && triggers_pdl_early_) kernel::allow_next_kernel();  // So that it can prefetch in its turn.
  }

  HALFTILE_DEVICE void consume(int warp) const {
    if (!scheduler_.multicasts()) named_barrier(0, kThreads);  // The mbarriers are ready.

    // Every address is worked out before the main loop, while the first loads are on their way.
    const SplitKScheduler::Work work = scheduler_.work();
    const Position tile = scheduler_.tile();
    const int consumer = warp >> 2;
    // With one block of rows, the consumers take turns: each has every second stage, from the one numbered `turn`.
    const int every = rows() == kBlockRows ? streaming::kConsumers : 1;
    const int turn = every == 1 ? 0 : consumer;
    const auto own_steps = [&](int steps) { return every == 1 ? steps : (steps + 1 - turn) >> 1; };
    const int steps = own_steps(work.steps);
    const auto destination = reduction_.destination(Weights::fragment_row(warp - 4 * turn), work.split * every + turn);
    const Position corner{work.corner.row + work.split * part().row, work.corner.col};
    auto cursor = epilogue_.start(corner, reduction_.buffer());
    if (starts_with_cluster_barrier()) cluster_wait();
    if (scheduler_.splits_k() && thread_index() == 0) reduction_.expect_from_others(every, tile.col);
    Pipeline pipeline = pipeline_;
    pipeline.stage = turn;
    const ConsumerWork own{.first_block_row = consumer - turn,
                           .cols = tile.col,
                           .steps = steps,
                           .every = every,
                           .unreleased_steps = steps - max(own_steps(work.steps - pipeline.stages), 0),
                           .corner = {work.corner.row + (kIsGated ? 0 : consumer - turn) * kBlockRows, work.corner.col},
                           .first_step = work.first_step + turn,
                           .tokens = scales_.table(consumer),
                           .bands = {.offsets = {weights_.offset(consumer)}}};
    // All loads go out together, ahead of the stages. One that follows another would wait behind all of those.
    kernel::wait_for_earlier_kernels();
    // int4 has no register to spare for its scales, but its main loop brings them into L1.
    constexpr bool kLoadsLate = kVariant.formats.a.element == DType::int4;
    const auto load_scales = [&] { return scales_.load(own, corner, weights_); };
    const auto early = kLoadsLate ? decltype(load_scales()){} : load_scales();
    epilogue_.load_terms(cursor);
    const float factor = mainloop_.template consume<kVariant>(pipeline, own);
    if (triggers_pdl_early_) kernel::allow_next_kernel();

    const auto scales = kLoadsLate ? load_scales() : early;
    reduction_.template gather<kMaxCols>(destination, scheduler_, work.split, steps > 0,
                                         scales_.before_reduction(scales, factor));
    if constexpr (Scales::kAddsUp) scales_.add_up(reduction_, tile.col);
    const int partials = Scales::kAddsUp ? 1 : reduction_.shape().partials;
    epilogue_.finish(cursor, corner, reduction_.buffer(), partials, reduction_.shape().partial_bytes);
  }

  Pipeline pipeline_;
  SplitKScheduler scheduler_;
  SplitKReduction reduction_;
  bool triggers_pdl_early_;
  Weights weights_;
  Loop mainloop_;
  Epilogue epilogue_;
  Scales scales_;
};

}  // namespace halftile::gpu::hopper
