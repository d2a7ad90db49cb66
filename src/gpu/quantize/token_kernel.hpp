// Quantises activations: f16 or bf16 to fp8 or int8, by token or in groups along it, with the bits of `Scale::encode`.
//
// A team of threads holds a block in its registers, so memory is read once.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>

#include <halftile/kernel/arch/early_launch.hpp>
#include <halftile/kernel/arch/encoding.hpp>
#include <halftile/kernel/reduce.hpp>
#include <halftile/kernel/tile_order.hpp>

#include "core/quantizer.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

/// A thread holds up to `kChunks` chunks of T, each of eight neighbours.
///
/// Without `kAligned`, any width and alignment will do. The chunks then lie where their codes are aligned, and their
/// values are loaded in words and shifted into place. That leaves 1 to 8 elements at each edge of the block, which
/// the first eight threads take. So the threads of a team all run the same code, and no load leaves the block.
///
///   | edge | chunk of thread 0 | chunk of thread 1 | ... | edge |
template <class T, int kBlockThreads, int kChunks, bool kAligned>
class TokenKernel {
 public:
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kResidentBlocks = 1024 / kThreads;

  /// Of the smallest team that holds a block. It may be more than `kThreads`.
  static std::int64_t team_threads(std::int64_t block_cols) {
    const std::int64_t chunks = (kAligned ? block_cols : std::max<std::int64_t>(block_cols - 2, 0)) / kPerChunk;
    const std::int64_t least = std::max<std::int64_t>(kernel::ceil_div(chunks, kChunks), kAligned ? 1 : kPerChunk);
    return static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(least));
  }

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
    // Always true. Without a branch that depends on the share, ptxas would work that out only after the wait.
    if (share.cols_left != std::numeric_limits<int>::min()) {
      kernel::wait_for_earlier_kernels();
      kernel::allow_next_kernel();
    }
    const Values values = load(share);
    const detail::Scale scale = problem_.choose_scale(team_range(values));
    if (!Divider::is_exact(scale.factor)) {
      encode_slowly(share, scale);
    } else if (problem_.out.codes.dtype == DType::fp8) {
      encode(share, values, Divider(scale.factor),
             [](const Ratios& ratios) { return kernel::detail::pack_fp8(ratios); });
    } else {
      encode(share, values, Divider(scale.factor), [&](const Ratios& ratios) { return to_int8(ratios, scale); });
    }
    if (!share.leads) return;
    problem_.out.set_scale(share.row, share.group, scale);
    if (problem_.row_scales.data != nullptr) *kernel::address<float>(problem_.row_scales, share.row, 0) = scale.factor;
  }

 private:
  using Pairs = kernel::Chunk<std::uint32_t>;
  using Ratios = float[4];
  static constexpr int kPerChunk = 8;

  /// A thread's element before or after the chunks.
  struct Edge {
    bool exists;
    int col;
  };

  /// A thread's part of a block. Columns count from its first chunk.
  struct Share {
    unsigned row;
    unsigned group;
    bool leads;
    int cols_left;  ///< Of the block's chunks. A team past the last has none, but still takes part in the barrier.
    Edge edges[2];
    const T* values;
    detail::Code* codes;
  };

  /// Zeros where the share has none.
  struct Values {
    Pairs chunks[kChunks];
    std::uint32_t edges;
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
    const auto member = static_cast<int>(thread - (team << team_bits_));
    const bool exists = team < teams_;
    // The last thread of the last part has the least to encode.
    const bool is_last = member + 1 == 1 << team_bits_ && part() + 1 == 1 << part_bits_;
    const unsigned row = exists ? groups_.quotient(team) : 0;
    const unsigned group = groups_.remainder(team);
    const auto block_cols = static_cast<int>(problem_.out.block_cols);
    const auto cols = static_cast<int>(problem_.values.cols);
    const auto first = static_cast<int>(group) * block_cols;
    const int length = exists ? least(block_cols, cols - first) : 0;
    const T* const values = kernel::address<T>(problem_.values, row, 0) + first;
    detail::Code* const codes = kernel::address<detail::Code>(problem_.out.codes, row, 0) + first;
    const int head = kAligned ? 0 : kPerChunk - static_cast<int>(reinterpret_cast<std::uintptr_t>(codes) % kPerChunk);
    const int body = kAligned ? length : (length - least(head + 1, length)) / kPerChunk * kPerChunk;
    const int last = head + body + member;
    const int col = head + member * kPerChunk;
    return {
        .row = row,
        .group = group,
        .leads = exists && is_last,
        .cols_left = head + body - col,
        .edges = {{!kAligned && member < least(head, length), member - col}, {!kAligned && last < length, last - col}},
        .values = values + col,
        .codes = codes + col};
  }

  static HALFTILE_DEVICE int least(int x, int y) { return x < y ? x : y; }

  [[nodiscard]] HALFTILE_DEVICE int column(int chunk) const { return chunk * kPerChunk << team_bits_; }

  [[nodiscard]] HALFTILE_DEVICE bool encodes(const Share& share, int chunk) const {
    return column(chunk) < share.cols_left && (chunk & ((1 << part_bits_) - 1)) == part();
  }

  [[nodiscard]] HALFTILE_DEVICE bool encodes(Edge edge) const { return edge.exists && part() == 0; }

  [[nodiscard]] HALFTILE_DEVICE Values load(const Share& share) const {
    Values values{};
    const auto bits_at = [&](Edge edge) -> std::uint32_t { return edge.exists ? share.values[edge.col].bits : 0; };
    const std::uint32_t edges[] = {bits_at(share.edges[0]), bits_at(share.edges[1])};
    if (kAligned || reinterpret_cast<std::uintptr_t>(share.values) % sizeof(Pairs) == 0) {
      HALFTILE_UNROLL
      for (int i = 0; i < kChunks; ++i) {
        if (column(i) < share.cols_left) values.chunks[i] = *reinterpret_cast<const Pairs*>(share.values + column(i));
      }
    } else {
      load_shifted(share, values.chunks);
    }
    values.edges = edges[0] | edges[1] << 16;
    return values;
  }

  /// A chunk that starts in the middle of a word ends in a fifth one.
  HALFTILE_DEVICE void load_shifted(const Share& share, Pairs (&chunks)[kChunks]) const {
    const auto skipped = static_cast<int>(reinterpret_cast<std::uintptr_t>(share.values) / 2 % 2);
    std::uint32_t fifth_words[kChunks] = {};
    HALFTILE_UNROLL
    for (int i = 0; i < kChunks; ++i) {
      if (column(i) >= share.cols_left) continue;
      const auto* const words = reinterpret_cast<const std::uint32_t*>(share.values - skipped + column(i));
      chunks[i] = {{words[0], words[1], words[2], words[3]}};
      if (skipped != 0) fifth_words[i] = words[4];
    }
    if (skipped == 0) return;
    const auto between = [](std::uint32_t low, std::uint32_t high) { return low >> 16 | high << 16; };
    HALFTILE_UNROLL
    for (int i = 0; i < kChunks; ++i) {
      const auto [a, b, c, d] = chunks[i].items;
      chunks[i] = {{between(a, b), between(b, c), between(c, d), between(d, fifth_words[i])}};
    }
  }

  [[nodiscard]] HALFTILE_DEVICE detail::Range team_range(const Values& values) const {
    std::uint32_t highs = 0;
    std::uint32_t depths = 0;  // Below zero.
    const auto include = [&](std::uint32_t pair) {
      highs = larger(highs, pair);
      depths = larger(depths, pair ^ 0x8000'8000);
    };
    if constexpr (!kAligned) include(values.edges);
    HALFTILE_UNROLL
    for (int i = 0; i < 4 * kChunks; ++i) include(values.chunks[i / 4].items[i % 4]);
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
  HALFTILE_DEVICE void encode(const Share& share, const Values& values, Divider divide, Pack pack) const {
    HALFTILE_UNROLL
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      if (!encodes(share, chunk)) continue;
      Ratios ratios[2];
      HALFTILE_UNROLL
      for (int i = 0; i < kPerChunk; ++i) {
        ratios[i / 4][i % 4] = divide(kernel::unpack_pair<T>(values.chunks[chunk].items[i / 2], i % 2));
      }
      const std::uint64_t codes = pack(ratios[0]) | std::uint64_t{pack(ratios[1])} << 32;
      *reinterpret_cast<std::uint64_t*>(share.codes + column(chunk)) = codes;
    }
    const std::uint32_t codes =
        pack(Ratios{divide(kernel::unpack_pair<T>(values.edges, 0)), divide(kernel::unpack_pair<T>(values.edges, 1))});
    HALFTILE_UNROLL
    for (int i = 0; i < 2; ++i) {
      if (encodes(share.edges[i])) share.codes[share.edges[i].col] = static_cast<detail::Code>(codes >> 8 * i);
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
    const auto encode_at = [&](int col) {
      share.codes[col] = scale.encode(problem_.out.codes.dtype, to_float(share.values[col]));
    };
    HALFTILE_NO_UNROLL
    for (int i = 0; i < kChunks * kPerChunk; ++i) {
      if (encodes(share, i / kPerChunk)) encode_at(column(i / kPerChunk) + i % kPerChunk);
    }
    HALFTILE_UNROLL
    for (const Edge edge : share.edges) {
      if (encodes(edge)) encode_at(edge.col);
    }
  }

  detail::QuantizeProblem problem_;
  kernel::detail::Divisor groups_;  ///< Of a row.
  unsigned teams_;
  int team_bits_;  ///< A team has 2 to this power threads.
  int part_bits_;
};

}  // namespace halftile::gpu::inline HALFTILE_TARGET
