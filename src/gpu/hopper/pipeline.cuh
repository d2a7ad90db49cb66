// The main loop of both Hopper kernels: a producer warp fills a ring of stages with bulk copies, and consumer
// warpgroups multiply straight out of it.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include <halftile/kernel/arch/wgmma.hpp>

#include "gpu/dispatch.hpp"
#include "gpu/hopper/layout.hpp"
#include "gpu/hopper/neighbours.cuh"
#include "gpu/hopper/plan.hpp"
#include "gpu/hopper/tensor_map.hpp"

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

/// A and B, and how a stage of kKBlocks x 64 along K is loaded and multiplied.
template <class T, Layout kLayoutA, Layout kLayoutB, int kKBlocks, bool kCanShare>
class Operands {
 public:
  /// If `kCanShare`, each of `config.sharers` loads its part of the lines of every box for all that need them.
  Operands(const Problem& problem, const Config& config, ReadOnce read_once)
      : neighbours_(config.sharers),
        a_lines_((kAIsOneBox ? config.rows : kSide) / config.sharers.across),
        b_lines_((kLayoutB == Layout::k_major ? config.cols : kSide) / config.sharers.down),
        a_map_(kSparse ? CUtensorMap{}
                       : make_tensor_map(kLayoutA == Layout::k_major ? problem.a : problem.a.transposed(), a_lines_)),
        b_map_(make_tensor_map(kLayoutB == Layout::k_major ? problem.b.transposed() : problem.b, b_lines_)),
        packed_(static_cast<const std::byte*>(problem.a.data)),
        packed_row_bytes_(Packing::blocks_across(problem.k()) * Packing::kBlockBytes),
        last_block_row_(static_cast<unsigned>(Packing::blocks_down(problem.m()) - 1)),
        cols_(config.cols),
        b_block_bytes_(b_block_bytes(kLayoutB, config.cols)),
        read_once_(read_once) {}

  HALFTILE_DEVICE void prefetch_maps() const {
    if (!kSparse) prefetch_map(a_map_);
    prefetch_map(b_map_);
  }

  /// Loads `steps` stages of the tile that starts at `corner` of d, from step `first` of K. A whole warp calls this,
  /// which lets the compiler keep the loop in uniform registers.
  template <int kBlockRows>
  HALFTILE_DEVICE void produce(Ring& ring, Position corner, int first, int steps) const {
    if (read_once_ == ReadOnce::a) return fill_stages<kBlockRows, ReadOnce::a>(ring, corner, first, steps);
    if (read_once_ == ReadOnce::b) return fill_stages<kBlockRows, ReadOnce::b>(ring, corner, first, steps);
    return fill_stages<kBlockRows, ReadOnce::neither>(ring, corner, first, steps);
  }

  /// What a consumer takes from the ring.
  struct Share {
    int first_block_row;
    int cols;  ///< A multiple of 8.
    int steps;
    int every = 1;  ///< Consumers that take turns use every second stage.
    /// One consumer can be made to end `kLead` steps before the other, so that each writes its results while the other
    /// multiplies. The leader must not get a whole tile ahead: there must be at least as many steps as stages,
    /// and more stages than `kLead`.
    bool leads = false;
    bool follows = false;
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
  static constexpr int kLead = 2;
  static constexpr int kLeadBarrier = 3;
  static constexpr bool kSparse = kLayoutA == Layout::packed;
  static constexpr bool kAIsOneBox = kLayoutA == Layout::k_major && kKBlocks == 1;
  static constexpr int kABlockBytes = a_block_bytes(kLayoutA);
  static constexpr int kABytes = kKBlocks * kABlockBytes;  ///< Of one row of blocks in a stage.
  static constexpr int kDepth = kKBlocks * kSide;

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

  /// A small tile's stage lasts only a few hundred cycles, so all that can be is worked out before the loop.
  template <int kBlockRows, ReadOnce kReadOnce>
  HALFTILE_DEVICE void fill_stages(Ring& ring, Position corner, int first, int steps) const {
    const Sharers sharers = kCanShare ? neighbours_.sharers() : Sharers{};
    const Position place = kCanShare ? neighbours_.place() : Position{};
    const Part a{place.col * a_lines_,
                 {sharers.across > 1 ? neighbours_.row() : std::uint16_t{0}, kReadOnce == ReadOnce::a}};
    const Part b{place.row * b_lines_,
                 {sharers.down > 1 ? neighbours_.column() : std::uint16_t{0}, kReadOnce == ReadOnce::b}};
    const int a_skip = a.line * (kABlockBytes / kSide);
    const int packed_bytes = kCanShare ? a_lines_ * (kABytes / kSide) : kABytes;
    const std::byte* packed[kBlockRows];
    HALFTILE_UNROLL
    for (int i = 0; i < kBlockRows; ++i) {
      // Past the last row, the last block is loaded again; those sums are never stored.
      const unsigned block_row = min(static_cast<unsigned>(corner.row) / kSide + i, last_block_row_);
      packed[i] = packed_ + block_row * packed_row_bytes_ + std::int64_t{first} * kABytes + a_skip;
    }
    HALFTILE_NO_UNROLL
    for (int k = first * kDepth; k < (first + steps) * kDepth; k += kDepth) {
      const int stage = ring.offset();
      const Mbarrier full = ring.full();
      ring.empty().wait(ring.parity ^ 1);  // In all the neighbours, as the loads write to them too.
      if (elect_one()) {
        full.arrive_expecting(ring.stage_bytes);
        HALFTILE_UNROLL
        for (int i = 0; i < (kAIsOneBox ? 1 : kBlockRows); ++i) {
          if constexpr (kSparse) {
            load_bytes(stage + a_offset(i) + a_skip, packed[i], packed_bytes, full, a.options);
          } else {
            load_dense_a(stage + a_offset(i) + a_skip, corner.row + i * kSide, k, a, full);
          }
        }
        load_b(stage + 2 * kSide * b.line, corner.col, k, b, full);
      }
      HALFTILE_UNROLL
      for (const std::byte*& blocks : packed) blocks += kABytes;
      ring.advance();
    }
  }

  /// This block's part of every box of an operand.
  struct Part {
    int line;
    LoadOptions options;
  };

  HALFTILE_DEVICE void load_dense_a(int offset, int row, int k, Part part, Mbarrier landed) const {
    HALFTILE_UNROLL
    for (int i = 0; i < kKBlocks; ++i, k += kSide, offset += kABlockBytes) {
      const Corner at = kLayoutA == Layout::k_major ? Corner{k, row + part.line} : Corner{row, k + part.line};
      load_box(offset, a_map_, at, landed, part.options);
    }
  }

  HALFTILE_DEVICE void load_b(int offset, int col, int k, Part part, Mbarrier landed) const {
    HALFTILE_UNROLL
    for (int i = 0; i < kKBlocks; ++i, k += kSide, offset += b_block_bytes_) {
      if constexpr (kLayoutB == Layout::k_major) {
        load_box(offset, b_map_, {k, col + part.line}, landed, part.options);
      } else {
        HALFTILE_NO_UNROLL
        for (int j = 0; j < cols_; j += kSide) {
          load_box(offset + 2 * kSide * j, b_map_, {col + j, k + part.line}, landed, part.options);
        }
      }
    }
  }

  /// The four warps of an instruction read their operands together, so one thread speaks for them to each neighbour.
  [[nodiscard]] HALFTILE_DEVICE bool releases() const {
    return kCanShare ? warpgroup_thread() % 16 == 0 && neighbours_.includes(warpgroup_thread() / 16)
                     : warpgroup_thread() == 0;
  }

  static HALFTILE_DEVICE void release(Mbarrier empty) {
    kCanShare ? empty.arrive_in(warpgroup_thread() / 16) : empty.arrive();
  }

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
    constexpr bool kOverlapSteps = !kSparse && kCanShare;
    const bool speaks = releases();
    Mbarrier previous{};
    HALFTILE_NO_UNROLL
    for (int step = 0; step < share.steps; ++step) {
      const Addresses at = first_stage.plus(ring.stage * ring.stage_bytes);
      const Mbarrier empty = ring.empty();
      if (kOverlapSteps && share.follows && step + kLead == share.steps)
        named_barrier<kConsumers * kWarpgroupThreads>(kLeadBarrier);
      ring.full().wait(ring.parity);
      multiply_stage<kBlockRows, kN, kBlockSums>(at, step > 0);
      if (kOverlapSteps && share.leads && step + 1 == share.steps)
        named_arrive<kConsumers * kWarpgroupThreads>(kLeadBarrier);
      ring.advance(share.every);
      wgmma_wait<kOverlapSteps ? 1 : 0>();
      if (speaks && (!kOverlapSteps || step > 0)) release(kOverlapSteps ? previous : empty);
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
  CUtensorMap a_map_;
  CUtensorMap b_map_;
  const std::byte* packed_;
  std::int64_t packed_row_bytes_;
  unsigned last_block_row_;
  int cols_;
  int b_block_bytes_;
  ReadOnce read_once_;
};

}  // namespace halftile::gpu::hopper
