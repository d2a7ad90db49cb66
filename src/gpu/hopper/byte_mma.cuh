// The MMA policy for int8 x int8 and fp8 x fp8, with `wgmma` or `wgmma.sp` straight from shared memory.
//
// The tensor cores keep only about 13 bits of an fp8 sum, and truncate. So with kPromotes each block along K starts
// from zero in a spare set of registers, and is then added to the accumulators in f32. That is also where scales that
// change along K go.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gpu/hopper/block_scales.cuh"

namespace halftile::gpu::hopper {

template <Formats kFormats, int kMBlocks, int kKBlocks, bool kPromotes>
class ByteMma {
  static constexpr bool kSparse = kFormats.a.sparsity == Sparsity::two_of_four;
  static constexpr int kInstructions = kSparse ? 2 : 4;                           ///< For a block.
  static constexpr int kInstructionBytes = code_bytes(kFormats) / kInstructions;  ///< Of A, with its metadata.
  static_assert(block_depth(kFormats) == detail::kFp8Block);

 public:
  static constexpr bool kMayOverlap = !kSparse && !kPromotes;
  static constexpr bool kLooksAhead = false;

  explicit ByteMma(const Problem& problem) : block_scales_(problem) {}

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
    if constexpr (kPromotes) {
      unrolled<kMBlocks * kBlockAccumulators>([](auto i) { write_accumulator<decltype(i)::value>(0); });
      if (block_scales_.exist()) {
        loop(block_scales_.start<2 * kBlockAccumulators, kKBlocks>(work));
        return 1;
      }
    }
    loop(NoBlockScales{});
    return 1;
  }

  template <int kN, int kBlockAccumulators, class Scales>
  HALFTILE_DEVICE void multiply(Scales& scales, Operands at, int b_block_bytes, bool accumulate) const {
    if constexpr (kPromotes) {
      constexpr int kSpare = kMBlocks * kBlockAccumulators;
      // These pairs of scales are read while the first band multiplies, and serve the second too.
      constexpr int kKept = kMBlocks == 1 ? 1 : std::min(kN / 8, 8);
      float2 kept[kKept];
      unrolled<kKBlocks * kMBlocks>([&](auto index) {
        constexpr int kBand = decltype(index)::value % kMBlocks;
        const auto metadata = load_metadata<1>(at, kBand * kKBlocks + index / kMBlocks);
        wgmma_fence();
        issue<kN, kSpare>(at, kBand, index / kMBlocks, b_block_bytes, metadata.items, zero_ != 0);
        wgmma_commit();
        if constexpr (kBand == 0) {
          scales.next_block(index / kMBlocks + 1 == kKBlocks);
          HALFTILE_UNROLL
          for (int i = 0; i < kKept; ++i) kept[i] = scales.own_pair(8 * i);
        }
        wgmma_wait<0>();
        HALFTILE_UNROLL
        for (int i = 0; kSparse && i < kInstructions; ++i) hold_metadata(metadata.items[i], zero_);
        promote<kN, kSpare, kBand * kBlockAccumulators>(
            [&](int i) { return i < kKept ? kept[i] : scales.own_pair(8 * i); });
      });
    } else {
      const auto metadata = load_metadata<kMBlocks * kKBlocks>(at, 0);
      wgmma_fence();
      unrolled<kMBlocks * kKBlocks>([&](auto index) {
        constexpr int kBand = decltype(index)::value / kKBlocks;
        issue<kN, kBand * kBlockAccumulators>(at, kBand, index % kKBlocks, b_block_bytes,
                                              metadata.items + index * kInstructions,
                                              accumulate || index % kKBlocks > 0);
      });
      wgmma_commit();
    }
  }

  template <int kPending, class Scales>
  static HALFTILE_DEVICE void wait(const Scales& /*scales*/) {
    if constexpr (!kPromotes) wgmma_wait<kPending>();
  }

  template <int kN, int kBlockAccumulators, class Cursor>
  HALFTILE_DEVICE void promote_last(const Cursor& /*cursor*/) const {}

 private:
  template <int kBlocks>
  struct Metadata {
    std::uint32_t items[kBlocks * kInstructions];
  };

  /// A stage's blocks go along K, and then on to the next band.
  template <int kBlocks>
  static HALFTILE_DEVICE Metadata<kBlocks> load_metadata(Operands at, int first) {
    Metadata<kBlocks> metadata{};
    HALFTILE_UNROLL
    for (int i = 0; kSparse && i < kBlocks * kInstructions; ++i) {
      metadata.items[i] =
          kernel::load_shared<std::uint32_t>(at.metadata + (first * kInstructions + i) * kInstructionBytes);
    }
    return metadata;
  }

  /// One block, into the accumulators from kFirst.
  template <int kN, int kFirst>
  static HALFTILE_DEVICE void issue(Operands at, int band, int block, int b_block_bytes, const std::uint32_t* metadata,
                                    bool accumulate) {
    HALFTILE_UNROLL
    for (int i = 0; i < kInstructions; ++i) {
      wgmma_bytes<kFormats.a.element == DType::int8, kN, kFirst, kSparse>(
          advance_descriptor(at.a, ((band * kKBlocks + block) * kInstructions + i) * kInstructionBytes),
          advance_descriptor(at.b, block * b_block_bytes + i * (kLineBytes / kInstructions)), metadata[i],
          accumulate || i > 0);
    }
  }

  template <int kN, int kFrom, int kTo, class Pair>
  static HALFTILE_DEVICE void promote(Pair pair_of_scales) {
    float2 pair;
    unrolled<kN / 2>([&](auto index) {
      constexpr int kIndex = decltype(index)::value;
      if (kIndex % 4 == 0) pair = pair_of_scales(kIndex / 4);
      const float scale = kIndex % 2 == 0 ? pair.x : pair.y;
      write_accumulator<kTo + kIndex>(
          fmaf(read_accumulator<kFrom + kIndex>(), scale, read_accumulator<kTo + kIndex>()));
    });
  }

  /// Not a constant: if ptxas knows that a block's first instruction never accumulates, it serialises them all (C7511).
  std::uint32_t zero_ = 0;
  BlockScales block_scales_;
};

}  // namespace halftile::gpu::hopper
