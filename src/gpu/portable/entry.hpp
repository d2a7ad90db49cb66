// What the table's entries for the portable kernels share.
#pragma once

#include <cstddef>
#include <cstdint>

#include <halftile/kernel/arch/target.hpp>

#include "gpu/portable/candidates.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

/// The entry of a kernel with one tile, under the name of `Kernels`.
template <class Kernels, class Tile, class Kernel>
KernelEntry portable_entry(Formats formats, decltype(KernelEntry::launch) launch) {
  static_assert(Kernel::kSharedBytes <= Kernels::kMaxSharedBytes,
                "the stages do not fit in shared memory: lower kStages or kK");
  static constexpr PortableTile kTile{Tile::kM, Tile::kN, Tile::kK, Tile::kStages, Tile::kProducerWaves > 0};
  const auto candidates = [](const Chip& chip, const Problem& problem, const VisitConfig& visit) {
    portable_candidates(chip, problem, kTile, visit);
  };
  const auto cost = [](const Chip& chip, const Problem& problem, const Config& config) {
    return portable_cost(chip, problem, kTile, config.splits);
  };
  KernelEntry entry{{Kernels::kName, formats}, candidates, cost, launch, nullptr, /*reads_whole_chunks=*/true};
  if constexpr (requires { Kernel::scratch_bytes(1, 1); }) {
    entry.scratch_bytes = [](const Problem& problem, const Config& config) {
      const std::int64_t tiles = ceil_div(problem.m(), Tile::kM) * ceil_div(problem.n(), Tile::kN);
      return Kernel::scratch_bytes(static_cast<int>(tiles), config.splits);
    };
  }
  return entry;
}

}  // namespace halftile::gpu::inline HALFTILE_TARGET
