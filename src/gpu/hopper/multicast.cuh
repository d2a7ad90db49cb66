#pragma once

#include <cstdint>

#include "gpu/hopper/device.cuh"

namespace halftile::gpu::hopper {

/// A block's peers: those of its cluster that it exchanges multicast loads with, itself included. They are its row,
/// which has the same A, and its column, which has the same B.
///
/// Sides are 1, 2 or 4. Cluster ranks go down first, then across, and then on to the next split of K.
class Multicast {
 public:
  explicit Multicast(ClusterShape shape) : shape_(shape) {
    for (int col = 0; col < shape.across; ++col) first_row_ |= 1U << col * shape.down;
  }

  [[nodiscard]] HALFTILE_HOST_DEVICE ClusterShape shape() const { return shape_; }
  [[nodiscard]] HALFTILE_DEVICE int peers() const { return shape_.down + shape_.across - 1; }

  /// Of this block in the cluster shape.
  [[nodiscard]] HALFTILE_DEVICE Position place() const {
    const int rank = cluster_rank();
    return {rank & (shape_.down - 1), rank >> (shape_.down >> 1) & (shape_.across - 1)};
  }

  /// This block's tile, counted in tiles, if its cluster's is counted in clusters.
  [[nodiscard]] HALFTILE_DEVICE Position tile_in(Position cluster) const {
    return {cluster.row * shape_.down + place().row, cluster.col * shape_.across + place().col};
  }

  /// The multicast masks, with a bit for each rank.
  [[nodiscard]] HALFTILE_DEVICE std::uint16_t mask_of_a() const {
    return first_row_ << (cluster_rank() - place().col * shape_.down);
  }
  [[nodiscard]] HALFTILE_DEVICE std::uint16_t mask_of_b() const {
    return ((1U << shape_.down) - 1) << (cluster_rank() - place().row);
  }

  [[nodiscard]] HALFTILE_DEVICE bool is_peer(int rank) const { return ((mask_of_a() | mask_of_b()) >> rank & 1) != 0; }

 private:
  ClusterShape shape_;
  unsigned first_row_ = 0;
};

}  // namespace halftile::gpu::hopper
