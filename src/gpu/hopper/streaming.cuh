// The Hopper kernel for few columns or few tiles, where the time goes into reading A once.
//
// d = epilogue(a · b), with f32 sums. A block takes one tile of 64 or 128 rows, so that even a small A spreads over all
// SMs. With 128 rows each consumer has its own; with 64 they take turns along K. The blocks of a cluster take
// neighbouring tiles and share their loads, or split a tile's K, or both. Partial sums meet in shared memory and are
// added in a fixed order, so reruns give the same bits.
#pragma once

#include <algorithm>
#include <bit>

#include "gpu/hopper/chunk_writer.cuh"
#include "gpu/hopper/fragments.cuh"
#include "gpu/hopper/pipeline.cuh"

namespace halftile::gpu::hopper {

template <class T, Layout kLayoutA, Layout kLayoutB>
class StreamingKernel {
 public:
  static constexpr int kConsumerThreads = streaming::kConsumers * kWarpgroupThreads;
  static constexpr int kThreads = kConsumerThreads + 32;

  StreamingKernel(const Problem& problem, const Config& config, ReadOnce read_once, bool lets_next_start)
      : ring_{config.stages, stage_bytes(problem, config.rows, config.cols, streaming::kKBlocks)},
        tile_{config.rows, config.cols},
        clusters_(problem, config),
        fast_side_(std::min(clusters_.down, clusters_.across)),
        neighbours_(config.sharers),
        sharer_bits_(std::countr_zero<unsigned>(config.sharers.count())),
        steps_(static_cast<int>(ceil_div(problem.k(), streaming::kKBlocks * kSide))),
        split_bits_(std::countr_zero<unsigned>(config.splits)),
        meeting_(config.rows, config.cols, config.splits),
        lets_next_start_(lets_next_start),
        own_inbox_(streaming::has_own_inbox(ring_.bytes(), meeting_, config.splits)),
        inbox_{kBarrierBytes + (own_inbox_ ? ring_.bytes() : 0), fragment_column_bytes(meeting_.strips)},
        operands_(problem, config, read_once),
        chunk_writer_(problem, part(), inbox_),
        epilogue_(epilogue_of(problem)) {}

  [[nodiscard]] kernel::Grid grid() const {
    return {clusters_.count() << (sharer_bits_ + split_bits_),
            streaming::shared_bytes(ring_.bytes(), meeting_, 1 << split_bits_)};
  }

  HALFTILE_DEVICE void operator()() const {
    declare_sums();
    const int warp = warp_index();
    // The producer has its addresses to work out meanwhile.
    if (warp < 2 && elect_one()) warp == 0 ? init_barriers() : operands_.prefetch_maps();
    if (meets_at_start()) cluster_arrive();
    if (warp == kConsumerThreads / 32) {
      produce();
    } else {
      consume(warp);
    }
  }

 private:
  /// What a block multiplies.
  struct Work : Stretch {
    int rank;  ///< Among the blocks that split the tile's K.
  };

  /// The grid runs along the side with fewer clusters first. Successive blocks go to different groups of SMs, so a
  /// group then sees few different parts of one operand, and its reads of them are merged on the way to L2.
  [[nodiscard]] HALFTILE_DEVICE Work work() const {
    const int cluster = kernel::block_index() >> (sharer_bits_ + split_bits_);
    const int rank = cluster_rank() >> sharer_bits_;
    const auto slow = static_cast<int>(fast_side_.quotient(cluster));
    const auto fast = static_cast<int>(fast_side_.remainder(cluster));
    const Position at =
        neighbours_.tile_in(clusters_.down < clusters_.across ? Position{fast, slow} : Position{slow, fast});
    const int first = rank * steps_ >> split_bits_;
    return {{{at.row * tile_.row, at.col * tile_.col}, first, ((rank + 1) * steps_ >> split_bits_) - first}, rank};
  }

  static HALFTILE_DEVICE Mbarrier inbox_full() { return {Ring::kBarriersEnd}; }
  [[nodiscard]] HALFTILE_DEVICE bool is_split() const { return split_bits_ > 0; }
  [[nodiscard]] HALFTILE_DEVICE bool shares() const { return sharer_bits_ > 0; }
  /// Nobody writes into a block, or arrives in it, before the cluster has met and so has its mbarriers ready.
  [[nodiscard]] HALFTILE_DEVICE bool meets_at_start() const { return shares() || own_inbox_; }
  /// The size of what one block finishes.
  [[nodiscard]] HALFTILE_HOST_DEVICE Position part() const { return {16 * meeting_.strips, tile_.col}; }

  HALFTILE_DEVICE void init_barriers() const {
    ring_.init((tile_.row >> 6) * neighbours_.count());
    inbox_full().init(1);
    Mbarrier::publish();
  }

  HALFTILE_DEVICE void produce() const {
    if (shares()) {
      load<true>();
    } else {
      load<false>();
      if (own_inbox_) cluster_wait();
    }
    if (is_split()) wait_for_inboxes();
  }

  template <bool kShares>
  HALFTILE_DEVICE void load() const {
    const auto wait = [] {
      kShares ? cluster_wait() : named_barrier(0, kThreads);  // The mbarriers are ready.
      kernel::wait_for_earlier_kernels();
    };
    Ring ring = ring_;
    const Work mine = work();
    if (tile_.row == kSide) {
      operands_.template produce<1, kShares>(ring, mine, wait);
    } else {
      operands_.template produce<2, kShares>(ring, mine, wait);
    }
  }

  /// Waits until nobody in the cluster reads the stages that an inbox takes the place of. Every warp takes part.
  HALFTILE_DEVICE void wait_for_inboxes() const {
    if (own_inbox_) return;
    cluster_arrive();
    cluster_wait();
  }

  HALFTILE_DEVICE void consume(int warp) const {
    if (!shares()) named_barrier(0, kThreads);
    const Work mine = work();
    const int consumer = warp >> 2;
    const int every = tile_.row == kSide ? streaming::kConsumers : 1;
    const int turn = every == 1 ? 0 : consumer;
    const auto my_share = [&](int steps) { return every == 1 ? steps : (steps + 1 - turn) >> 1; };
    const int steps = my_share(mine.steps);
    const int set_bytes = meeting_.set_bytes;
    const int strip = warp - 4 * turn;
    const Destination destination{
        inbox_.lane_offset(strip & (meeting_.strips - 1), 0) + (mine.rank * every + turn) * set_bytes,
        strip >> (__ffs(meeting_.strips) - 1)};
    const Position corner{mine.corner.row + mine.rank * part().row, mine.corner.col};
    typename decltype(chunk_writer_)::Cursor cursor{};
    kernel::wait_for_earlier_kernels();
    if (chunk_writer_.applies()) cursor = chunk_writer_.start(corner, inbox_);

    if (meets_at_start()) cluster_wait();
    if (is_split() && thread_index() == 0) {
      inbox_full().arrive_expecting((meeting_.partials - every) * part().row * part().col * sizeof(float));
    }
    Ring ring = ring_;
    ring.stage = turn;
    operands_.template consume<1, streaming::kMaxCols>(ring,
                                                       {.first_block_row = consumer - turn,
                                                        .cols = tile_.col,
                                                        .steps = steps,
                                                        .every = every,
                                                        .kept_steps = steps - my_share(mine.steps - ring.stages)});
    if (lets_next_start_) kernel::allow_next_kernel();
    send_sums(destination, mine.rank, steps > 0);

    if (is_split()) inbox_full().wait(0);
    if (chunk_writer_.applies()) return chunk_writer_.finish(cursor, meeting_.partials, set_bytes, epilogue_.terms());
    epilogue_.finish_tile<kConsumerThreads>(
        corner.row, corner.col, part(), thread_index(), [&](Position at, auto& values) {
          ParkedFragments::read(inbox_.offset(at), epilogue_.runs_down(), meeting_.partials, set_bytes, values);
        });
  }

  /// Where a lane's sums are parked, in the block that finishes its warp's strip.
  struct Destination {
    int offset;
    int rank;
  };

  HALFTILE_DEVICE void send_sums(Destination to, int rank, bool has_sums) const {
    if (is_split()) {
      wait_for_inboxes();
    } else {
      named_barrier(1, kConsumerThreads);  // The inbox takes the place of stages that others may still be reading.
    }
    if (to.rank == rank) {
      for_each_fragment(to.offset, has_sums, [](int offset, const auto& sums) { kernel::store_shared(offset, sums); });
    } else {
      const int block = cluster_rank() + (to.rank - rank) * neighbours_.sharers().count();
      for_each_fragment(to.offset, has_sums,
                        [&](int offset, const auto& sums) { store_remote(offset, block, sums, inbox_full()); });
    }
    named_barrier(1, kConsumerThreads);
  }

  template <int kCol = 0, class Body>
  HALFTILE_DEVICE void for_each_fragment(int offset, bool has_sums, Body body) const {
    constexpr int kFirst = kCol / 2;
    kernel::Chunk<float> sums{
        {read_sum<kFirst>(), read_sum<kFirst + 1>(), read_sum<kFirst + 2>(), read_sum<kFirst + 3>()}};
    if (!has_sums) sums = {};
    body(offset, sums);
    if constexpr (kCol + 8 < streaming::kMaxCols) {
      if (kCol + 8 < tile_.col) for_each_fragment<kCol + 8>(offset + inbox_.column_bytes, has_sums, body);
    }
  }

  Ring ring_;
  Position tile_;
  Cover clusters_;
  kernel::detail::Divisor fast_side_;
  Neighbours neighbours_;
  int sharer_bits_;
  int steps_;
  int split_bits_;
  streaming::Meeting meeting_;
  bool lets_next_start_;
  bool own_inbox_;
  ParkedFragments inbox_;
  Operands<T, kLayoutA, kLayoutB, streaming::kKBlocks> operands_;
  ChunkWriter<T, kConsumerThreads> chunk_writer_;
  kernel::FusedEpilogue<> epilogue_;
};

}  // namespace halftile::gpu::hopper
