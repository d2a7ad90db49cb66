#pragma once

#include <cstdint>

#include <halftile/kernel/arch/sm90.hpp>
#include <halftile/kernel/tile_order.hpp>

#include "gpu/select/kernel_table.hpp"

namespace halftile::gpu::hopper {

/// The blocks of a cluster that this one exchanges loads with, itself included. Sides are 1, 2 or 4. Ranks go down
/// first, then across, and then on to the next part of K.
class Neighbours {
 public:
  explicit Neighbours(Sharers sharers) : sharers_(sharers) {
    for (int col = 0; col < sharers.across; ++col) first_row_ |= 1U << col * sharers.down;
  }

  [[nodiscard]] HALFTILE_HOST_DEVICE Sharers sharers() const { return sharers_; }
  [[nodiscard]] HALFTILE_DEVICE int count() const { return sharers_.down + sharers_.across - 1; }

  [[nodiscard]] HALFTILE_DEVICE kernel::Position place() const {
    const int rank = kernel::detail::sm90::cluster_rank();
    return {rank & (sharers_.down - 1), rank >> (sharers_.down >> 1) & (sharers_.across - 1)};
  }

  /// This block's tile, counted in tiles, if its cluster's is counted in clusters.
  [[nodiscard]] HALFTILE_DEVICE kernel::Position tile_in(kernel::Position cluster) const {
    return {cluster.row * sharers_.down + place().row, cluster.col * sharers_.across + place().col};
  }

  /// A bit for each rank that has the same A, or the same B.
  [[nodiscard]] HALFTILE_DEVICE std::uint16_t row() const {
    return first_row_ << (kernel::detail::sm90::cluster_rank() - place().col * sharers_.down);
  }
  [[nodiscard]] HALFTILE_DEVICE std::uint16_t column() const {
    return ((1U << sharers_.down) - 1) << (kernel::detail::sm90::cluster_rank() - place().row);
  }

  [[nodiscard]] HALFTILE_DEVICE bool includes(int rank) const { return ((row() | column()) >> rank & 1) != 0; }

 private:
  Sharers sharers_;
  unsigned first_row_ = 0;
};

}  // namespace halftile::gpu::hopper
