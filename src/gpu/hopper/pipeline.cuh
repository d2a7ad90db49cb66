// The main loop of both Hopper kernels: a producer thread fills a ring of stages with bulk copies, and consumer
// warpgroups multiply straight out of it.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include <halftile/kernel/arch/wgmma.hpp>

#include "gpu/dispatch.hpp"
#include "gpu/hopper/layout.hpp"
#include "gpu/hopper/tensor_map.hpp"

namespace halftile::gpu::hopper {

using namespace kernel::sm90;
using kernel::Packing;
using kernel::Position;
using kernel::thread_index;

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

  /// Called by a whole warp.
  HALFTILE_DEVICE void init(int reading_warps) const {
    const Ring mine{stages, stage_bytes, thread_index() % 32};
    if (mine.stage >= stages) return;
    mine.full().init(1);
    mine.empty().init(reading_warps);
  }

  /// `count` must divide `stages`.
  HALFTILE_DEVICE void advance(int count = 1) {
    stage += count;
    if (stage < stages) return;
    stage -= stages;
    parity ^= 1;
  }
};

/// A and B, and how a stage of kKBlocks x 64 along K is loaded and multiplied.
template <class T, Layout kLayoutA, Layout kLayoutB, int kKBlocks>
class Operands {
 public:
  /// Each of `config.sharers` blocks loads its part of B for all of them.
  Operands(const Problem& problem, const Config& config, bool a_is_read_once)
      : a_map_(kSparse ? CUtensorMap{}
                       : make_tensor_map(kLayoutA == Layout::k_major ? problem.a : problem.a.transposed(), kSide)),
        b_map_(kLayoutB == Layout::k_major ? make_tensor_map(problem.b.transposed(), config.cols / config.sharers)
                                           : make_tensor_map(problem.b, kSide / config.sharers)),
        packed_(static_cast<const std::byte*>(problem.a.data)),
        last_block_row_(static_cast<int>(Packing::blocks_down(problem.m()) - 1)),
        blocks_across_(static_cast<int>(Packing::blocks_across(problem.k()))),
        block_rows_(config.rows / kSide),
        cols_(config.cols),
        b_block_bytes_(b_block_bytes(kLayoutB, config.cols)),
        sharers_(config.sharers),
        a_is_read_once_(a_is_read_once) {}

  HALFTILE_DEVICE void prefetch_maps() const {
    if (!kSparse) prefetch_map(a_map_);
    prefetch_map(b_map_);
  }

  /// Loads `steps` stages of the tile that starts at `corner` of d, from step `first` of K. One thread calls this.
  HALFTILE_DEVICE void produce(Ring& ring, Position corner, int first, int steps) const {
    const CachePolicy a_policy(a_is_read_once_);
    const CachePolicy b_policy(false);
    HALFTILE_NO_UNROLL
    for (int k_block = first * kKBlocks; k_block < (first + steps) * kKBlocks; k_block += kKBlocks) {
      ring.empty().wait(ring.parity ^ 1);  // In all the sharers, as the loads of B write to them too.
      ring.full().arrive_expecting(ring.stage_bytes);
      HALFTILE_NO_UNROLL
      for (int i = 0; i < block_rows_; ++i) {
        load_a(a_offset(ring, i), corner.row / kSide + i, k_block, ring.full(), a_policy);
      }
      HALFTILE_UNROLL
      for (int i = 0; i < kKBlocks; ++i) {
        load_b(ring.offset() + i * b_block_bytes_, corner.col, (k_block + i) * kSide, ring.full(), b_policy);
      }
      ring.advance();
    }
  }

  /// What a consumer takes from the ring.
  struct Share {
    int first_block_row;
    int cols;  ///< A multiple of 8.
    int steps;
    int every = 1;  ///< Consumers that take turns use every second stage.
  };

  /// Sets a warpgroup's sums to the product of kBlockRows blocks of A with B. Each block has kMaxCols / 2 of the sums.
  template <int kBlockRows, int kMaxCols>
  HALFTILE_DEVICE void consume(Ring& ring, Share share) const {
    with_constant<1, kMaxCols / 8>(share.cols / 8, [&](auto eighth) {
      consume_width<kBlockRows, 8 * decltype(eighth)::value, kMaxCols / 2>(ring, share);
    });
  }

 private:
  static constexpr bool kSparse = kLayoutA == Layout::packed;
  static constexpr int kABlockBytes = a_block_bytes(kLayoutA);

  static constexpr MatrixShape shape(Layout layout) {
    if (layout == Layout::packed) return {128, 256, false};
    return {layout == Layout::k_major ? 16 : kDenseBlockBytes, 1024, true};
  }

  /// The distance of k within a block, as descriptors count it.
  static constexpr int advance(Layout layout, int k) {
    return (layout == Layout::packed ? Packing::values_offset(0, k) : layout == Layout::k_major ? 2 * k : 128 * k) / 16;
  }

  [[nodiscard]] HALFTILE_DEVICE int a_offset(const Ring& ring, int block_row) const {
    return ring.offset() + kKBlocks * (b_block_bytes_ + block_row * kABlockBytes);
  }

  HALFTILE_DEVICE void load_a(int offset, int block_row, int k_block, Mbarrier landed, CachePolicy policy) const {
    if constexpr (kSparse) {
      // Past the last row, the last block is loaded again; those sums are never stored.
      const std::int64_t block = std::int64_t{min(block_row, last_block_row_)} * blocks_across_ + k_block;
      load_bytes(offset, packed_ + block * kABlockBytes, kKBlocks * kABlockBytes, landed, policy);
    } else {
      HALFTILE_UNROLL
      for (int i = 0; i < kKBlocks; ++i) {
        const int row = block_row * kSide;
        const int k = (k_block + i) * kSide;
        load_box(offset + i * kABlockBytes, a_map_, kLayoutA == Layout::k_major ? Corner{k, row} : Corner{row, k},
                 landed, policy);
      }
    }
  }

  HALFTILE_DEVICE void load_b(int offset, int col, int k, Mbarrier landed, CachePolicy policy) const {
    const int lines = kLayoutB == Layout::k_major ? cols_ : kSide;
    const int line = sharers_ == 1 ? 0 : cluster_rank() * lines / 2;
    const auto load = [&](int to, Corner at) {
      if (sharers_ == 1) return load_box(to, b_map_, at, landed, policy);
      return multicast_box(to + 2 * kSide * line, b_map_, {at.inner, at.outer + line}, landed, 2);
    };
    if constexpr (kLayoutB == Layout::k_major) {
      load(offset, {k, col});
    } else {
      HALFTILE_NO_UNROLL
      for (int i = 0; i < cols_; i += kSide) load(offset + 2 * kSide * i, {col + i, k});
    }
  }

  HALFTILE_DEVICE void release(Mbarrier empty) const {
    const int lane = thread_index() % 32;
    if (lane < sharers_) empty.arrive_in(cluster_rank() ^ lane);
  }

  template <int kBlockRows, int kN, int kBlockSums>
  HALFTILE_DEVICE void consume_width(Ring& ring, Share share) const {
    Mbarrier previous{};
    HALFTILE_NO_UNROLL
    for (int step = 0; step < share.steps; ++step) {
      ring.full().wait(ring.parity);
      multiply_stage<kBlockRows, kN, kBlockSums>(a_offset(ring, share.first_block_row), ring.offset(), step > 0);
      if constexpr (kSparse) {
        wgmma_wait<0>();  // The next step would overwrite the positions, which are read asynchronously.
        release(ring.empty());
      } else {
        wgmma_wait<1>();  // Keeps the tensor cores fed, and frees the stage before.
        if (step > 0) release(previous);
        previous = ring.empty();
      }
      ring.advance(share.every);
    }
    if constexpr (!kSparse) {
      wgmma_wait<0>();
      if (share.steps > 0) release(previous);
    }
  }

  template <int kBlockRows, int kN, int kBlockSums>
  HALFTILE_DEVICE void multiply_stage(int a_offset, int b_offset, bool accumulate) const {
    constexpr int kDepth = kSparse ? 32 : 16;
    constexpr bool kNMajorB = kLayoutB == Layout::mn_major;
    std::uint32_t positions[kBlockRows * kKBlocks] = {};
    if constexpr (kSparse) {
      HALFTILE_UNROLL
      for (int block = 0; block < kBlockRows * kKBlocks; ++block) {
        positions[block] = kernel::load_shared<std::uint32_t>(a_offset + block * kABlockBytes + Packing::kValueBytes +
                                                              4 * (thread_index() % kWarpgroupThreads));
      }
    }
    const std::uint64_t a_stage = describe(a_offset, shape(kLayoutA));
    const std::uint64_t b_stage = describe(b_offset, shape(kLayoutB));
    wgmma_fence();
    unrolled<kKBlocks * kSide / kDepth * kBlockRows>([&](auto index) {
      constexpr int kRow = decltype(index)::value % kBlockRows;
      constexpr int kK = decltype(index)::value / kBlockRows * kDepth;
      constexpr int kBlock = kRow * kKBlocks + kK / kSide;
      const std::uint64_t a = a_stage + (kBlock * kABlockBytes / 16 + advance(kLayoutA, kK % kSide));
      const std::uint64_t b = b_stage + (kK / kSide * b_block_bytes_ / 16 + advance(kLayoutB, kK % kSide));
      if constexpr (kSparse) {
        wgmma_sp<T, kN, kRow * kBlockSums, kK / 32 % 2, kNMajorB>(a, b, positions[kBlock], accumulate || kK > 0);
      } else {
        wgmma<T, kN, kRow * kBlockSums, kLayoutA == Layout::mn_major, kNMajorB>(a, b, accumulate || kK > 0);
      }
    });
    wgmma_commit();
  }

  CUtensorMap a_map_;
  CUtensorMap b_map_;
  const std::byte* packed_;
  int last_block_row_;
  int blocks_across_;
  int block_rows_;
  int cols_;
  int b_block_bytes_;
  int sharers_;
  bool a_is_read_once_;
};

}  // namespace halftile::gpu::hopper
