// The schedulers: which tiles of d a block computes, and which part of their K.
#pragma once

#include <algorithm>
#include <bit>

#include "gpu/hopper/mainloop.cuh"

namespace halftile::gpu::hopper {

/// The part of a tile that one consumer of the tiled kernel holds.
struct ConsumerTile {
  Position corner;
  int cols;  ///< Those inside d, rounded up to 8.
  int tile_col;
  Bands bands{};
};

/// For the tiled kernel: each cluster stays on its SMs, and takes one place in each wave of the schedule's order.
template <int kRows>
class PersistentScheduler {
 public:
  /// For the launch that starts at `first_wave`.
  PersistentScheduler(const Problem& problem, const Config& config, const Schedule& schedule, int first_wave)
      : order_(schedule.order),
        clusters_(schedule.clusters),
        begin_(first_wave * clusters_),
        end_(std::min(order_.size(), begin_ + schedule.waves_per_launch * clusters_)),
        multicast_(config.multicast),
        cluster_bits_(std::countr_zero<unsigned>(config.multicast.count())),
        tile_cols_(config.cols),
        cols_(static_cast<int>(round_up(problem.n(), 8))) {}

  [[nodiscard]] int blocks() const { return std::min(clusters_, end_ - begin_) << cluster_bits_; }
  [[nodiscard]] HALFTILE_DEVICE bool has_clusters() const { return cluster_bits_ > 0; }
  [[nodiscard]] HALFTILE_DEVICE int peers() const { return multicast_.peers(); }

  /// Calls `body` with a consumer's part of each of this block's tiles.
  template <class Body>
  HALFTILE_DEVICE void for_each_tile(int consumer, Body body) const {
    constexpr int kConsumerRows = tiled::consumer_blocks(kRows) * kBlockRows;
    ConsumerTile tile = tile_at(first_index());
    HALFTILE_NO_UNROLL
    for (int index = first_index() + clusters_;; index += clusters_) {
      tile.corner.row += consumer * kConsumerRows;
      body(tile);
      if (index >= end_) return;
      tile = tile_at(index);
    }
  }

 private:
  [[nodiscard]] HALFTILE_DEVICE int first_index() const { return begin_ + (kernel::block_index() >> cluster_bits_); }

  /// The first consumer's part. A block whose tile lies outside d still has to load for its peers.
  [[nodiscard]] HALFTILE_DEVICE ConsumerTile tile_at(int index) const {
    const Position tile = multicast_.tile_in(order_.at(index));
    const int col = tile.col * tile_cols_;
    return {{tile.row * kRows, col}, max(8, min(tile_cols_, cols_ - col)), tile.col};
  }

  kernel::SnakeOrder order_;  ///< The tiles of a cluster count as one.
  int clusters_;
  int begin_;  ///< The part of the order that this launch takes.
  int end_;
  Multicast multicast_;
  int cluster_bits_;
  int tile_cols_;
  int cols_;
};

/// For the streaming kernel: a block for each split of each tile's K.
class SplitKScheduler {
 public:
  struct Work : WorkTile {
    int split;
  };

  SplitKScheduler(const Problem& problem, const Config& config, int step_depth)
      : tile_{config.rows, config.cols},
        clusters_(problem, config),
        fast_side_(std::min(clusters_.down, clusters_.across)),
        multicast_(config.multicast),
        multicast_bits_(std::countr_zero<unsigned>(config.multicast.count())),
        steps_(static_cast<int>(ceil_div(problem.k(), step_depth))),
        split_bits_(std::countr_zero<unsigned>(config.splits)) {}

  [[nodiscard]] int blocks() const { return clusters_.count() << (multicast_bits_ + split_bits_); }
  [[nodiscard]] HALFTILE_HOST_DEVICE Position tile() const { return tile_; }
  [[nodiscard]] HALFTILE_DEVICE const Multicast& multicast() const { return multicast_; }
  [[nodiscard]] HALFTILE_DEVICE bool multicasts() const { return multicast_bits_ > 0; }
  [[nodiscard]] HALFTILE_DEVICE bool splits_k() const { return split_bits_ > 0; }

  /// The grid runs along the side with fewer clusters first. Successive blocks go to different GPCs, so a GPC then sees
  /// few different parts of one operand, and its reads of them are merged on the way to L2.
  [[nodiscard]] HALFTILE_DEVICE Work work() const {
    const int cluster = kernel::block_index() >> (multicast_bits_ + split_bits_);
    const int split = cluster_rank() >> multicast_bits_;
    const auto slow = static_cast<int>(fast_side_.quotient(cluster));
    const auto fast = static_cast<int>(fast_side_.remainder(cluster));
    const Position at =
        multicast_.tile_in(clusters_.down < clusters_.across ? Position{fast, slow} : Position{slow, fast});
    const int first = split * steps_ >> split_bits_;
    return {{{at.row * tile_.row, at.col * tile_.col}, first, ((split + 1) * steps_ >> split_bits_) - first}, split};
  }

 private:
  Position tile_;
  ClusterGrid clusters_;
  kernel::detail::Divisor fast_side_;
  Multicast multicast_;
  int multicast_bits_;
  int steps_;
  int split_bits_;
};

}  // namespace halftile::gpu::hopper
