// Quantises activations: f16 or bf16 to fp8 or int8, by token or in groups along it, with the bits of `Scale::encode`.
//
// A team of threads holds a block in its registers, so memory is read once.
#pragma once

#include <bit>
#include <cstdint>

#include <halftile/kernel/arch/early_launch.hpp>
#include <halftile/kernel/arch/encoding.hpp>
#include <halftile/kernel/reduce.hpp>
#include <halftile/kernel/tile_order.hpp>

#include "core/quantizer.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

/// A thread holds up to `kChunks` chunks of T. With `kAligned`, each is eight neighbours that move in one instruction.
/// Without, lanes take single elements in turn, so any width and alignment will do.
template <class T, int kBlockThreads, int kChunks, bool kAligned>
class TokenKernel {
 public:
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kResidentBlocks = 1024 / kThreads;

  /// A team is a power of two of threads. Each is repeated in `parts` blocks, which all find the range and then encode
  /// different chunks. So a few long tokens are not left to as few SMs.
  TokenKernel(const detail::QuantizeProblem& problem, int team_threads, int parts)
      : problem_(problem),
        groups_(static_cast<unsigned>(problem.out.scales.cols)),
        teams_(static_cast<unsigned>(problem.out.scales.rows * problem.out.scales.cols)),
        team_bits_(std::countr_zero<unsigned>(team_threads)),
        part_bits_(std::countr_zero<unsigned>(parts)) {}

  void launch(void* stream) const {
    const auto blocks = static_cast<int>(kernel::ceil_div(teams_, kThreads >> team_bits_) << part_bits_);
    kernel::launch_early(*this, {blocks, kernel::block_reduce_bytes<std::uint32_t>(kThreads)}, stream);
  }

  HALFTILE_DEVICE void operator()() const {
    const Share share = own_share();
    kernel::wait_for_earlier_kernels();
    kernel::allow_next_kernel();
    Pairs chunks[kChunks] = {};
    HALFTILE_UNROLL
    for (int i = 0; i < kChunks; ++i) load(share, i, chunks[i]);

    const detail::Scale scale = problem_.choose_scale(team_range(chunks));
    if (!Divider::is_exact(scale.factor)) {
      encode_slowly(share, scale);
    } else if (problem_.out.codes.dtype == DType::fp8) {
      encode(share, chunks, Divider(scale.factor),
             [](const Ratios& ratios) { return kernel::detail::pack_fp8(ratios); });
    } else {
      encode(share, chunks, Divider(scale.factor), [&](const Ratios& ratios) { return to_int8(ratios, scale); });
    }
    if (!share.leads) return;
    problem_.out.set_scale(share.row, share.group, scale);
    if (problem_.row_scales.data != nullptr) *kernel::address<float>(problem_.row_scales, share.row, 0) = scale.factor;
  }

 private:
  using Pairs = kernel::Chunk<std::uint32_t>;
  using Ratios = float[4];
  static constexpr int kPerChunk = 8;

  /// A thread's part of a block, from its first element on.
  struct Share {
    unsigned row;
    unsigned group;
    bool leads;
    int cols_left;  ///< Of the block. A team past the last has none, but still takes part in the barrier.
    const T* values;
    detail::Code* codes;
  };

  /// Divides as IEEE 754 does in three instructions: a product with the reciprocal, corrected by its remainder.
  struct Divider {
    HALFTILE_DEVICE explicit Divider(float value) : divisor(value), reciprocal(1 / value) {}

    /// Whether a remainder can only underflow where the quotient's code is zero.
    static HALFTILE_DEVICE bool is_exact(float divisor) { return divisor > 0x1p-60F && divisor < 0x1p60F; }

    HALFTILE_DEVICE float operator()(float value) const {
      const float guess = value * reciprocal;
      return __builtin_fmaf(-__builtin_fmaf(guess, divisor, -value), reciprocal, guess);  // These signs keep a -0.
    }

    float divisor;
    float reciprocal;
  };

  [[nodiscard]] HALFTILE_DEVICE int part() const { return kernel::block_index() & ((1 << part_bits_) - 1); }

  [[nodiscard]] HALFTILE_DEVICE Share own_share() const {
    const unsigned thread = (kernel::block_index() >> part_bits_) * kThreads + kernel::thread_index();
    const unsigned team = thread >> team_bits_;
    const unsigned member = thread - (team << team_bits_);
    const bool exists = team < teams_;
    // The last thread of the last part has the least to encode.
    const bool is_last = member + 1 == 1U << team_bits_ && part() + 1 == 1 << part_bits_;
    const unsigned row = exists ? groups_.quotient(team) : 0;
    const unsigned group = groups_.remainder(team);
    const auto block_cols = static_cast<int>(problem_.out.block_cols);
    const auto cols = static_cast<int>(problem_.values.cols);
    const auto first = static_cast<int>(group) * block_cols;
    const int col = first + static_cast<int>(member) * (kAligned ? kPerChunk : 1);
    return {row,
            group,
            exists && is_last,
            exists ? (first + block_cols < cols ? first + block_cols : cols) - col : 0,
            kernel::address<T>(problem_.values, row, 0) + col,
            kernel::address<detail::Code>(problem_.out.codes, row, 0) + col};
  }

  /// Of element i of a chunk, from the share's first.
  [[nodiscard]] HALFTILE_DEVICE int column(int chunk, int i = 0) const {
    return kAligned ? (chunk * kPerChunk << team_bits_) + i : (chunk * kPerChunk + i) << team_bits_;
  }

  [[nodiscard]] HALFTILE_DEVICE bool encodes(const Share& share, int chunk) const {
    return column(chunk) < share.cols_left && (chunk & ((1 << part_bits_) - 1)) == part();
  }

  HALFTILE_DEVICE void load(const Share& share, int chunk, Pairs& pairs) const {
    if (column(chunk) >= share.cols_left) return;
    if constexpr (kAligned) {
      pairs = *reinterpret_cast<const Pairs*>(share.values + column(chunk));
    } else {
      HALFTILE_UNROLL
      for (int i = 0; i < kPerChunk; ++i) {
        const std::uint32_t bits = column(chunk, i) < share.cols_left ? share.values[column(chunk, i)].bits : 0;
        pairs.items[i / 2] |= bits << (i % 2 * 16);
      }
    }
  }

  HALFTILE_DEVICE void store(const Share& share, int chunk, std::uint64_t codes) const {
    if constexpr (kAligned) {
      *reinterpret_cast<std::uint64_t*>(share.codes + column(chunk)) = codes;
    } else {
      HALFTILE_UNROLL
      for (int i = 0; i < kPerChunk; ++i) {
        if (column(chunk, i) < share.cols_left)
          share.codes[column(chunk, i)] = static_cast<detail::Code>(codes >> 8 * i);
      }
    }
  }

  [[nodiscard]] HALFTILE_DEVICE detail::Range team_range(const Pairs (&chunks)[kChunks]) const {
    std::uint32_t highs = 0;
    std::uint32_t depths = 0;  // Below zero.
    HALFTILE_UNROLL
    for (int i = 0; i < 4 * kChunks; ++i) {
      highs = larger(highs, chunks[i / 4].items[i % 4]);
      depths = larger(depths, chunks[i / 4].items[i % 4] ^ 0x8000'8000);
    }
    const std::uint32_t own = larger((highs & 0xffff) | depths << 16, highs >> 16 | (depths & 0xffff'0000));
    const std::uint32_t both = largest_in_team(own & 0x7fff'7fff);
    const float high = kernel::unpack_pair<T>(both, 0);
    const float depth = kernel::unpack_pair<T>(both, 1);
    return {-depth, high, detail::is_finite(high) && detail::is_finite(depth)};
  }

  static HALFTILE_DEVICE std::uint32_t larger(std::uint32_t a, std::uint32_t b) {
    return kernel::detail::max_pairs<T>(a, b);
  }

  /// Of each half. They have no signs, so they order as integers. With few tokens, `block_reduce` is too slow.
  [[nodiscard]] HALFTILE_DEVICE std::uint32_t largest_in_team(std::uint32_t pair) const {
    const auto in_wave = [](std::uint32_t own) {
      return kernel::detail::wave_max(own & 0xffff) | kernel::detail::wave_max(own & 0xffff'0000);
    };
    const unsigned waves = (1U << team_bits_) / kernel::kWaveLanes;
    if (waves == 0)
      return kernel::wave_reduce(
          pair, [](auto a, auto b) { return larger(a, b); }, 1 << team_bits_);
    pair = in_wave(pair);
    if (waves == 1) return pair;
    const unsigned thread = kernel::thread_index();
    const unsigned wave = thread / kernel::kWaveLanes;
    if (thread % kernel::kWaveLanes == 0) kernel::store_shared(static_cast<int>(4 * wave), pair);
    kernel::barrier();
    return in_wave(kernel::load_shared<std::uint32_t>(static_cast<int>(4 * (wave ^ (thread & (waves - 1))))));
  }

  /// `pack` makes a word of codes from four quotients.
  template <class Pack>
  HALFTILE_DEVICE void encode(const Share& share, const Pairs (&chunks)[kChunks], Divider divide, Pack pack) const {
    HALFTILE_UNROLL
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      if (!encodes(share, chunk)) continue;
      Ratios ratios[2];
      HALFTILE_UNROLL
      for (int i = 0; i < kPerChunk; ++i) {
        ratios[i / 4][i % 4] = divide(kernel::unpack_pair<T>(chunks[chunk].items[i / 2], i % 2));
      }
      store(share, chunk, pack(ratios[0]) | std::uint64_t{pack(ratios[1])} << 32);
    }
  }

  /// Floats near 1.5 * 2^23 are 1 apart, so adding that rounds, and leaves an integer in the bits.
  static HALFTILE_DEVICE std::uint32_t to_int8(const Ratios& ratios, detail::Scale scale) {
    constexpr float kRounder = 0x1.8p23F;
    const int offset = scale.zero_point - kernel::bit_cast<int>(float{kRounder});
    int codes[4];
    HALFTILE_UNROLL
    for (int i = 0; i < 4; ++i) codes[i] = kernel::bit_cast<int>(ratios[i] + kRounder) + offset;
    return kernel::detail::pack_int8(codes);
  }

  /// For blocks that are tiny, huge or not finite.
  HALFTILE_DEVICE void encode_slowly(const Share& share, detail::Scale scale) const {
    HALFTILE_NO_UNROLL
    for (int i = 0; i < kChunks * kPerChunk; ++i) {
      if (const int at = column(i / kPerChunk, i % kPerChunk); at < share.cols_left && encodes(share, i / kPerChunk)) {
        share.codes[at] = scale.encode(problem_.out.codes.dtype, to_float(share.values[at]));
      }
    }
  }

  detail::QuantizeProblem problem_;
  kernel::detail::Divisor groups_;  ///< Of a row.
  unsigned teams_;
  int team_bits_;  ///< A team has 2 to this power threads.
  int part_bits_;
};

}  // namespace halftile::gpu::inline HALFTILE_TARGET
