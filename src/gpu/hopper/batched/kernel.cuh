// The Hopper kernel for several products in one launch: a batch, groups of tokens, a gate, or groups with a gate.
//
// Each member is d = epilogue(a · b), or with a gate epilogue(a · b) * (up · b), with 32-bit accumulators that add in a
// fixed order, rounded once to a 16-bit d. It is persistent and warp-specialised like the tiled kernel, and has its
// main loop. But only the device knows the groups, so a scheduler finds the tiles, and each runs at a width of its own.
//
//   warp 0         the producer, which fills the pipeline by TMA
//   warps 1 and 2  a store thread for each consumer
//   warp 3         the scheduler, which runs a few tiles ahead of the others
//   from warp 4    two consumer warpgroups
#pragma once

#include "gpu/hopper/batched/pair_epilogue.cuh"
#include "gpu/hopper/batched/result_maps.cuh"
#include "gpu/hopper/batched/scheduler.cuh"
#include "gpu/hopper/epilogue/boxes.cuh"
#include "gpu/hopper/epilogue/tiled_scales.cuh"

namespace halftile::gpu::hopper::batched {

/// For one row of `kBatchedVariants`.
template <int kIndex>
class BatchedKernel {
  static constexpr BatchedVariant kBatched = kBatchedVariants[kIndex];
  static constexpr Variant kVariant = kBatched;
  static constexpr int kConsumerBlocks = tiled::consumer_blocks(kVariant.rows);
  static constexpr bool kIsQuantized = kVariant.formats.a.is_quantized();
  static constexpr bool kIsStreaming = kBatched.is_streaming();
  using Loop = Mainloop<kVariant.formats, kConsumerBlocks, kBatched.k_blocks, kVariant.promotes,
                        MemberLoaderA<kBatched>, MemberLoaderB<kBatched>>;
  using Buffers = BoxBuffers<kConsumers>;

 public:
  static constexpr int kThreads = (1 + kConsumers) * kWarpgroupThreads;
  static constexpr int kResidentBlocks = kBatched.resident_blocks();

  BatchedKernel(const Chip& chip, const Problem& problem, const Config& config)
      : BatchedKernel(problem, config, {chip, problem, kBatched, config}, order_of(chip, problem, config),
                      aligned_result(problem).value()) {}

  [[nodiscard]] kernel::Grid grid() const {
    return {scheduler_.blocks(), buffers_.shared_bytes() + kConsumers * scales_.table_bytes()};
  }

  /// As in the tiled kernel, the roles share no code after they part.
  HALFTILE_DEVICE void operator()() const {
    declare_accumulators<kVariant.formats.b.element == DType::int8>();
    const int warp = warp_index();
    if (warp < kWarpgroupThreads / 32) {
      shrink_registers<kProducerRegisters>();
      if (warp > 0 && elect_one()) set_up(warp);
      const bool guesses = kIsStreaming && warp == 2 && scheduler_.is_grouped();
      if (warp == 3 || guesses) {
        schedule(guesses);
      } else {
        wait_for_barriers();
      }
      if (warp == 0) {
        produce();
      } else if (warp <= kConsumers && lane_index() == 0) {
        store(warp - 1);
      }
      warp_barrier();
    } else {
      if (warp == 4 && elect_one()) mainloop_.prefetch_maps();
      wait_for_barriers();
      grow_registers<(kAllRegisters - kProducerRegisters) / kConsumers>();
      consume(warp / 4 - 1);
    }
  }

 private:
  /// Of one thread of each warpgroup: what the launch gives them, in multiples of 8.
  static constexpr int kAllRegisters = 65536 / (kThreads * kResidentBlocks) / 8 * 8 * (1 + kConsumers);
  static constexpr int kProducerRegisters = kVariant.rows == 256 ? 24 : kResidentBlocks > 1 ? 32 : 40;

  BatchedKernel(const Problem& problem, const Config& config, const SharedMemory& memory, const Order& order,
                const AlignedResult& result)
      : pipeline_{config.stages, memory.stage_bytes},
        pairing_(problem, config),
        steps_(static_cast<int>(ceil_div(problem.k(), Loop::kStepDepth))),
        steps_mod_stages_(steps_ % config.stages),
        prefetched_steps_(order.prefetched_depth / Loop::kStepDepth),
        buffers_(memory.buffers(config.stages), config, pipeline_.bytes()),
        scheduler_(problem, config, order, column_grain(result, kBatched)),
        mainloop_(problem, config, order.evict_first),
        box_epilogue_(problem.epilogue, result.column_major),
        pair_epilogue_(problem),
        scales_(problem, config, buffers_.shared_bytes()),
        results_(problem.batch, result) {}

  [[nodiscard]] HALFTILE_DEVICE bool takes_turns() const { return kIsStreaming && pairing_.takes_turns; }
  [[nodiscard]] HALFTILE_DEVICE bool exchanges() const { return kConsumerBlocks == 1 && pairing_.exchanges; }

  /// Of a consumer's rows, from the tile's.
  [[nodiscard]] HALFTILE_DEVICE int first_row(int consumer) const {
    return exchanges() ? 0 : consumer * pairing_.result_rows / kConsumers;
  }

  HALFTILE_DEVICE void set_up(int warp) const {
    if (warp == 1) {
      pipeline_.init((takes_turns() ? 1 : kConsumers) * scheduler_.peers());
    } else if (warp == 2) {
      buffers_.init();
      results_.prefetch();
    } else {
      TileQueue::init(kConsumers);
    }
    Mbarrier::publish();
  }

  /// No peer loads into a block, or arrives on its mbarriers, before those are ready.
  HALFTILE_DEVICE void wait_for_barriers() const {
    if (!scheduler_.has_clusters()) return named_barrier(0, kThreads);
    cluster_arrive();
    cluster_wait();
  }

  /// Only the device knows the groups, and only once the kernel before has ended. But that one seldom writes them, so
  /// a second warp `guesses` the first tile meanwhile, and prefetches its weights. It also warms the code.
  HALFTILE_DEVICE void schedule(bool guesses) const {
    const bool waits_first = scheduler_.is_grouped();
    if (waits_first) wait_for_barriers();
    if (waits_first && !guesses) kernel::wait_for_earlier_kernels();
    TileQueue queue;
    const int end = scheduler_.for_each_tile([&](MemberTile tile, std::int64_t offset) {
      if constexpr (expands_a(kVariant.formats)) {
        const auto of_lane = [&](int array) { return __shfl_sync(~0U, offset, array); };
        const MemberWork work(tile, of_lane, steps_, pairing_.is_gated);
        if (guesses) {
          with_blocks(
              [&](auto blocks) { mainloop_.template prefetch<decltype(blocks)::value>(work, prefetched_steps_); });
          return false;
        }
        if (!queue.is_first()) prefetch_scales(work);
      }
      const bool waits_now = queue.is_first() && !waits_first;
      queue.push(tile, offset);
      if (waits_now) wait_for_barriers();
      return true;
    });
    if (guesses) return;
    queue.push({}, 0);
    if (scheduler_.is_grouped()) results_.clear_from(end, scheduler_.blocks());
    kernel::commit_copies();
    kernel::wait_for_copies<0>();
  }

  /// Brings into L1 what a main loop reads before its first step. From L2 that would wait behind the loads of TMA,
  /// which by then are some stages ahead. Eight lanes take each block of rows.
  HALFTILE_DEVICE void prefetch_scales(const MemberWork& work) const {
    const int block = lane_index() / 8 % (kConsumers * kConsumerBlocks);
    const auto row = static_cast<int>(work.band(block)) * kBlockRows + lane_index() % 8 * 8;
    kernel::wait_for_earlier_kernels();
    mainloop_.policy().prefetch_rows(work.weight(block), row, TileQueue::kSpareWords + 4 * lane_index());
  }

  /// Calls `body` with a tile's blocks of rows as a constant.
  template <class Body>
  HALFTILE_DEVICE void with_blocks(Body body) const {
    constexpr int kBlocks = kVariant.rows / kBlockRows;
    with_constant<(kIsStreaming ? 1 : kBlocks), kBlocks>(takes_turns() ? 1 : kBlocks, body);
  }

  HALFTILE_DEVICE void produce() const {
    Pipeline pipeline = pipeline_;
    HALFTILE_NO_UNROLL
    for (TileQueue queue; queue.wait(); queue.advance()) {
      const MemberWork work(
          queue.tile(), [&](int array) { return queue.offset(array); }, steps_, pairing_.is_gated);
      const int prefetched = kIsStreaming && queue.is_first() && !scheduler_.is_grouped() ? prefetched_steps_ : 0;
      with_blocks([&](auto blocks) {
        mainloop_.template produce<decltype(blocks)::value, !kIsStreaming>(
            pipeline, work, [] { kernel::wait_for_earlier_kernels(); }, prefetched);
      });
      if constexpr (!kIsStreaming) buffers_.take_stages(pipeline);
    }
    kernel::allow_next_kernel();
    if (scheduler_.has_clusters()) pipeline.drain();
  }

  /// A consumer's part of the tile at the head of the queue.
  [[nodiscard]] HALFTILE_DEVICE ConsumerTile own_tile(const TileQueue& queue, int consumer) const {
    const MemberTile tile = queue.tile();
    const Bands bands{pairing_.is_gated ? 0 : kBlockRows,
                      {queue.offset(kConsumerBlocks == 1 ? consumer : Batch::kA), queue.offset(Batch::kUp)}};
    return {{tile.corner.row + first_row(consumer), tile.corner.col}, round_up(tile.cols, 8), 0, bands};
  }

  /// A consumer that takes turns keeps to every second stage, so its first step of a tile depends on those before.
  [[nodiscard]] HALFTILE_DEVICE ConsumerWork own_work(const ConsumerTile& tile, int consumer, int turn) const {
    const bool staggers = !exchanges() && pipeline_.stages > kLeadSteps && steps_ >= pipeline_.stages;
    return {.first_block_row = takes_turns() ? 0 : consumer * kConsumerBlocks,
            .cols = tile.cols,
            .steps = takes_turns() ? (steps_ + 1 - turn) >> 1 : steps_,
            .every = takes_turns() ? kConsumers : 1,
            .leads = staggers && consumer == 0,
            .follows = staggers && consumer > 0,
            .consumers = kConsumers,
            .corner = tile.corner,
            .first_step = takes_turns() ? turn : 0,
            .tokens = scales_.table(consumer),
            .bands = tile.bands};
  }

  HALFTILE_DEVICE void consume(int consumer) const {
    Pipeline pipeline = pipeline_;
    if (takes_turns()) pipeline.stage = consumer;
    Phases phases;
    kernel::wait_for_earlier_kernels();
    HALFTILE_NO_UNROLL
    for (TileQueue queue; queue.wait(); queue.advance()) {
      // They are loaded early to hide the wait, if the main loop has the registers to spare.
      constexpr bool kLoadsLate = kIsQuantized && (kConsumerBlocks > 1 || kResidentBlocks > 1);
      const auto load_terms = [&] {
        const ConsumerTile tile = own_tile(queue, consumer);
        return std::pair(box_epilogue_.load_bias(tile, queue.offset(Batch::kBias)), scales_.load(tile));
      };
      const auto early = kLoadsLate ? decltype(load_terms()){} : load_terms();
      const ConsumerWork work = own_work(own_tile(queue, consumer), consumer, (consumer + queue.count() * steps_) % 2);
      const float factor = mainloop_.template consume<kVariant>(pipeline, work);

      const auto [bias, scales] = kLoadsLate ? load_terms() : early;
      const ConsumerTile tile = own_tile(queue, consumer);
      const auto scale = scales_.share(scales, factor, work.tokens, tile.cols);
      phases.wait(Buffers::ready(consumer));
      if (pairing_.is_gated || takes_turns()) {
        pair_epilogue_.write(consumer, tile.cols, bias.pairs[0], scale);
      } else {
        box_epilogue_.write(consumer, tile, bias, scale);
      }
      if constexpr (kVariant.promotes) work.tokens.barrier();  // The next main loop may write to the table.
      if constexpr (!kIsStreaming) pipeline.advance(buffers_.counts().reused_stages);
    }
  }

  HALFTILE_DEVICE void store(int consumer) const {
    Pipeline pipeline = pipeline_;
    Phases phases;
    kernel::wait_for_earlier_kernels();
    HALFTILE_NO_UNROLL
    for (TileQueue queue; queue.wait(); queue.advance()) {
      const MemberTile tile = queue.tile();
      const int across = ceil_div(tile.cols, tiled::kBoxCols);
      const Position corner{tile.corner.row + first_row(consumer), tile.corner.col};
      const TileBoxes boxes = exchanges()
                                  ? TileBoxes{corner, across, round_up(across, 2), consumer, 2}
                                  : TileBoxes{corner, across, pairing_.is_gated ? across : kConsumerBlocks * across};
      pipeline.advance(steps_mod_stages_);
      store_boxes(buffers_, consumer, MemberResultMaps::Boxes{boxes, results_, queue}, pipeline, phases);
      pipeline.advance(buffers_.counts().reused_stages);
      queue.release();
    }
    wait_for_tma_store_reads();  // Shared memory vanishes with the block.
  }

  Pipeline pipeline_;
  Pairing pairing_;
  int steps_;
  int steps_mod_stages_;
  int prefetched_steps_;
  Buffers buffers_;
  MemberScheduler scheduler_;
  Loop mainloop_;
  BoxEpilogue<kVariant> box_epilogue_;
  PairEpilogue<kBatched> pair_epilogue_;
  std::conditional_t<kIsQuantized, TiledScales<kVariant>, NoTiledScales> scales_;
  MemberResultMaps results_;
};

}  // namespace halftile::gpu::hopper::batched
