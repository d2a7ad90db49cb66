// The MMA policy for 16-bit operands: how a warpgroup multiplies one stage, with `wgmma` or `wgmma.sp` straight from
// shared memory.
//
// For a tile, every policy's `start` calls the main loop with a cursor, whose type may choose among forms of the loop.
// It returns what the sums must be multiplied by. For each stage the warpgroup calls `multiply`, and then `wait` for
// all but so many of its `wgmma` groups.
#pragma once

#include <cstdint>

#include "gpu/hopper/consumer_work.cuh"

namespace halftile::gpu::hopper {

template <Formats kFormats, int kMBlocks, int kKBlocks>
class Mma {
  static constexpr bool kSparse = kFormats.a.sparsity == Sparsity::two_of_four;
  static constexpr Layout kLayoutA = kFormats.a.layout;
  static constexpr Layout kLayoutB = kFormats.b.layout;
  static constexpr int kElementBytes = size_of(kFormats.b.element);
  static constexpr int kABlockBytes = a_block_bytes(kFormats);
  static constexpr int kBlockDepth = block_depth(kFormats);
  /// One instruction reads 32 bytes of each row of A, which hold twice as much of K if they are the kept values.
  static constexpr int kInstructionDepth = (kSparse ? 64 : 32) / kElementBytes;
  using T = Element<kFormats.a.element>;

 public:
  /// Whether a stage may still be in flight while the next is issued. `wgmma.sp` reads its metadata register after it
  /// has issued, and ptxas may reuse that register, so a sparse stage must be waited for.
  static constexpr bool kMayOverlap = !kSparse;
  /// Whether the main loop calls `look_ahead` with each stage, before it waits for the one before.
  static constexpr bool kLooksAhead = false;

  explicit Mma(const Problem& /*problem*/) {}

  struct Cursor {};

  template <int kBlockAccumulators, class Loop>
  static HALFTILE_DEVICE float start(const ConsumerWork& /*work*/, Loop loop) {
    loop(Cursor{});
    return 1;
  }

  template <int kPending>
  static HALFTILE_DEVICE void wait(Cursor /*cursor*/) {
    wgmma_wait<kPending>();
  }

  /// Where a consumer's operands are in one stage.
  struct Operands {
    std::uint64_t a;  ///< Matrix descriptors.
    std::uint64_t b;
    int metadata;

    [[nodiscard]] HALFTILE_DEVICE Operands plus(unsigned bytes) const {
      return {advance_descriptor(a, bytes), advance_descriptor(b, bytes), metadata + static_cast<int>(bytes)};
    }
  };

  static HALFTILE_DEVICE Operands operands_at(int a_offset, int b_offset) {
    return {describe(a_offset, shape(kLayoutA)), describe(b_offset, shape(kLayoutB)),
            a_offset + Packing::kValueBytes + 4 * warpgroup_thread()};
  }

  /// Issues the products of kMBlocks blocks of A with kN columns of B, as one `wgmma` group. Each block has
  /// kBlockAccumulators registers.
  template <int kN, int kBlockAccumulators>
  static HALFTILE_DEVICE void multiply(Cursor& /*cursor*/, Operands at, int b_block_bytes, bool accumulate) {
    constexpr bool kNMajorB = kLayoutB == Layout::mn_major;
    std::uint32_t metadata[kMBlocks * kKBlocks] = {};
    if constexpr (kSparse) {
      HALFTILE_UNROLL
      for (int block = 0; block < kMBlocks * kKBlocks; ++block) {
        metadata[block] = kernel::load_shared<std::uint32_t>(at.metadata + block * kABlockBytes);
      }
    }
    wgmma_fence();
    unrolled<kKBlocks * kBlockDepth / kInstructionDepth * kMBlocks>([&](auto index) {
      constexpr int kRow = decltype(index)::value % kMBlocks;
      constexpr int kK = decltype(index)::value / kMBlocks * kInstructionDepth;
      constexpr int kBlock = kRow * kKBlocks + kK / kBlockDepth;
      constexpr int kFirst = kRow * kBlockAccumulators;
      const std::uint64_t a = advance_descriptor(at.a, kBlock * kABlockBytes + distance(kLayoutA, kK % kBlockDepth));
      const std::uint64_t b =
          advance_descriptor(at.b, kK / kBlockDepth * b_block_bytes + distance(kLayoutB, kK % kBlockDepth));
      if constexpr (kSparse) {
        constexpr int kSelector = kK / kInstructionDepth % 2;
        wgmma_sp<T, kN, kFirst, kSelector, kNMajorB>(a, b, metadata[kBlock], accumulate || kK > 0);
      } else {
        wgmma<T, kN, kFirst, kLayoutA == Layout::mn_major, kNMajorB>(a, b, accumulate || kK > 0);
      }
    });
    wgmma_commit();
  }

 private:
  static constexpr MatrixShape shape(Layout layout) {
    if (layout == Layout::packed) return packed_rows();
    return layout == Layout::k_major ? swizzled_rows() : MatrixShape{kDenseBlockBytes, 8 * kLineBytes, true};
  }

  /// The bytes from the start of a block to its column k.
  static constexpr int distance(Layout layout, int k) {
    if (layout == Layout::packed) return Packing::values_offset(0, k);
    return k * (layout == Layout::k_major ? kElementBytes : kLineBytes);
  }
};

}  // namespace halftile::gpu::hopper
