// The table's entries for the batched kernel.
#pragma once

#include "gpu/hopper/batched/candidates.hpp"
#include "gpu/hopper/batched/cost_model.hpp"
#include "gpu/hopper/batched/kernel.cuh"

namespace halftile::gpu::hopper {

template <int kIndex>
struct BatchedEntry {
  static void candidates(const Chip& chip, const Problem& problem, const VisitConfig& visit) {
    batched::candidates(chip, problem, kBatchedVariants[kIndex], visit);
  }

  static double cost(const Chip& chip, const Problem& problem, const Config& config) {
    return batched::cost(chip, problem, kBatchedVariants[kIndex], config);
  }

  static void launch(const Chip& chip, const Problem& problem, const Config& config, std::byte* /*scratch*/,
                     void* stream) {
    const batched::BatchedKernel<kIndex> members(chip, problem, config);
    launch_clusters(members, members.grid(), stream, config.cluster_blocks());
  }
};

template <int kPart>
void add_batched_kernels(KernelTable& table) {
  for_each_index<kPart, kBatchedVariants.size(), kBatchedParts>([&]<int kIndex>() {
    using Entry = BatchedEntry<kIndex>;
    table.push_back({.row = {kBatchedVariants[kIndex].name(), kBatchedVariants[kIndex].formats},
                     .candidates = Entry::candidates,
                     .cost = Entry::cost,
                     .launch = Entry::launch,
                     .is_batched = true});
  });
}

}  // namespace halftile::gpu::hopper
