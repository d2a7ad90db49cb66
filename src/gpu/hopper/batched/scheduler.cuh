// The batched kernel's scheduler, which one warp runs. The tiles of all members are numbered through, and cluster c of
// C takes c, c + C and so on. So every cluster gets its share of each member, however uneven the groups.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gpu/hopper/batched/plan.hpp"
#include "gpu/hopper/batched/tile_queue.cuh"

namespace halftile::gpu::hopper::batched {

using kernel::detail::Divisor;

struct Member {
  unsigned index;
  int first_tile;  ///< Columns of tiles are numbered through the members.
  int begin;       ///< Its columns of B and d.
  int end;
};

/// Finds the group that a column of tiles lies in. Each lane holds one of 32 successive groups.
class GroupWalk {
 public:
  HALFTILE_DEVICE GroupWalk(const Batch& batch, const int& cols, const Divisor& tile_cols)
      : batch_(batch), cols_(cols), tile_cols_(tile_cols) {}

  /// `tile` must not fall from call to call. Past the last group, the index is their number and `begin` their end.
  HALFTILE_DEVICE Member find(int tile) {
    const auto groups = static_cast<unsigned>(batch_.axes.count);
    while (tile >= tiles_) {
      if (next_ >= groups) return {groups, tiles_, last_end_, last_end_};
      load_next(tile, groups);
    }
    const int lane = 31 - __clz(static_cast<int>(__ballot_sync(~0U, first_tile_ <= tile)));
    return {next_ - 32 + lane, __shfl_sync(~0U, first_tile_, lane), __shfl_sync(~0U, begin_, lane),
            __shfl_sync(~0U, end_, lane)};
  }

 private:
  static constexpr int kLoadsAtOnce = 4;

  template <class Combine>
  static HALFTILE_DEVICE int scan(int value, Combine combine) {
    HALFTILE_UNROLL
    for (int distance = 1; distance < 32; distance *= 2) {
      const int before = __shfl_up_sync(~0U, value, distance);
      if (lane_index() >= distance) value = combine(value, before);
    }
    return value;
  }

  [[nodiscard]] HALFTILE_DEVICE int end_before() const {
    const int before = __shfl_up_sync(~0U, end_, 1);
    return lane_index() == 0 ? last_end_ : before;
  }

  /// The block can load nothing until this has found its first tile, so both scans are skipped where they can be.
  HALFTILE_DEVICE void load_next(int tile, unsigned groups) {
    // Past L1, as a look before the kernel that writes them has ended must leave nothing stale there.
    const bool loads = next_ % (32 * kLoadsAtOnce) == 0;
    HALFTILE_UNROLL
    for (int i = 0; i < kLoadsAtOnce; ++i) {
      loaded_[i] = loads ? __ldcg(batch_.group_ends + min(next_ + 32 * i + lane_index(), groups - 1))
                         : loaded_[min(i + 1, kLoadsAtOnce - 1)];
    }
    end_ = min(max(loaded_[0], last_end_), cols_);
    begin_ = end_before();
    if (__any_sync(~0U, end_ < begin_)) {
      end_ = scan(end_, [](int x, int y) { return max(x, y); });
      begin_ = end_before();
    }
    const auto own = static_cast<int>(tile_cols_.quotient(end_ - begin_ + tile_cols_.value() - 1));
    const int before = tiles_;
    tiles_ += __reduce_add_sync(~0U, own);
    if (tile < tiles_) first_tile_ = before - own + scan(own, [](int x, int y) { return x + y; });
    last_end_ = __shfl_sync(~0U, end_, 31);
    next_ += 32;
  }

  const Batch& batch_;
  const int& cols_;
  const Divisor& tile_cols_;
  unsigned next_ = 0;  ///< The first group that is not loaded,
  int tiles_ = 0;      ///< and the columns of tiles and of d before it.
  int last_end_ = 0;
  int loaded_[kLoadsAtOnce] = {};
  int first_tile_ = 0;
  int begin_ = 0;
  int end_ = 0;
};

class MemberScheduler {
 public:
  /// A member's tiles start at multiples of `grain` columns.
  MemberScheduler(const Problem& problem, const Config& config, const Order& order, int grain)
      : clusters_(order.clusters),
        cluster_bits_(config.multicast.down >> 1),
        cols_(static_cast<int>(problem.n())),
        tile_rows_(Pairing(problem, config).result_rows),
        band_(order.band),
        tile_cols_(config.cols),
        grain_(grain),
        clusters_down_(order.clusters_down),
        band_tiles_(order.band * order.clusters_down),
        member_tiles_(ceil_div(cols_, config.cols)),
        up_distance_(up_distance(problem)),
        batch_(problem.batch) {}

  [[nodiscard]] HALFTILE_HOST_DEVICE int blocks() const { return clusters_ << cluster_bits_; }
  [[nodiscard]] HALFTILE_DEVICE bool has_clusters() const { return cluster_bits_ > 0; }
  [[nodiscard]] HALFTILE_DEVICE bool is_grouped() const { return batch_.is_grouped(); }
  [[nodiscard]] HALFTILE_DEVICE int peers() const { return 1 << cluster_bits_; }

  /// Calls `body(tile, offset)` for each of this block's tiles, until that returns false. Lane i gets the member's
  /// offset in array i. It returns the first column that no member has.
  template <class Body>
  HALFTILE_DEVICE int for_each_tile(Body body) const {
    GroupWalk groups(batch_, cols_, tile_cols_);
    HALFTILE_NO_UNROLL
    for (int index = kernel::block_index() >> cluster_bits_;; index += clusters_) {
      const auto column = static_cast<int>(clusters_down_.quotient(index));
      const Member member = batch_.is_grouped() ? groups.find(column) : equal_member(column);
      if (member.index >= batch_.axes.count) return member.end;
      const unsigned within = index - member.first_tile * clusters_down_.value();
      if (!body(tile_of(member, within), own_offset(member.index))) return cols_;
    }
  }

 private:
  [[nodiscard]] HALFTILE_DEVICE Member equal_member(int column) const {
    const unsigned index = member_tiles_.quotient(column);
    return {index, static_cast<int>(index * member_tiles_.value()), 0, cols_};
  }

  /// A member's columns are dealt out evenly, so that no tile reads its rows of A for just a few. A block whose tile
  /// lies below d still has to load for its peer.
  [[nodiscard]] HALFTILE_DEVICE MemberTile tile_of(const Member& member, unsigned index) const {
    const auto first_row = [&](unsigned cluster) {
      return static_cast<int>((cluster << cluster_bits_) + cluster_rank()) * tile_rows_;
    };
    const unsigned cols = member.end - member.begin;
    if (cols <= tile_cols_.value()) return {{first_row(index), member.begin}, static_cast<int>(cols)};

    const unsigned tiles = tile_cols_.quotient(cols + tile_cols_.value() - 1);
    const unsigned first = band_tiles_.quotient(index) * band_;
    const unsigned width = min(band_, tiles - first);
    const unsigned within = band_tiles_.remainder(index);
    const unsigned column = first + within % width;
    const unsigned grains = grain_.quotient(cols + grain_.value() - 1);
    const auto start = [&](unsigned tile) {
      return min((tile * (grains / tiles) + min(tile, grains % tiles)) * grain_.value(), cols);
    };
    return {{first_row(within / width), static_cast<int>(member.begin + start(column))},
            static_cast<int>(start(column + 1) - start(column))};
  }

  [[nodiscard]] HALFTILE_DEVICE std::int64_t own_offset(unsigned member) const {
    const bool is_up = lane_index() == Batch::kUp;
    const int array = is_up && !batch_.is_gated ? Batch::kA : min(lane_index(), Batch::kArrays - 1);
    std::int64_t offset = is_up ? up_distance_ : 0;
    HALFTILE_NO_UNROLL
    for (int i = 0; i < batch_.axes.rank; ++i) {
      const auto& [size, strides] = batch_.axes.at[i];
      const unsigned rest = i + 1 < batch_.axes.rank ? member / static_cast<unsigned>(size) : 0;
      offset += (member - rest * static_cast<unsigned>(size)) * strides[array];
      member = rest;
    }
    return offset;
  }

  int clusters_;
  int cluster_bits_;
  int cols_;
  int tile_rows_;  ///< Of d.
  unsigned band_;
  Divisor tile_cols_;
  Divisor grain_;
  Divisor clusters_down_;
  Divisor band_tiles_;
  Divisor member_tiles_;  ///< Across, if there are no groups.
  std::int64_t up_distance_;
  Batch batch_;
};

}  // namespace halftile::gpu::hopper::batched
