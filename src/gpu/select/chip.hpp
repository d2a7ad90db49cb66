#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "core/backend.hpp"

namespace halftile::gpu {

/// What the cost models and the launches know of a device, or of the part of it that a CUDA context may use.
struct Chip {
  static constexpr int kLargestCluster = 8;

  int processors;  ///< SMs or compute units
  int shared_bytes_per_processor;
  double memory_bytes_per_microsecond;
  std::int64_t cache_bytes;
  /// For clusters of 1, 2, 4 and 8 blocks, with an SM for each block. A cluster must lie in one GPC, so large ones
  /// leave some SMs unused. Only known on Hopper.
  std::array<int, 4> max_active_clusters{};
  std::int64_t max_grid_threads = INT64_MAX;  ///< CUDA limits only the blocks of a grid, but HIP its threads too.

  [[nodiscard]] int active_clusters(int blocks) const {
    return max_active_clusters[std::countr_zero<unsigned>(blocks)];
  }

  [[nodiscard]] bool has_clusters_of(std::int64_t blocks) const {
    return blocks > 1 && blocks <= kLargestCluster && active_clusters(static_cast<int>(blocks)) > 0;
  }

  /// The part of this device that a context may use.
  [[nodiscard]] Chip within(const detail::Partition& partition) const {
    Chip part = *this;
    if (partition.processors != 0) part.processors = partition.processors;
    part.max_active_clusters = partition.max_active_clusters;
    return part;
  }

  [[nodiscard]] int max_grid_blocks(int block_threads) const {
    return static_cast<int>(std::min<std::int64_t>(max_grid_threads / block_threads, INT32_MAX));
  }

  bool operator==(const Chip&) const = default;
};

}  // namespace halftile::gpu
