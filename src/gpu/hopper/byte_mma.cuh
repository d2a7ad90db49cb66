// The MMA policy for int8 x int8 and fp8 x fp8, with `wgmma` or `wgmma.sp` straight from shared memory.
//
// The tensor cores keep only about 13 bits of an fp8 sum, and truncate. So with kPromotes each block along K starts
// from zero, and is then added to a second set of registers in f32. That is also where scales that change along K go.
#pragma once

#include <cstdint>

#include "gpu/hopper/consumer_work.cuh"

namespace halftile::gpu::hopper {

template <Formats kFormats, int kKBlocks, bool kPromotes>
class ByteMma {
  static constexpr bool kSparse = kFormats.a.sparsity == Sparsity::two_of_four;
  static constexpr int kInstructions = kSparse ? 2 : 4;                           ///< For a block.
  static constexpr int kInstructionBytes = code_bytes(kFormats) / kInstructions;  ///< Of A, with its metadata.
  static_assert(block_depth(kFormats) == detail::kFp8Block);

 public:
  /// The scales are written into the accumulators, and such a write serialises a loop that leaves a step in flight.
  static constexpr bool kMayOverlap = false;

  explicit ByteMma(const Problem& problem) : has_block_scales_(has_block_scales(problem.formats())) {
    if (!has_block_scales_) return;
    const QuantizedPacking packing(problem.weight());
    const std::int64_t blocks = ceil_div(problem.k(), detail::kFp8Block);
    const std::int64_t record = packing.record.bytes() / packing.record.scale_bytes();
    a_scales_ = {static_cast<const std::byte*>(problem.a.data) + packing.records,
                 packing.record.scale_dtype,
                 packing.bands,
                 blocks,
                 packing.groups * record,
                 packing.groups > 1 ? record : 0};
    b_scales_ = problem.quantization.b_scales;
    if (b_scales_.rows == 1) b_scales_.row_stride = 0;
  }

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

  struct Cursor {
    Position corner;
    int block;  ///< Along K.
    int skipped_blocks;
    TokenTable tokens;
    int buffer;  ///< Which half of the table has the scales. They take turns, so one barrier guards both.
  };

  template <int kBlockAccumulators>
  static HALFTILE_DEVICE Cursor start(const ConsumerWork& work) {
    if constexpr (kPromotes) {
      unrolled<kBlockAccumulators>([](auto i) { write_accumulator<kBlockAccumulators + decltype(i)::value>(0); });
    }
    return {work.corner, work.first_step * kKBlocks, (work.every - 1) * kKBlocks, work.tokens, 0};
  }

  template <int kMBlocks, int kN, int kBlockAccumulators>
  HALFTILE_DEVICE void multiply(Cursor& cursor, Operands at, int b_block_bytes, bool accumulate) const {
    static_assert(kMBlocks == 1, "a consumer takes one band of rows");
    if constexpr (kPromotes) {
      HALFTILE_NO_UNROLL
      for (int block = 0; block < kKBlocks; ++block, ++cursor.block) {
        const int scales = cursor.tokens.offset + 4 * kN * cursor.buffer;
        cursor.buffer ^= 1;
        // Before the instructions, as nothing may come between a sparse one and its wait.
        if (has_block_scales_) share_scales<kN>(cursor, scales);
        issue<kN, 1>(at, block, b_block_bytes, never_);
        wgmma_wait<0>();
        promote<kN, kBlockAccumulators>(scales);
      }
      cursor.block += cursor.skipped_blocks;
    } else {
      issue<kN, kKBlocks>(at, 0, b_block_bytes, accumulate);
    }
  }

  /// Leaves the sums where the other policies do.
  template <int kBlockAccumulators>
  static HALFTILE_DEVICE void finish() {
    if constexpr (kPromotes) {
      unrolled<kBlockAccumulators>([](auto i) {
        write_accumulator<decltype(i)::value>(read_accumulator<kBlockAccumulators + decltype(i)::value>());
      });
    }
  }

 private:
  /// kBlocks blocks from `first`, as one `wgmma` group.
  template <int kN, int kBlocks>
  static HALFTILE_DEVICE void issue(Operands at, int first, int b_block_bytes, bool accumulate) {
    const auto a_distance = [&](int index) { return (first * kInstructions + index) * kInstructionBytes; };
    std::uint32_t metadata[kBlocks * kInstructions] = {};
    HALFTILE_UNROLL
    for (int i = 0; kSparse && i < kBlocks * kInstructions; ++i) {
      metadata[i] = kernel::load_shared<std::uint32_t>(at.metadata + a_distance(i));
    }
    wgmma_fence();
    HALFTILE_UNROLL
    for (int i = 0; i < kBlocks * kInstructions; ++i) {
      const int b_distance =
          (first + i / kInstructions) * b_block_bytes + i % kInstructions * (kLineBytes / kInstructions);
      wgmma_bytes<kFormats.a.element == DType::int8, kN, kSparse>(advance_descriptor(at.a, a_distance(i)),
                                                                  advance_descriptor(at.b, b_distance), metadata[i],
                                                                  accumulate || i > 0);
    }
    wgmma_commit();
  }

  /// Puts each token's scale for this block, times the band's, in the table. What lies outside takes the last.
  template <int kN>
  HALFTILE_DEVICE void share_scales(const Cursor& cursor, int scales) const {
    const int block = min(cursor.block, static_cast<int>(a_scales_.cols) - 1);
    const int band = min(cursor.corner.row / kBlockRows, static_cast<int>(a_scales_.rows) - 1);
    const float of_band = kernel::load_float(a_scales_, band, block);
    HALFTILE_NO_UNROLL
    for (int col = warpgroup_thread(); col < kN; col += kWarpgroupThreads) {
      const int token = min(cursor.corner.col + col, static_cast<int>(b_scales_.cols) - 1);
      kernel::store_shared(scales + 4 * col, of_band * kernel::load_float(b_scales_, block, token));
    }
    cursor.tokens.barrier();
  }

  template <int kN, int kSums>
  HALFTILE_DEVICE void promote(int scales) const {
    const auto add = [](auto index, float scale) {
      constexpr int kIndex = decltype(index)::value;
      write_accumulator<kSums + kIndex>(fmaf(read_accumulator<kIndex>(), scale, read_accumulator<kSums + kIndex>()));
    };
    if (!has_block_scales_) return unrolled<kN / 2>([&](auto i) { add(i, 1); });
    float2 pair;
    unrolled<kN / 2>([&](auto i) {
      if (i % 4 == 0) pair = kernel::load_shared<float2>(scales + 4 * (accumulator_col() + 2 * i));
      add(i, i % 2 == 0 ? pair.x : pair.y);
    });
  }

  /// If ptxas knows that a block's first instruction never accumulates, it serialises them all (C7511).
  bool never_ = false;
  bool has_block_scales_;
  ConstMatrixView a_scales_;  ///< Bands x blocks, and 1 where the rows have scales of their own.
  ConstMatrixView b_scales_;  ///< Blocks x tokens.
};

}  // namespace halftile::gpu::hopper
