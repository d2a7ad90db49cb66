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
#include <halftile/kernel/tile_order.hpp>

#include "gpu/quantize/token_plan.hpp"
#include "gpu/select/kernel_table.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

/// `Teams` is where a team's threads lie, and how they find their range together.
///
/// Without `kAligned`, any width and alignment will do. The chunks then lie where their codes are aligned, and their
/// values are loaded in words and shifted into place. That leaves 1 to 8 elements at each edge of the block, which
/// the first few threads take. So the threads of a team all run the same code, and no load leaves the block.
///
///   | edge | chunk of thread 0 | chunk of thread 1 | ... | edge |
template <class T, class Teams, int kVariant, bool kAligned>
class TokenKernel {
 public:
  static constexpr int kThreads = kTokenVariants[kVariant].threads;
  static constexpr int kResidentBlocks = 1024 / kThreads;

  TokenKernel(const detail::QuantizeProblem& problem, const TokenPlan& plan)
      : problem_(problem),
        groups_(static_cast<unsigned>(problem.out.scales.cols)),
        teams_(static_cast<unsigned>(problem.out.scales.rows * problem.out.scales.cols)),
        team_bits_(std::countr_zero<unsigned>(plan.team_threads)) {}

  HALFTILE_DEVICE void operator()() const {
    const Share share = own_share();
    Teams::prepare(1 << team_bits_);
    // Always true. Without a branch that depends on the share, ptxas works that out only after the wait, which costs a
    // few tokens 0.1 microseconds. Many tokens are faster without the branch.
    if (!kIsForFew || share.cols_left != std::numeric_limits<int>::min()) {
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
  static constexpr int kChunks = kTokenVariants[kVariant].chunks;
  static constexpr bool kIsForFew = kTokenVariants[kVariant].is_for_few;
  static constexpr int kEdgeThreads = kTokenVariants[kVariant].edge_threads;
  static constexpr int kEdges = 2 * kChunkValues / kEdgeThreads;  ///< Of a thread: before and after the chunks in turn.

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
    Edge edges[kEdges];
    const T* values;
    detail::Code* codes;
  };

  /// Zeros where the share has none.
  struct Values {
    Pairs chunks[kChunks];
    std::uint32_t edges[kEdges / 2];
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

  [[nodiscard]] HALFTILE_DEVICE Share own_share() const {
    const unsigned thread = kernel::block_index() * kThreads + kernel::thread_index();
    const unsigned team = thread >> team_bits_;
    const auto member = static_cast<int>(thread - (team << team_bits_));
    const bool exists = team < teams_;
    const unsigned row = exists ? groups_.quotient(team) : 0;
    const unsigned group = groups_.remainder(team);
    const auto block_cols = static_cast<int>(problem_.out.block_cols);
    const auto cols = static_cast<int>(problem_.values.cols);
    const auto first = static_cast<int>(group) * block_cols;
    const int length = exists ? std::min(block_cols, cols - first) : 0;
    const T* const values = kernel::address<T>(problem_.values, row, 0) + first;
    detail::Code* const codes = kernel::address<detail::Code>(problem_.out.codes, row, 0) + first;
    const int head =
        kAligned ? 0 : kChunkValues - static_cast<int>(reinterpret_cast<std::uintptr_t>(codes) % kChunkValues);
    const int body = kAligned ? length : (length - std::min(head + 1, length)) / kChunkValues * kChunkValues;
    const int col = head + member * kChunkValues;
    Share share{.row = row,
                .group = group,
                .leads = exists && member + 1 == 1 << team_bits_,  // The last thread has the least to encode.
                .cols_left = head + body - col,
                .edges = {},
                .values = values + col,
                .codes = codes + col};
    const bool has_edges = !kAligned && (kEdges == 2 || member < kEdgeThreads);
    HALFTILE_UNROLL
    for (int i = 0; i < kEdges; i += 2) {
      const int before = member + i / 2 * kEdgeThreads;
      const int after = head + body + before;
      share.edges[i] = {has_edges && before < std::min(head, length), before - col};
      share.edges[i + 1] = {has_edges && after < length, after - col};
    }
    return share;
  }

  [[nodiscard]] HALFTILE_DEVICE int column(int chunk) const { return chunk * kChunkValues << team_bits_; }

  [[nodiscard]] HALFTILE_DEVICE bool holds(const Share& share, int chunk) const {
    return column(chunk) < share.cols_left;
  }

  [[nodiscard]] HALFTILE_DEVICE Values load(const Share& share) const {
    Values values{};
    std::uint32_t edges[kEdges];
    HALFTILE_UNROLL
    for (int i = 0; i < kEdges; ++i) edges[i] = share.edges[i].exists ? share.values[share.edges[i].col].bits : 0;
    if (kAligned || reinterpret_cast<std::uintptr_t>(share.values) % sizeof(Pairs) == 0) {
      HALFTILE_UNROLL
      for (int i = 0; i < kChunks; ++i) {
        if (holds(share, i)) values.chunks[i] = *reinterpret_cast<const Pairs*>(share.values + column(i));
      }
    } else {
      load_shifted(share, values.chunks);
    }
    HALFTILE_UNROLL
    for (int i = 0; i < kEdges; i += 2) values.edges[i / 2] = edges[i] | edges[i + 1] << 16;
    return values;
  }

  /// A chunk that starts in the middle of a word ends in a fifth one.
  HALFTILE_DEVICE void load_shifted(const Share& share, Pairs (&chunks)[kChunks]) const {
    const auto skipped = static_cast<int>(reinterpret_cast<std::uintptr_t>(share.values) / 2 % 2);
    std::uint32_t fifth_words[kChunks] = {};
    HALFTILE_UNROLL
    for (int i = 0; i < kChunks; ++i) {
      if (!holds(share, i)) continue;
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
    HALFTILE_UNROLL
    for (int i = 0; i < (kAligned ? 0 : kEdges / 2); ++i) include(values.edges[i]);
    HALFTILE_UNROLL
    for (int i = 0; i < 4 * kChunks; ++i) include(values.chunks[i / 4].items[i % 4]);
    const std::uint32_t own = larger((highs & 0xffff) | depths << 16, highs >> 16 | (depths & 0xffff'0000));
    const std::uint32_t both = Teams::template largest<T, kThreads>(own & 0x7fff'7fff, 1 << team_bits_);
    const float high = kernel::unpack_pair<T>(both, 0);
    const float depth = kernel::unpack_pair<T>(both, 1);
    return {-depth, high, detail::is_finite(high) && detail::is_finite(depth)};
  }

  static HALFTILE_DEVICE std::uint32_t larger(std::uint32_t a, std::uint32_t b) {
    return kernel::detail::max_pairs<T>(a, b);
  }

  /// `pack` makes a word of codes from four quotients.
  template <class Pack>
  HALFTILE_DEVICE void encode(const Share& share, const Values& values, Divider divide, Pack pack) const {
    HALFTILE_UNROLL
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      if (!holds(share, chunk)) continue;
      Ratios ratios[2];
      HALFTILE_UNROLL
      for (int i = 0; i < kChunkValues; ++i) {
        ratios[i / 4][i % 4] = divide(kernel::unpack_pair<T>(values.chunks[chunk].items[i / 2], i % 2));
      }
      const std::uint64_t codes = pack(ratios[0]) | std::uint64_t{pack(ratios[1])} << 32;
      *reinterpret_cast<std::uint64_t*>(share.codes + column(chunk)) = codes;
    }
    Ratios ratios = {};
    HALFTILE_UNROLL
    for (int i = 0; i < kEdges; ++i) ratios[i] = divide(kernel::unpack_pair<T>(values.edges[i / 2], i % 2));
    const std::uint32_t codes = pack(ratios);
    HALFTILE_UNROLL
    for (int i = 0; i < kEdges; ++i) {
      if (share.edges[i].exists) share.codes[share.edges[i].col] = static_cast<detail::Code>(codes >> 8 * i);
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
    for (int i = 0; i < kChunks * kChunkValues; ++i) {
      if (holds(share, i / kChunkValues)) encode_at(column(i / kChunkValues) + i % kChunkValues);
    }
    HALFTILE_UNROLL
    for (const Edge edge : share.edges) {
      if (edge.exists) encode_at(edge.col);
    }
  }

  detail::QuantizeProblem problem_;
  kernel::detail::Divisor groups_;  ///< Of a row.
  unsigned teams_;
  int team_bits_;  ///< A team has 2 to this power threads.
};

template <class Teams>
void launch_tokens(const detail::QuantizeProblem& problem, const TokenPlan& plan, void* stream) {
  const auto launch = [&]<class T, int kVariant>() {
    if (plan.is_aligned) return Teams::launch(TokenKernel<T, Teams, kVariant, true>(problem, plan), plan, stream);
    Teams::launch(TokenKernel<T, Teams, kVariant, false>(problem, plan), plan, stream);
  };
  for_each_index<0, kTokenVariants.size()>([&]<int kVariant>() {
    if constexpr (Teams::has(kTokenVariants[kVariant])) {
      if (kVariant != plan.variant) return;
      if (problem.values.dtype == DType::f16) return launch.template operator()<kernel::Half, kVariant>();
      launch.template operator()<kernel::BFloat16, kVariant>();
    }
  });
}

}  // namespace halftile::gpu::inline HALFTILE_TARGET
