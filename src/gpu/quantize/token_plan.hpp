// Which `TokenKernel` quantises a matrix, if any, and with how many threads. No choice here changes a result.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "core/quantizer.hpp"
#include "gpu/select/chip.hpp"

namespace halftile::gpu {

/// A team of threads holds the values that share a scale, in chunks of this many neighbours.
inline constexpr int kChunkValues = 8;

struct TokenVariant {
  int threads;  ///< Of a block.
  int chunks;   ///< The most that a thread holds.
  /// For problems whose threads all run at once, so that only their latency counts.
  bool is_for_few = false;
  /// How many threads share the values before and after unaligned chunks. No team is smaller.
  int edge_threads = kChunkValues;
  int largest_team = threads;  ///< Within a block.
};

/// The first that can take a problem does. A few tokens are spread over as many threads as may be. With many, each
/// thread should have as much in flight as may be, but a team of one or two would use only half of each sector.
/// The figures are from H100 and H200.
inline constexpr std::array kTokenVariants{
    TokenVariant{.threads = 256, .chunks = 1, .is_for_few = true},
    TokenVariant{.threads = 256, .chunks = 2, .is_for_few = true},
    TokenVariant{.threads = 256, .chunks = 4, .is_for_few = true},
    TokenVariant{.threads = 128, .chunks = 4, .edge_threads = 4, .largest_team = 16},
    TokenVariant{.threads = 128, .chunks = 8},
    TokenVariant{.threads = 256, .chunks = 8},
    TokenVariant{.threads = 512, .chunks = 8},
};

struct TokenPlan {
  int variant;
  /// Whether the values and the codes of every scale are whole, aligned chunks.
  bool is_aligned;
  int team_threads;  ///< A power of two.
  int blocks;

  /// A team of more than one block is a cluster.
  [[nodiscard]] int cluster_blocks() const { return kernel::ceil_div(team_threads, kTokenVariants[variant].threads); }
};

/// Nothing if the problem is not one of activations, or its tokens are too long for the registers.
std::optional<TokenPlan> plan_tokens(const detail::QuantizeProblem& problem, const Chip& chip);

using LaunchTokens = void (*)(const detail::QuantizeProblem& problem, const TokenPlan& plan, void* stream);

}  // namespace halftile::gpu
