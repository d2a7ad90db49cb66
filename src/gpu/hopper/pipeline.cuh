// The main loop of both Hopper kernels: a producer warp fills a ring of stages with bulk copies, and consumer
// warpgroups multiply straight out of it.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>
#include <variant>

#include <halftile/kernel/arch/wgmma.hpp>

#include "gpu/hopper/layout.hpp"
#include "gpu/hopper/neighbours.cuh"
#include "gpu/hopper/plan.hpp"
#include "gpu/hopper/sources.cuh"
#include "gpu/select/dispatch.hpp"

namespace halftile::gpu::hopper {

using namespace kernel::detail::sm90;
using kernel::Position;
using kernel::thread_index;
using kernel::detail::Packing;

/// Calls `body(std::integral_constant<int, i>)` for each i below kCount.
template <int kCount, class Body>
HALFTILE_DEVICE void unrolled(Body body) {
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) { (body(std::integral_constant<int, kIndex>{}), ...); }
  (std::make_integer_sequence<int, kCount>{});
}

/// Calls `body(std::integral_constant<int, value>)`, for a value from kLow to kHigh.
template <int kLow, int kHigh, class Body>
HALFTILE_DEVICE void with_constant(int value, Body body) {
  if constexpr (kLow == kHigh) {
    body(std::integral_constant<int, kLow>{});
  } else if (constexpr int kMiddle = (kLow + kHigh) / 2; value <= kMiddle) {
    with_constant<kLow, kMiddle>(value, body);
  } else {
    with_constant<kMiddle + 1, kHigh>(value, body);
  }
}

/// One thread's place in the ring. A stage is full when its copies have landed, and empty when its readers are done.
struct Ring {
  static constexpr int kBarriersEnd = 2 * kMaxStages * Mbarrier::kBytes;

  int stages;
  int stage_bytes;
  int stage = 0;
  std::uint32_t parity = 0;

  [[nodiscard]] HALFTILE_HOST_DEVICE int bytes() const { return stages * stage_bytes; }
  [[nodiscard]] HALFTILE_DEVICE int offset() const { return kBarrierBytes + stage * stage_bytes; }
  [[nodiscard]] HALFTILE_DEVICE Mbarrier full() const { return {2 * stage * Mbarrier::kBytes}; }
  [[nodiscard]] HALFTILE_DEVICE Mbarrier empty() const { return {(2 * stage + 1) * Mbarrier::kBytes}; }

  /// One thread calls this. A fixed number of barriers in straight code share one fence; a loop pays for one each.
  HALFTILE_DEVICE void init(int readers) const {
    HALFTILE_UNROLL
    for (int i = 0; i < kMaxStages; ++i) Ring{stages, stage_bytes, i}.full().init(1);
    HALFTILE_UNROLL
    for (int i = 0; i < kMaxStages; ++i) Ring{stages, stage_bytes, i}.empty().init(readers);
  }

  /// By at most one round.
  HALFTILE_DEVICE void advance(int count = 1) {
    stage += count;
    if (stage < stages) return;
    stage -= stages;
    parity ^= 1;
  }
};

/// One consumer can be made to end this many steps before the others, so that each writes its results while another
/// multiplies. The leader must not get a whole tile ahead: there must be at least as many steps as stages, and more
/// stages than this.
inline constexpr int kLead = 2;

/// Some steps along K of the tile that starts at `corner` of d.
struct Stretch {
  Position corner;
  int first_step;
  int steps;
};

/// A and B, and how a stage of kKBlocks x 64 along K is loaded and multiplied.
template <class T, Layout kLayoutA, Layout kLayoutB, int kKBlocks>
class Operands {
 public:
  /// Each of `config.sharers` loads its part of the lines of every box for all that need them.
  Operands(const Problem& problem, const Config& config, ReadOnce read_once)
      : neighbours_(config.sharers),
        a_lines_((kAIsOneBox ? config.rows : kSide) / config.sharers.across),
        b_lines_((kLayoutB == Layout::k_major ? config.cols : kSide) / config.sharers.down),
        a_(source_of_a(problem, config, a_lines_)),
        b_(problem.b.transposed(), b_lines_, config.cols * config.sharers.across),
        cols_(config.cols),
        b_block_bytes_(b_block_bytes(kLayoutB, config.cols)),
        read_once_(read_once),
        b_maps_(b_.make_maps(problem.b.transposed())) {
    if constexpr (!kSparse) a_maps_ = a_.make_maps(problem.a);
  }

  HALFTILE_DEVICE void prefetch_maps() const {
    if constexpr (!kSparse) a_.prefetch(a_maps_);
    b_.prefetch(b_maps_);
  }

  /// Loads the stages of a tile. A whole warp calls this, which lets the compiler keep the loop in uniform registers.
  /// It works out its addresses and then calls `wait`. Without `kMayShare`, there is less to work out.
  template <int kBlockRows, bool kMayShare, class Wait>
  HALFTILE_DEVICE void produce(Ring& ring, Stretch stretch, Wait wait) const {
    const auto [corner, first, steps] = stretch;
    const Position place = kMayShare ? neighbours_.place() : Position{};
    const int a_line = place.col * a_lines_;
    const int b_line = place.row * b_lines_;
    const int a_skip = a_line * ((kSparse ? kABytes : kABlockBytes) / kSide);
    const int a_start = a_offset(0) + a_skip;
    const int b_start = 2 * kSide * b_line;
    const int packed_bytes = kMayShare ? a_lines_ * (kABytes / kSide) : kABytes;
    constexpr int kAStrips = kAIsOneBox ? 1 : kBlockRows;
    std::conditional_t<kSparse, const std::byte*, Strip> a_strips[kAStrips];
    int bytes = ring.stage_bytes - kKBlocks * b_.absent_bytes(corner.col, cols_);
    if constexpr (!kSparse) bytes -= kKBlocks * a_.absent_bytes(corner.row, kBlockRows * kSide);
    HALFTILE_UNROLL
    for (int i = 0; i < kAStrips; ++i) {
      if constexpr (kSparse) {
        a_strips[i] = a_.at(corner.row + i * kSide) + std::int64_t{first} * kABytes + a_skip;
      } else {
        a_strips[i] = a_.at(a_maps_, corner.row + i * kSide, a_line);
      }
    }
    const Strip b_strip = b_.at(b_maps_, corner.col, b_line);
    with_load_options<kMayShare>([&](LoadOptions a, LoadOptions b) {
      wait();
      HALFTILE_NO_UNROLL
      for (int k = first * kDepth; k < (first + steps) * kDepth; k += kDepth, ring.advance()) {
        const int stage = ring.offset();
        const Mbarrier full = ring.full();
        ring.empty().wait(ring.parity ^ 1);  // In all the neighbours, as the loads write to them too.
        if (elect_one()) {
          full.arrive_expecting(bytes);
          HALFTILE_UNROLL
          for (int i = 0; i < kAStrips; ++i) {
            if constexpr (kSparse) {
              load_bytes(stage + a_start + i * kABytes, a_strips[i], packed_bytes, full, a);
            } else {
              load_dense_a(stage + a_start + i * kABytes, a_strips[i], k, a, full);
            }
          }
          load_b(stage + b_start, b_strip, k, b, full);
        }
        if constexpr (kSparse) {
          HALFTILE_UNROLL
          for (const std::byte*& blocks : a_strips) blocks += kABytes;
        }
      }
    });
  }

  /// What a consumer takes from the ring.
  struct Share {
    int first_block_row;
    int cols;  ///< A multiple of 8.
    int steps;
    int every = 1;       ///< Consumers that take turns use every second stage.
    bool leads = false;  ///< By `kLead` steps.
    bool follows = false;
    int consumers = 1;  ///< That lead or follow.
    /// Up to this many last steps are not reported to neighbours, who will not wait for them and may have left.
    /// Only for stages of several blocks along K, which serve one tile.
    int kept_steps = 0;
  };

  /// Sets a warpgroup's sums to the product of kBlockRows blocks of A with B. Each block has kMaxCols / 2 of the sums.
  template <int kBlockRows, int kMaxCols>
  HALFTILE_DEVICE void consume(Ring& ring, Share share) const {
    const int a = kBarrierBytes + a_offset(share.first_block_row);
    const Addresses first_stage{describe(a, shape(kLayoutA)), describe(kBarrierBytes, shape(kLayoutB)),
                                a + Packing::kValueBytes + 4 * warpgroup_thread()};
    with_constant<1, kMaxCols / 8>(share.cols >> 3, [&](auto eighth) {
      consume_width<kBlockRows, 8 * decltype(eighth)::value, kMaxCols / 2>(ring, share, first_stage);
    });
  }

 private:
  static constexpr int kLeadBarrier = 3;
  static constexpr bool kSparse = kLayoutA == Layout::packed;
  static constexpr bool kAIsOneBox = kLayoutA == Layout::k_major && kKBlocks == 1;
  static constexpr int kABlockBytes = a_block_bytes(kLayoutA);
  static constexpr int kABytes = kKBlocks * kABlockBytes;  ///< Of one row of blocks in a stage.
  static constexpr int kDepth = kKBlocks * kSide;

  static auto source_of_a(const Problem& problem, const Config& config, int lines) {
    if constexpr (kSparse) {
      return PackedSource(problem.a);
    } else {
      return DenseSource<kLayoutA>(problem.a, lines, config.rows * config.sharers.down);
    }
  }

  static constexpr MatrixShape shape(Layout layout) {
    if (layout == Layout::packed) return {128, 256, false};
    return {layout == Layout::k_major ? 16 : kDenseBlockBytes, 1024, true};
  }

  /// The bytes from the start of a block to its column k.
  static constexpr int distance(Layout layout, int k) {
    return layout == Layout::packed ? Packing::values_offset(0, k) : layout == Layout::k_major ? 2 * k : 128 * k;
  }

  [[nodiscard]] HALFTILE_DEVICE int a_offset(int block_row) const {
    return kKBlocks * b_block_bytes_ + block_row * kABytes;
  }

  /// Calls `body` with the options for A and B as constants, as a branch at each load would slow the producer down.
  template <bool kMayShare, class Body>
  HALFTILE_DEVICE void with_load_options(Body body) const {
    const Sharers sharers = neighbours_.sharers();
    const std::uint16_t row = neighbours_.row();
    const std::uint16_t column = neighbours_.column();
    with_constant<0, kMayShare>(sharers.across > 1, [&](auto shares_a) {
      with_constant<0, kMayShare>(sharers.down > 1, [&](auto shares_b) {
        with_constant<0, 2>(static_cast<int>(read_once_), [&](auto once) {
          constexpr auto kOnce = static_cast<ReadOnce>(decltype(once)::value);
          body({kOnce == ReadOnce::a, shares_a == 1, row}, {kOnce == ReadOnce::b, shares_b == 1, column});
        });
      });
    });
  }

  static HALFTILE_DEVICE void load_dense_a(int offset, Strip strip, int k, LoadOptions options, Mbarrier landed) {
    HALFTILE_UNROLL
    for (int i = 0; i < kKBlocks; ++i, k += kSide, offset += kABlockBytes) {
      load_box(offset, *strip.map, strip.corner<kLayoutA>(k), landed, options);
    }
  }

  HALFTILE_DEVICE void load_b(int offset, Strip strip, int k, LoadOptions options, Mbarrier landed) const {
    HALFTILE_UNROLL
    for (int i = 0; i < kKBlocks; ++i, k += kSide, offset += b_block_bytes_) {
      if constexpr (kLayoutB == Layout::k_major) {
        load_box(offset, *strip.map, strip.corner<kLayoutB>(k), landed, options);
      } else {
        HALFTILE_NO_UNROLL
        for (int j = 0; j < cols_; j += kSide) {
          const Strip next = b_.at(b_maps_, strip.row + j, strip.first_k);
          load_box(offset + 2 * kSide * j, *next.map, next.corner<kLayoutB>(k), landed, options);
        }
      }
    }
  }

  /// The four warps of an instruction read their operands together, so one thread speaks for them to each neighbour.
  [[nodiscard]] HALFTILE_DEVICE bool releases() const {
    return warpgroup_thread() % 16 == 0 && neighbours_.includes(warpgroup_thread() / 16);
  }

  static HALFTILE_DEVICE void release(Mbarrier empty) { empty.arrive_in(warpgroup_thread() / 16); }

  /// Where a consumer's operands are in one stage.
  struct Addresses {
    std::uint64_t a;
    std::uint64_t b;
    int positions;

    [[nodiscard]] HALFTILE_DEVICE Addresses plus(unsigned bytes) const {
      return {advance_descriptor(a, bytes), advance_descriptor(b, bytes), positions + static_cast<int>(bytes)};
    }
  };

  template <int kBlockRows, int kN, int kBlockSums>
  HALFTILE_DEVICE void consume_width(Ring& ring, Share share, Addresses first_stage) const {
    // Leaving a step in flight keeps the tensor cores fed, but holds its stage longer. A sparse step cannot be left, as
    // the next would overwrite its positions.
    constexpr bool kOverlapSteps = !kSparse && kKBlocks == 1;
    const bool speaks = releases();
    // An arrival by way of the cluster takes longer even in this block, which holds up a ring of few and short stages.
    const bool alone = kKBlocks > 1 && neighbours_.count() == 1;
    const int own_releases = speaks && alone ? share.steps : 0;
    const int cluster_releases = speaks && !alone ? share.steps - share.kept_steps : 0;
    Mbarrier previous{};
    HALFTILE_NO_UNROLL
    for (int step = 0; step < share.steps; ++step) {
      const Addresses at = first_stage.plus(ring.stage * ring.stage_bytes);
      const Mbarrier empty = ring.empty();
      if (kOverlapSteps && share.follows && step + kLead == share.steps)
        named_barrier(kLeadBarrier, share.consumers * kWarpgroupThreads);
      ring.full().wait(ring.parity);
      multiply_stage<kBlockRows, kN, kBlockSums>(at, step > 0);
      if (kOverlapSteps && share.leads && step + 1 == share.steps)
        named_arrive(kLeadBarrier, share.consumers * kWarpgroupThreads);
      ring.advance(share.every);
      wgmma_wait<kOverlapSteps ? 1 : 0>();
      if constexpr (kKBlocks == 1) {
        if (speaks && (!kOverlapSteps || step > 0)) release(kOverlapSteps ? previous : empty);
      } else {
        empty.arrive_if(step < own_releases);
        empty.arrive_in_if(step < cluster_releases, warpgroup_thread() / 16);
      }
      previous = empty;
    }
    if constexpr (kOverlapSteps) {
      wgmma_wait<0>();
      if (speaks) release(previous);
    }
  }

  template <int kBlockRows, int kN, int kBlockSums>
  HALFTILE_DEVICE void multiply_stage(Addresses at, bool accumulate) const {
    constexpr int kInstructionDepth = kSparse ? 32 : 16;
    constexpr bool kNMajorB = kLayoutB == Layout::mn_major;
    std::uint32_t positions[kBlockRows * kKBlocks] = {};
    if constexpr (kSparse) {
      HALFTILE_UNROLL
      for (int block = 0; block < kBlockRows * kKBlocks; ++block) {
        positions[block] = kernel::load_shared<std::uint32_t>(at.positions + block * kABlockBytes);
      }
    }
    wgmma_fence();
    unrolled<kDepth / kInstructionDepth * kBlockRows>([&](auto index) {
      constexpr int kRow = decltype(index)::value % kBlockRows;
      constexpr int kK = decltype(index)::value / kBlockRows * kInstructionDepth;
      constexpr int kBlock = kRow * kKBlocks + kK / kSide;
      const std::uint64_t a = advance_descriptor(at.a, kBlock * kABlockBytes + distance(kLayoutA, kK % kSide));
      const std::uint64_t b = advance_descriptor(at.b, kK / kSide * b_block_bytes_ + distance(kLayoutB, kK % kSide));
      if constexpr (kSparse) {
        wgmma_sp<T, kN, kRow * kBlockSums, kK / 32 % 2, kNMajorB>(a, b, positions[kBlock], accumulate || kK > 0);
      } else {
        wgmma<T, kN, kRow * kBlockSums, kLayoutA == Layout::mn_major, kNMajorB>(a, b, accumulate || kK > 0);
      }
    });
    wgmma_commit();
  }

  Neighbours neighbours_;
  int a_lines_;  ///< Of a box, that one sharer loads.
  int b_lines_;
  std::conditional_t<kSparse, PackedSource, DenseSource<kLayoutA>> a_;
  DenseSource<kLayoutB> b_;
  int cols_;
  int b_block_bytes_;
  ReadOnce read_once_;
  std::conditional_t<kSparse, std::monostate, DenseMaps> a_maps_{};
  DenseMaps b_maps_;
};

}  // namespace halftile::gpu::hopper
