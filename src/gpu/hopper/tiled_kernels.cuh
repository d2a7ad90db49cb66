// The table's entries for the tiled kernel.
#pragma once

#include "gpu/hopper/candidates.hpp"
#include "gpu/hopper/cost_model.hpp"
#include "gpu/hopper/tiled.cuh"

namespace halftile::gpu::hopper {

template <int kIndex>
struct TiledEntry {
  static void candidates(const Chip& chip, const Problem& problem, const VisitConfig& visit) {
    tiled_candidates(chip, problem, kTiledVariants[kIndex], visit);
  }

  static void launch(const Chip& chip, const Problem& problem, const Config& config, std::byte* /*scratch*/,
                     void* stream) {
    const Schedule schedule = tiled_schedule(chip, problem, config);
    for (int wave = 0; wave * schedule.clusters < schedule.order.size(); wave += schedule.waves_per_launch) {
      const TiledKernel<kIndex> tiled(problem, config, schedule, wave);
      launch_clusters(tiled, tiled.grid(), stream, config.cluster_blocks(), schedule.options.uses_pdl);
    }
  }
};

template <int kPart>
void add_tiled_kernels(KernelTable& table) {
  for_each_index<kPart, kTiledVariants.size(), kTiledParts>([&]<int kIndex>() {
    using Entry = TiledEntry<kIndex>;
    table.push_back({{kTiledName, kTiledVariants[kIndex].formats}, Entry::candidates, tiled_cost, Entry::launch});
  });
}

}  // namespace halftile::gpu::hopper
