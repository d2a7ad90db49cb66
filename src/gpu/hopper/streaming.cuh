// The Hopper kernel for few columns or few tiles, where the time goes into reading A once.
//
// d = epilogue(a · b), with f32 sums. A block takes one tile of 64 or 128 rows, so that even a small A spreads over all
// SMs, and a cluster may split the tile's K. With 128 rows each consumer has its own; with 64 they take turns along K.
// Partial sums meet in shared memory and are added in a fixed order, so reruns give the same bits.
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
  static constexpr int kConsumerThreads = kConsumers * kWarpgroupThreads;
  static constexpr int kThreads = kConsumerThreads + 32;

  StreamingKernel(const Problem& problem, const Config& config, ReadOnce read_once, bool lets_next_start)
      : operands_(problem, config, read_once),
        ring_{config.stages, stage_bytes(problem, config.rows, config.cols, streaming::kKBlocks)},
        tile_{config.rows, config.cols},
        tiles_{static_cast<int>(ceil_div(problem.m(), config.rows)),
               static_cast<int>(ceil_div(problem.n(), config.cols))},
        fast_side_(std::min(tiles_.row, tiles_.col)),
        steps_(static_cast<int>(ceil_div(problem.k(), streaming::kKBlocks * kSide))),
        split_bits_(std::countr_zero<unsigned>(config.splits)),
        meeting_(config.rows, config.cols, config.splits),
        lets_next_start_(lets_next_start),
        own_inbox_(streaming::has_own_inbox(ring_.bytes(), meeting_, config.splits)),
        inbox_{kBarrierBytes + (own_inbox_ ? ring_.bytes() : 0), fragment_column_bytes(meeting_.strips)},
        chunk_writer_(problem, part(), inbox_),
        epilogue_(epilogue_of(problem)) {}

  [[nodiscard]] kernel::Grid grid() const {
    return {tiles_.row * tiles_.col << split_bits_, streaming::shared_bytes(ring_.bytes(), meeting_, 1 << split_bits_)};
  }

  HALFTILE_DEVICE void operator()() const {
    declare_sums();
    const int warp = warp_index();
    if (warp == kConsumerThreads / 32) {
      produce();
    } else {
      consume(warp);
    }
  }

 private:
  /// What a block multiplies.
  struct Work {
    Position corner;
    int rank;  ///< Among the blocks that split the tile's K.
    int first_step;
    int steps;
  };

  /// The grid runs along the side with fewer tiles first. Successive blocks go to different groups of SMs, so a group
  /// then sees few different parts of one operand, and its reads of them are merged on the way to L2.
  [[nodiscard]] HALFTILE_DEVICE Work work() const {
    const int tile = kernel::block_index() >> split_bits_;
    const int rank = kernel::block_index() - (tile << split_bits_);
    const auto slow = static_cast<int>(fast_side_.quotient(tile));
    const auto fast = static_cast<int>(fast_side_.remainder(tile));
    const Position at = tiles_.row < tiles_.col ? Position{fast, slow} : Position{slow, fast};
    const int first = rank * steps_ >> split_bits_;
    return {{at.row * tile_.row, at.col * tile_.col}, rank, first, ((rank + 1) * steps_ >> split_bits_) - first};
  }

  static HALFTILE_DEVICE Mbarrier inbox_full() { return {Ring::kBarriersEnd}; }
  [[nodiscard]] HALFTILE_DEVICE bool is_split() const { return split_bits_ > 0; }
  /// The size of what one block finishes.
  [[nodiscard]] HALFTILE_HOST_DEVICE Position part() const { return {16 * meeting_.strips, tile_.col}; }

  HALFTILE_DEVICE void produce() const {
    Ring ring = ring_;
    if (elect_one()) {
      operands_.prefetch_maps();
      ring.init(tile_.row >> 6);
      inbox_full().init(1);
      Mbarrier::publish();
    }
    named_arrive<kThreads>(0);
    if (own_inbox_) cluster_arrive();
    const Work mine = work();
    kernel::wait_for_earlier_kernels();
    if (tile_.row == kSide) {
      operands_.template produce<1>(ring, mine.corner, mine.first_step, mine.steps);
    } else {
      operands_.template produce<2>(ring, mine.corner, mine.first_step, mine.steps);
    }
    if (is_split()) wait_for_inboxes();
  }

  /// Waits until the cluster's inboxes have their mbarriers, and nobody reads the stages that one takes the place of.
  /// Every warp takes part, and arrives at the same point: before the main loop if the inboxes are the blocks' own.
  HALFTILE_DEVICE void wait_for_inboxes() const {
    if (!own_inbox_) cluster_arrive();
    cluster_wait();
  }

  HALFTILE_DEVICE void consume(int warp) const {
    const Work mine = work();
    const int consumer = warp >> 2;
    const int every = tile_.row == kSide ? kConsumers : 1;
    const int turn = every == 1 ? 0 : consumer;
    const int steps = every == 1 ? mine.steps : (mine.steps + 1 - turn) >> 1;
    const int set_bytes = meeting_.set_bytes;
    const int strip = warp - 4 * turn;
    const Destination destination{
        inbox_.lane_offset(strip & (meeting_.strips - 1), 0) + (mine.rank * every + turn) * set_bytes,
        strip >> (__ffs(meeting_.strips) - 1)};
    const Position corner{mine.corner.row + mine.rank * part().row, mine.corner.col};
    typename decltype(chunk_writer_)::Cursor cursor{};
    kernel::wait_for_earlier_kernels();
    if (chunk_writer_.applies()) cursor = chunk_writer_.start(corner, inbox_);

    named_barrier<kThreads>(0);  // The mbarriers are ready.
    if (is_split() && thread_index() == 0) {
      inbox_full().arrive_expecting((meeting_.partials - every) * part().row * part().col * sizeof(float));
    }
    if (own_inbox_) cluster_arrive();
    Ring ring = ring_;
    ring.stage = turn;
    operands_.template consume<1, streaming::kMaxCols>(ring, {consumer - turn, tile_.col, steps, every});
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
      named_barrier<kConsumerThreads>(1);  // The inbox takes the place of stages that others may still be reading.
    }
    if (to.rank == rank) {
      for_each_fragment(to.offset, has_sums, [](int offset, const auto& sums) { kernel::store_shared(offset, sums); });
    } else {
      for_each_fragment(to.offset, has_sums,
                        [&](int offset, const auto& sums) { store_remote(offset, to.rank, sums, inbox_full()); });
    }
    named_barrier<kConsumerThreads>(1);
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

  Operands<T, kLayoutA, kLayoutB, streaming::kKBlocks, false> operands_;
  Ring ring_;
  Position tile_;
  Position tiles_;
  kernel::detail::Divisor fast_side_;
  int steps_;
  int split_bits_;
  streaming::Meeting meeting_;
  bool lets_next_start_;
  bool own_inbox_;
  ParkedFragments inbox_;
  ChunkWriter<T, kConsumerThreads> chunk_writer_;
  kernel::FusedEpilogue<> epilogue_;
};

}  // namespace halftile::gpu::hopper
