// The MMA policy for int8 x int8 and fp8 x fp8, with `wgmma` or `wgmma.sp` straight from shared memory.
//
// The tensor cores keep only about 13 bits of an fp8 sum, and truncate. So with kPromotes each block along K starts
// from zero in a spare set of registers, and is then added to the accumulators in f32. That is also where scales that
// change along K go.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gpu/hopper/block_scales.cuh"

namespace halftile::gpu::hopper {

template <Formats kFormats, int kMBlocks, int kKBlocks, bool kPromotes>
class ByteMma {
  static constexpr bool kSparse = kFormats.a.sparsity == Sparsity::two_of_four;
  static constexpr int kInstructions = kSparse ? 2 : 4;                           ///< For a block.
  static constexpr int kInstructionBytes = code_bytes(kFormats) / kInstructions;  ///< Of A, with its metadata.
  static constexpr int kBlocks = kMBlocks * kKBlocks;                             ///< Of a step.
  /// These pairs of scales are read while the first band multiplies, and serve the second too.
  static constexpr int kKeptPairs = kMBlocks == 1 ? 1 : 8;
  static_assert(block_depth(kFormats) == detail::kFp8Block);

  struct Metadata {
    std::uint32_t words[kInstructions];
  };

  /// The cursor of a main loop that multiplies straight into the accumulators.
  struct Direct {};

  template <class Scales>
  struct Promoting {
    Scales scales;
    float2 kept[kKeptPairs] = {};
    Metadata metadata[kBlocks] = {};  ///< For each turn. It is loaded while the turn before multiplies.
  };

 public:
  /// 2:4 instructions are bound by shared memory and power, and gain nothing by a step in flight.
  static constexpr bool kMayOverlap = !kSparse && !kPromotes;
  /// A promoted block is short, so the wait for the next stage counts. The streaming kernel gains nothing by that.
  static constexpr bool kLooksAhead = kPromotes && kKBlocks == 1;

  explicit ByteMma(const Problem& problem) : must_promote_(must_promote(problem)), block_scales_(problem) {}

  struct Operands {
    std::uint64_t a;  ///< Matrix descriptors.
    std::uint64_t b;
    int metadata;

    [[nodiscard]] HALFTILE_DEVICE Operands plus(unsigned bytes) const {
      return {advance_descriptor(a, bytes), advance_descriptor(b, bytes), metadata + static_cast<int>(bytes)};
    }
  };

  static HALFTILE_DEVICE Operands operands_at(int a_offset, int b_offset) {
    constexpr int kValueBytes = code_block(kFormats.a).value_bytes();
    return {describe(a_offset, packed_rows()), describe(b_offset, swizzled_rows()),
            a_offset + kValueBytes + 4 * warpgroup_thread()};
  }

  template <int kBlockAccumulators, class Loop>
  HALFTILE_DEVICE float start(const ConsumerWork& work, Loop loop) const {
    // The streaming kernel has no variants for fast sums. Its narrow tiles would not gain by them.
    constexpr bool kHasBothLoops = kKBlocks > 1 && 2 * kBlockAccumulators > streaming::kNarrowCols;
    if constexpr (!kPromotes || kHasBothLoops) {
      if (!kPromotes || !must_promote_) {
        loop(Direct{});
        return 1;
      }
    }
    if constexpr (kPromotes) {
      unrolled<kMBlocks * kBlockAccumulators>([](auto i) { write_accumulator<decltype(i)::value>(0); });
      if (block_scales_.exist()) {
        loop(promoting(block_scales_.start<2 * kBlockAccumulators, kKBlocks>(work)));
      } else {
        loop(promoting(NoBlockScales{}));
      }
    }
    return 1;
  }

  template <class Cursor>
  static HALFTILE_DEVICE void look_ahead(Cursor& cursor, Operands at) {
    if constexpr (kLoadsAhead) cursor.metadata[0] = load_metadata(at, 0, 0);
  }

  template <int kN, int kBlockAccumulators>
  static HALFTILE_DEVICE void multiply(Direct /*cursor*/, Operands at, int b_block_bytes, bool accumulate) {
    Metadata metadata[kBlocks];
    HALFTILE_UNROLL
    for (int i = 0; i < kBlocks; ++i) metadata[i] = load_metadata(at, i / kKBlocks, i % kKBlocks);
    wgmma_fence();
    unrolled<kBlocks>([&](auto index) {
      constexpr int kBand = decltype(index)::value / kKBlocks;
      issue<kN, kBand * kBlockAccumulators>(at, kBand, index % kKBlocks, b_block_bytes, metadata[index],
                                            accumulate || index % kKBlocks > 0);
    });
    wgmma_commit();
  }

  /// A turn is one block of one band. The last is left in flight, for `wait` and `promote_last`.
  template <int kN, int kBlockAccumulators, class Scales>
  HALFTILE_DEVICE void multiply(Promoting<Scales>& cursor, Operands at, int b_block_bytes, bool /*accumulate*/) const {
    if constexpr (!kLoadsAhead) cursor.metadata[0] = load_metadata(at, 0, 0);
    unrolled<kBlocks>([&](auto index) {
      constexpr int kTurn = decltype(index)::value;
      constexpr int kNext = kTurn + 1;
      wgmma_fence();
      issue<kN, kMBlocks * kBlockAccumulators>(at, kTurn % kMBlocks, kTurn / kMBlocks, b_block_bytes,
                                               cursor.metadata[kTurn], zero_ != 0);
      wgmma_commit();
      if constexpr (kNext < kBlocks) cursor.metadata[kNext] = load_metadata(at, kNext % kMBlocks, kNext / kMBlocks);
      if constexpr (kTurn % kMBlocks == 0) {
        cursor.scales.next_block(kTurn / kMBlocks + 1 == kKBlocks);
        HALFTILE_UNROLL
        for (int i = 0; i < kKeptPairs && 8 * i < kN; ++i) cursor.kept[i] = cursor.scales.own_pair(8 * i);
      }
      if constexpr (kNext < kBlocks) {
        wgmma_wait<0>();
        promote<kN, kBlockAccumulators, kTurn>(cursor);
      }
    });
  }

  template <int kPending, class Cursor>
  static HALFTILE_DEVICE void wait(const Cursor& /*cursor*/) {
    wgmma_wait<kPending>();
  }

  /// Ends a step, after its `wait`. It does not need the stage.
  template <int kN, int kBlockAccumulators, class Cursor>
  HALFTILE_DEVICE void promote_last(const Cursor& cursor) const {
    if constexpr (!std::is_same_v<Cursor, Direct>) promote<kN, kBlockAccumulators, kBlocks - 1>(cursor);
  }

 private:
  /// The first turn's metadata, unless that turn is the one in flight.
  static constexpr bool kLoadsAhead = kLooksAhead && kBlocks > 1;

  template <class Scales>
  static HALFTILE_DEVICE Promoting<Scales> promoting(Scales scales) {
    return {scales};
  }

  /// A stage's blocks go along K, and then on to the next band.
  static HALFTILE_DEVICE int instruction_offset(int band, int block, int i) {
    return ((band * kKBlocks + block) * kInstructions + i) * kInstructionBytes;
  }

  static HALFTILE_DEVICE Metadata load_metadata(Operands at, int band, int block) {
    Metadata metadata{};
    HALFTILE_UNROLL
    for (int i = 0; kSparse && i < kInstructions; ++i) {
      metadata.words[i] = kernel::load_shared<std::uint32_t>(at.metadata + instruction_offset(band, block, i));
    }
    return metadata;
  }

  /// One block, into the accumulators from kFirst.
  template <int kN, int kFirst>
  static HALFTILE_DEVICE void issue(Operands at, int band, int block, int b_block_bytes, Metadata metadata,
                                    bool accumulate) {
    HALFTILE_UNROLL
    for (int i = 0; i < kInstructions; ++i) {
      wgmma_bytes<kFormats.a.element == DType::int8, kN, kFirst, kSparse>(
          advance_descriptor(at.a, instruction_offset(band, block, i)),
          advance_descriptor(at.b, block * b_block_bytes + i * (kLineBytes / kInstructions)), metadata.words[i],
          accumulate || i > 0);
    }
  }

  /// Adds a turn's sums to the accumulators, once its instructions have finished.
  template <int kN, int kBlockAccumulators, int kTurn, class Scales>
  HALFTILE_DEVICE void promote(const Promoting<Scales>& cursor) const {
    constexpr int kFrom = kMBlocks * kBlockAccumulators;
    constexpr int kTo = kTurn % kMBlocks * kBlockAccumulators;
    HALFTILE_UNROLL
    for (int i = 0; kSparse && i < kInstructions; ++i) hold_metadata(cursor.metadata[kTurn].words[i], zero_);
    float2 pair;
    unrolled<kN / 2>([&](auto index) {
      constexpr int kIndex = decltype(index)::value;
      if constexpr (kIndex % 4 == 0) {
        pair = kIndex / 4 < kKeptPairs ? cursor.kept[kIndex / 4 % kKeptPairs] : cursor.scales.own_pair(2 * kIndex);
      }
      const float scale = kIndex % 2 == 0 ? pair.x : pair.y;
      write_accumulator<kTo + kIndex>(
          fmaf(read_accumulator<kFrom + kIndex>(), scale, read_accumulator<kTo + kIndex>()));
    });
  }

  /// Not a constant: if ptxas knows that a block's first instruction never accumulates, it serialises them all (C7511).
  std::uint32_t zero_ = 0;
  bool must_promote_;
  BlockScales block_scales_;
};

}  // namespace halftile::gpu::hopper
