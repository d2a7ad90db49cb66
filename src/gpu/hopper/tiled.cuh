// The Hopper kernel for large products: persistent and warp-specialised, with one block on each SM.
//
// d = epilogue(a · b), with 32-bit accumulators that add in the order of K, so reruns give the same bits. d may be the
// addend. A tile has the variant's rows and any of its widths, which lets the host pick the size that loads all SMs
// evenly. The blocks of a cluster take neighbouring tiles, and multicast their loads.
//
//   warp 0         the producer, which fills the pipeline by TMA
//   warps 1 to 3   a store thread for each consumer, which moves its addend in and its results out by TMA
//   from warp 4    up to three consumer warpgroups, which divide the rows among them
#pragma once

#include "gpu/hopper/epilogue/tiled.cuh"
#include "gpu/hopper/epilogue/tiled_scales.cuh"
#include "gpu/hopper/schedulers.cuh"
#include "gpu/hopper/variants.hpp"

namespace halftile::gpu::hopper {

/// For one row of `kTiledVariants`.
template <int kIndex>
class TiledKernel {
  static constexpr Variant kVariant = kTiledVariants[kIndex];
  static constexpr int kRows = kVariant.rows;
  static constexpr int kConsumers = tiled::consumers(kRows);
  static constexpr int kConsumerBlocks = tiled::consumer_blocks(kRows);
  using Loop = Mainloop<kVariant.formats, kConsumerBlocks, 1, kVariant.promotes>;
  static constexpr bool kIsQuantized = kVariant.formats.a.is_quantized();

 public:
  static constexpr int kThreads = (1 + kConsumers) * kWarpgroupThreads;

  TiledKernel(const Problem& problem, const Config& config, const Schedule& schedule, int first_wave)
      : pipeline_{config.stages, stage_bytes(problem, kRows, config.cols, 1)},
        scheduler_(problem, config, schedule, first_wave),
        triggers_pdl_early_(schedule.options.triggers_pdl_early),
        steps_(static_cast<int>(ceil_div(problem.k(), Loop::kStepDepth))),
        steps_mod_stages_(steps_ % config.stages),
        mainloop_(problem, config, schedule.options.evict_first),
        epilogue_(problem, config, pipeline_.bytes()),
        scales_(problem, config, epilogue_.shared_bytes()) {}

  [[nodiscard]] kernel::Grid grid() const {
    return {scheduler_.blocks(), epilogue_.shared_bytes() + kConsumers * scales_.table_bytes()};
  }

  /// The roles share no code after they part. Code that both register budgets reach, even a `trap`, makes ptxas spill
  /// and serialise the main loop, which it reports as C7512.
  HALFTILE_DEVICE void operator()() const {
    declare_accumulators<kVariant.formats.b.element == DType::int8>();
    const int warp = warp_index();
    if (warp < kWarpgroupThreads / 32) {
      if constexpr (kConsumers > 1) shrink_registers<kProducerRegisters>();
      if (warp > 0 && elect_one()) set_up(warp);
      // Every warp arrives at this same point of its work, and waits. One that exits in between can hang the barrier,
      // and so, under compute-sanitizer, can one that arrives before work that the others need.
      if (scheduler_.has_clusters()) cluster_arrive();
      if (warp == 0) {
        produce();
      } else {
        wait_to_start();
        if (warp <= kConsumers && lane_index() == 0) store(warp - 1);
      }
      warp_barrier();
    } else {
      if (scheduler_.has_clusters()) cluster_arrive();
      wait_to_start();
      if constexpr (kConsumers > 1) grow_registers<(kAllRegisters - kProducerRegisters) / kConsumers>();
      consume(warp / 4 - 1);
    }
  }

 private:
  /// Of one thread of each warpgroup: what the launch gives them, in multiples of 8.
  static constexpr int kAllRegisters = 65536 / kThreads / 8 * 8 * (1 + kConsumers);
  /// The taller tiles' consumers need all that the first warpgroup can spare.
  static constexpr int kProducerRegisters = kRows == 256 ? 24 : kRows == 192 ? 32 : 40;

  /// Warps 1 to 3 do this while the producer works out its first addresses.
  HALFTILE_DEVICE void set_up(int warp) const {
    if (warp == 1) {
      pipeline_.init(kConsumers * scheduler_.peers());
    } else if (warp == 2) {
      epilogue_.init();
    } else {
      mainloop_.prefetch_maps();
    }
    Mbarrier::publish();
  }

  /// No peer loads into a block, or arrives on its mbarriers, before those are ready. PDL lets all up to here overlap
  /// the kernel before, whose memory is not touched until it has finished.
  HALFTILE_DEVICE void wait_to_start() const {
    scheduler_.has_clusters() ? cluster_wait() : named_barrier(0, kThreads);
    kernel::wait_for_earlier_kernels();
    // The next kernel's blocks need whole SMs, and follow as each of these exits.
    if (triggers_pdl_early_) kernel::allow_next_kernel();
  }

  HALFTILE_DEVICE void produce() const {
    Pipeline pipeline = pipeline_;
    bool started = false;
    const auto wait = [&] {
      if (!started) wait_to_start();
      started = true;
    };
    scheduler_.for_each_tile(0, [&](ConsumerTile tile) {
      mainloop_.template produce<kRows / kBlockRows, true>(pipeline, WorkTile{tile.corner, 0, steps_}, wait);
      epilogue_.take_stages(pipeline);
    });
    if (scheduler_.has_clusters()) pipeline.drain();
  }

  HALFTILE_DEVICE void consume(int consumer) const {
    Pipeline pipeline = pipeline_;
    Phases phases;
    const bool staggers = kConsumers > 1 && pipeline.stages > kLeadSteps && steps_ >= pipeline.stages;
    scheduler_.for_each_tile(consumer, [&](ConsumerTile tile) HALFTILE_INLINE_LAMBDA {
      // They are loaded early to hide the wait, if the main loop has the registers to spare.
      constexpr bool kLoadsLate = kIsQuantized && kConsumerBlocks > 1;
      const auto load_terms = [&] { return std::pair(epilogue_.load_bias(tile), scales_.load(tile)); };
      const auto early = kLoadsLate ? decltype(load_terms()){} : load_terms();
      const ConsumerWork work{.first_block_row = consumer * kConsumerBlocks,
                              .cols = tile.cols,
                              .steps = steps_,
                              .leads = staggers && consumer == 0,
                              .follows = staggers && consumer > 0,
                              .consumers = kConsumers,
                              .corner = tile.corner,
                              .tokens = scales_.table(consumer)};
      const float factor = mainloop_.template consume<kVariant>(pipeline, work);
      const auto [bias, scales] = kLoadsLate ? load_terms() : early;
      epilogue_.write(consumer, tile, bias, scales_.share(scales, factor, work.tokens, tile.cols), phases);
      if constexpr (kVariant.promotes) work.tokens.barrier();  // The next main loop may write to the table.
      pipeline.advance(epilogue_.reused_stages());
    });
    kernel::allow_next_kernel();  // This late, its blocks find the SMs free and keep their order.
  }

  HALFTILE_DEVICE void store(int consumer) const {
    Pipeline pipeline = pipeline_;
    Phases phases;
    scheduler_.for_each_tile(consumer, [&](ConsumerTile tile) {
      pipeline.advance(steps_mod_stages_);
      epilogue_.store(consumer, tile, pipeline, phases);
      pipeline.advance(epilogue_.reused_stages());
    });
    wait_for_tma_store_reads();  // Shared memory vanishes with the block.
  }

  Pipeline pipeline_;
  PersistentScheduler<kRows> scheduler_;
  bool triggers_pdl_early_;
  int steps_;
  int steps_mod_stages_;
  Loop mainloop_;
  TiledEpilogue<kVariant> epilogue_;
  std::conditional_t<kIsQuantized, TiledScales<kVariant>, NoTiledScales> scales_;
};

}  // namespace halftile::gpu::hopper
