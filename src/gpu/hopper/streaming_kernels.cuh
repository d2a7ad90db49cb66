// The table's entries for the streaming kernel.
#pragma once

#include "gpu/hopper/candidates.hpp"
#include "gpu/hopper/cost_model.hpp"
#include "gpu/hopper/streaming.cuh"

namespace halftile::gpu::hopper {

template <int kIndex>
struct StreamingEntry {
  static void candidates(const Chip& chip, const Problem& problem, const VisitConfig& visit) {
    streaming_candidates(chip, problem, kStreamingVariants[kIndex], visit);
  }

  static void launch(const Chip& chip, const Problem& problem, const Config& config, std::byte* /*scratch*/,
                     void* stream) {
    const StreamingKernel<kIndex> streaming(problem, config, streaming_options(chip, problem, config));
    launch_clusters_with_pdl(streaming, streaming.grid(config), stream, config.cluster_blocks());
  }
};

template <int kPart>
void add_streaming_kernels(KernelTable& table) {
  for_each_index<kPart, kStreamingVariants.size(), kStreamingParts>([&]<int kIndex>() {
    using Entry = StreamingEntry<kIndex>;
    table.push_back(
        {{kStreamingName, kStreamingVariants[kIndex].formats}, Entry::candidates, streaming_cost, Entry::launch});
  });
}

}  // namespace halftile::gpu::hopper
