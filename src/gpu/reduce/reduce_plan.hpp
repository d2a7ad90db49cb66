// How a reduction is cut into blocks. No choice here changes a result.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/reduce_problem.hpp"

namespace halftile::gpu {

/// A block takes the same piece of several lines. In it, a team of threads shares one line or, if the lines are
/// interleaved, four neighbouring ones. If a line has several pieces, further blocks collect their values.
struct ReducePlan {
  static constexpr int kBlockBits = 8;
  static constexpr int kThreads = 1 << kBlockBits;
  /// A line has at most 2^kPieceCountBits pieces.
  static constexpr int kPieceCountBits = 20;

  /// The blocks per SM that the launch bounds ask for. A float sum of interleaved lines needs more registers, as a
  /// thread keeps four summation trees and, in waves of 32, has two steps in flight. So do wide elements.
  static constexpr int resident_blocks(bool interleaved, bool ordered, bool wide, int wave_lanes) {
    if (wide) return 2;
    return !interleaved || !ordered ? 4 : wave_lanes == 32 ? 2 : 3;
  }

  /// A thread takes at most 2 to this power of steps. Four deep trees of f64 would not fit the registers, and wide keys
  /// take twice the scratch memory unless the pieces are longer.
  static constexpr int most_step_bits(bool interleaved, bool ordered, bool wide) {
    if (wide && !ordered) return 7;
    return wide && interleaved ? 4 : 6;
  }

  ReducePlan(const detail::ReduceProblem& problem, int processors, int wave_lanes);

  /// An entry of `PartialResults` takes four pieces.
  [[nodiscard]] HALFTILE_HOST_DEVICE int entries_per_line() const { return (pieces + 3) / 4; }

  /// Only for lines of one axis. The others are read line by line.
  bool interleaved;
  /// Whether every four elements that a thread reads together are contiguous and aligned.
  bool aligned;
  // Sizes that are powers of two, as their logarithms.
  int team_bits = 0;
  int piece_bits = 0;
  int collector_team_bits = 0;

  int pieces = 1;
  int blocks = 0;
  int collectors = 0;
  /// How many teams work on each piece: one for each line, or for each four interleaved lines.
  std::int64_t teams;
  std::size_t scratch_bytes = 0;
};

}  // namespace halftile::gpu
