// The table's entries for the streaming kernel.
#pragma once

#include "gpu/hopper/candidates.hpp"
#include "gpu/hopper/cost_model.hpp"
#include "gpu/hopper/streaming.cuh"

namespace halftile::gpu::hopper {

template <int kIndex, bool kIsGated>
struct StreamingEntry {
  static KernelEntry entry() {
    return {.row = {kStreamingName, kStreamingVariants[kIndex].formats},
            .candidates = candidates,
            .cost = kIsGated ? gate_cost : streaming_cost,
            .launch = launch,
            .is_batched = kIsGated,
            .name_suffix = kIsGated ? "/gate" : ""};
  }

  static void candidates(const Chip& chip, const Problem& problem, const VisitConfig& visit) {
    (kIsGated ? gate_candidates : streaming_candidates)(chip, problem, kStreamingVariants[kIndex], visit);
  }

  static void launch(const Chip& chip, const Problem& problem, const Config& config, std::byte* /*scratch*/,
                     void* stream) {
    const LaunchOptions options = streaming_options(chip, kIsGated ? stacked(problem) : problem, config);
    const StreamingKernel<kIndex, kIsGated> streaming(problem, config, options);
    launch_clusters(streaming, streaming.grid(config), stream, config.cluster_blocks(), options.uses_pdl);
  }
};

template <int kPart>
void add_streaming_kernels(KernelTable& table) {
  for_each_index<kPart, kStreamingVariants.size(), kStreamingParts>(
      [&]<int kIndex>() { table.push_back(StreamingEntry<kIndex, false>::entry()); });
}

template <int kPart>
void add_gate_kernels(KernelTable& table) {
  for_each_index<kPart, kStreamingVariants.size(), kStreamingParts>([&]<int kIndex>() {
    constexpr Formats kFormats = kStreamingVariants[kIndex].formats;
    if constexpr (kFormats.a.layout != Layout::mn_major && kFormats.b.layout != Layout::mn_major)
      table.push_back(StreamingEntry<kIndex, true>::entry());
  });
}

}  // namespace halftile::gpu::hopper
