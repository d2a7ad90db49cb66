// The MMA policy for a dense 8-bit A with a scale for each row, and the fewest tokens of 16 bits.
//
// `wgmma` needs a thread's codes in pairs, which takes four loads for each instruction, and so few tokens cannot hide
// those. `mma` takes B from registers too, so both operands can follow the order in which `ldmatrix` delivers the
// codes: of every 16 columns of K, thread q of a quad has 4q to 4q + 3.
#pragma once

#include <cstdint>

#include "gpu/hopper/consumer_work.cuh"
#include "gpu/hopper/expansion.cuh"

namespace halftile::gpu::hopper {

template <Formats kFormats, int kKBlocks>
class WarpMma {
  using T = Element<kFormats.b.element>;
  using Expansion = PlainExpansion<kFormats.a.element, T>;

  /// For kGroups groups of 8 tokens. Two sums take turns, so that an instruction does not wait for the one before.
  template <int kGroups>
  struct Cursor {
    float sums[2][kGroups][4] = {};
  };

 public:
  static constexpr bool kMayOverlap = false;
  static constexpr bool kLooksAhead = false;

  explicit WarpMma(const Problem& problem) : is_usual_(has_usual_scales(problem)), has_one_group_(problem.n() <= 8) {}

  [[nodiscard]] HALFTILE_DEVICE bool suits(const ConsumerWork& work) const {
    return is_usual_ && work.cols <= kWarpMmaCols;
  }

  /// A thread's offsets in shared memory.
  struct Operands {
    int a;
    int b;

    [[nodiscard]] HALFTILE_DEVICE Operands plus(int bytes) const { return {a + bytes, b + bytes}; }
  };

  /// Column n of an instruction is token 2 (n % 4) + n / 4 of its group. Half a warp then reads every second line of
  /// B, which the swizzle puts in different banks.
  static HALFTILE_DEVICE Operands operands_at(int a_offset, int b_offset) {
    const int n = lane_index() / 4;
    const int token = 2 * (n % 4) + n / 4;
    return {a_offset + 16 * warpgroup_thread(), b_offset + kLineBytes * token + (16 * token ^ 8 * (lane_index() % 4))};
  }

  template <int kBlockAccumulators, class Loop>
  HALFTILE_DEVICE float start(const ConsumerWork& work, Loop loop) const {
    with_constant<1, 2>(has_one_group_ || work.cols <= 8 ? 1 : 2, [&](auto groups) HALFTILE_INLINE_LAMBDA {
      Cursor<decltype(groups)::value> cursor;
      loop(cursor);
      write_accumulators(cursor);
    });
    return 1 / Expansion::kGain;
  }

  template <int kN, int kBlockAccumulators, int kGroups>
  HALFTILE_DEVICE void multiply(Cursor<kGroups>& cursor, Operands at, int b_block_bytes, bool /*accumulate*/) const {
    HALFTILE_UNROLL
    for (int first = 0; first < kKBlocks * CodeBlock::kSide; first += 32) {
      std::uint32_t codes[4];  // Two instructions' columns of the upper row, then of the lower.
      kernel::sm80::ldmatrix<false>(codes, at.a + first * kBlockRows);
      HALFTILE_UNROLL
      for (int turn = 0; turn < 2; ++turn) {
        std::uint32_t a[4];
        HALFTILE_UNROLL
        for (int i = 0; i < 4; ++i) a[i] = Expansion::expand_half(codes[turn + i % 2 * 2], i / 2, base_byte_);
        const int col = first + 16 * turn;
        const int own = (at.b ^ 2 * (col % CodeBlock::kSide)) + col / CodeBlock::kSide * b_block_bytes;
        HALFTILE_UNROLL
        for (int group = 0; group < kGroups; ++group) {
          const auto b = kernel::load_shared<uint2>(own + 8 * group * kLineBytes);
          kernel::sm80::mma_m16n8k16<T>(cursor.sums[turn][group], a, {b.x, b.y});
        }
      }
    }
  }

  /// One thread releases a stage for all four warps, which only `wgmma` would keep together.
  template <int kPending, int kGroups>
  static HALFTILE_DEVICE void wait(const Cursor<kGroups>& /*cursor*/) {
    consumer_barrier(warp_index() / 4 % 2);
  }

 private:
  /// Puts the tokens back in order. Thread q of a quad gets column q and q + 4, in turns that differ between
  /// neighbours, as those get theirs from the same threads.
  template <int kGroups>
  static HALFTILE_DEVICE void write_accumulators(const Cursor<kGroups>& cursor) {
    const int q = lane_index() % 4;
    unrolled<kWarpMmaCols / 4>([&](auto pair) {
      constexpr int kFirst = 2 * decltype(pair)::value;
      float got[2] = {};
      if constexpr (kFirst / 4 < kGroups) {
        const auto sum = [&](int i) {
          return cursor.sums[0][kFirst / 4][kFirst % 4 + i] + cursor.sums[1][kFirst / 4][kFirst % 4 + i];
        };
        HALFTILE_UNROLL
        for (int turn = 0; turn < 2; ++turn) {
          got[turn] = __shfl_sync(~0U, turn == q / 2 ? sum(0) : sum(1), q / 2 + 2 * (turn ^ q % 2), 4);
        }
      }
      write_accumulator<kFirst>(q % 2 == 0 ? got[0] : got[1]);
      write_accumulator<kFirst + 1>(q % 2 == 0 ? got[1] : got[0]);
    });
  }

  bool is_usual_;
  bool has_one_group_;
  /// Not a constant: a `prmt` takes only one, and ptxas would move the other into a register each time.
  std::uint32_t base_byte_ = Expansion::kBaseByte;
};

/// In the place of `WarpMma`, for the formats that it does not take.
struct NoWarpMma {
  explicit NoWarpMma(const Problem& /*problem*/) {}
};

}  // namespace halftile::gpu::hopper
