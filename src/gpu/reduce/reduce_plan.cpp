#include "gpu/reduce/reduce_plan.hpp"

#include <algorithm>
#include <bit>

#include <halftile/kernel/element.hpp>

#include "core/fail.hpp"

namespace halftile::gpu {
namespace {

using detail::ReduceProblem;
using kernel::ceil_div;

/// A thread takes up to 2^4 steps unless scratch memory is short: longer blocks would leave SMs idle at the end.
constexpr int kUsualStepBits = 4;

/// The logarithm, rounded up.
int bits_for(std::int64_t count) {
  return std::bit_width(static_cast<std::uint64_t>(std::max<std::int64_t>(count, 1) - 1));
}

bool is_aligned(const ReduceProblem& problem, bool interleaved) {
  const std::int64_t along = problem.along.at[0].strides[0];
  bool aligned = reinterpret_cast<std::uintptr_t>(problem.input) % (4 * size_of(problem.dtype)) == 0 &&
                 problem.along.rank == 1 && (interleaved ? along % 4 == 0 : along == 1);
  for (int i = 0; i < problem.lines.rank; ++i) {
    const std::int64_t stride = problem.lines.at[i].strides[ReduceProblem::kInput];
    aligned &= interleaved && i == 0 ? stride == 1 : stride % 4 == 0;
  }
  return aligned;
}

}  // namespace

ReducePlan::ReducePlan(const ReduceProblem& problem, int processors, int wave_lanes)
    : interleaved(problem.is_interleaved() && problem.along.rank == 1),
      aligned(is_aligned(problem, interleaved)),
      teams(problem.lines.count) {
  const std::int64_t length = std::max<std::int64_t>(problem.along.count, 1);
  const int line_bits = bits_for(length);
  // A thread's step covers 16 elements of one line, or 4 of four lines.
  const int step_bits = interleaved ? 2 : 4;
  team_bits = std::clamp(line_bits - 4, 0, kBlockBits);
  piece_bits = team_bits + step_bits;
  if (interleaved) {
    const std::int64_t width = problem.lines.at[0].size;
    teams = teams / width * ceil_div(width, 4);
    // Up to 16 teams lie side by side, to read 256 bytes of f32 in a row; and a short line is one piece.
    team_bits = std::min(team_bits, kBlockBits - std::min(bits_for(teams), 4));
    piece_bits = std::max(team_bits + step_bits, std::min(line_bits, 8));
  }

  const bool wide = problem.is_wide();
  const int slot_bytes = wide && !problem.adds() ? 32 : 16;  // A wide key and its index take two pairs of words.
  const auto count_pieces = [&] { return ceil_div(length, std::int64_t{1} << piece_bits); };
  const auto count_blocks = [&] { return ceil_div(teams, kThreads >> team_bits) * count_pieces(); };
  const auto count_bytes = [&] {
    const std::int64_t slots = count_pieces() < 4 ? count_pieces() : kernel::round_up(count_pieces(), 4);
    return slots == 1 ? 0 : problem.lines.count * slots * slot_bytes;
  };
  // Aim at one wave of blocks, all resident at once, which was the fastest on an H100.
  const bool ordered = problem.is_float_sum();
  const int wanted_blocks =
      problem.shares > 0 ? problem.shares : resident_blocks(interleaved, ordered, wide, wave_lanes) * processors;
  const std::int64_t allowed_bytes = problem.lines.count * length * size_of(problem.dtype) / 100 + 999'000;
  for (int steps = piece_bits - team_bits - step_bits; steps < most_step_bits(interleaved, ordered, wide); ++steps) {
    const bool fits = count_bytes() <= allowed_bytes && count_pieces() <= 1 << kPieceCountBits;
    if (fits && (count_blocks() <= wanted_blocks || steps >= kUsualStepBits)) break;
    if (piece_bits < line_bits) {
      ++piece_bits;
    } else if (1 << team_bits > (interleaved ? 1 : wave_lanes)) {
      --team_bits;
    }
  }

  collector_team_bits = std::min(bits_for(ceil_div(count_pieces(), 4)), kBlockBits);
  const std::int64_t collecting =
      count_pieces() == 1 ? 0 : ceil_div(problem.lines.count, kThreads >> collector_team_bits);
  if (count_blocks() + collecting > INT32_MAX || count_pieces() > 1 << kPieceCountBits) {
    detail::fail(Error::Kind::value, "x has ", problem.lines.count * length, " elements, too many for one launch");
  }
  pieces = static_cast<int>(count_pieces());
  blocks = static_cast<int>(count_blocks());
  collectors = static_cast<int>(collecting);
  scratch_bytes = count_bytes();
}

}  // namespace halftile::gpu
