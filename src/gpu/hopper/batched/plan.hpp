// What the host works out for a launch of the batched kernel. The candidates, the cost model and the kernel go by it.
#pragma once

#include <cstdint>

#include "gpu/hopper/aligned_result.hpp"
#include "gpu/hopper/batched/variants.hpp"
#include "gpu/hopper/gate.hpp"
#include "gpu/hopper/schedule.hpp"

namespace halftile::gpu::hopper::batched {

using detail::Batch;

inline constexpr int kConsumers = 2;

/// A tensor map has a plane at every 16 bytes of an array, so a member is found by its offset alone.
inline constexpr int kPlaneBytes = 16;

/// From an array's first member to its last, in bytes.
std::int64_t last_offset(const Batch& batch, Batch::Array array);

/// How a tile's blocks of A make its rows of d.
struct Pairing {
  Pairing(const Problem& problem, const Config& config)
      : is_gated(problem.batch.is_gated),
        takes_turns(config.rows == kBlockRows),
        exchanges(takes_turns || (is_gated && config.rows == kConsumers * kBlockRows)),
        result_rows(is_gated ? config.rows / 2 : config.rows) {}

  /// Then the blocks alternate between the gate and `up`.
  bool is_gated;
  /// With one block of rows, the consumers take turns along K, and their sums are added.
  bool takes_turns;
  /// Whether each result needs the accumulators of both consumers.
  bool exchanges;
  int result_rows;
};

/// The mbarriers, the stages, each consumer's own boxes, and then each one's table of tokens.
struct SharedMemory {
  SharedMemory(const Chip& chip, const Problem& problem, const BatchedVariant& variant, const Config& config);

  int stage_bytes;
  int table_bytes;
  int boxes;  ///< That a consumer needs for the widest tile.
  int room;   ///< For the stages and the boxes.

  [[nodiscard]] tiled::EpilogueBuffers buffers(int stages) const {
    return {kConsumers, boxes, room, stages, stage_bytes};
  }
};

/// The tiles of a member start at multiples of this from its first column. TMA cannot clip a box within a line.
int column_grain(const AlignedResult& result, const BatchedVariant& variant);

/// A member's tiles are walked in bands of columns: along a row of the band, then on to the next row.
struct Order {
  int clusters_down;        ///< Of a member.
  int band;                 ///< In tiles.
  std::int64_t most_tiles;  ///< Of all members, whatever the groups. The tiles of a cluster count as one.
  int clusters;
  EvictFirst evict_first;
  /// How much along K of its first tile's codes a block brings into L2 while the kernel before ends.
  int prefetched_depth;
};

Order order_of(const Chip& chip, const Problem& problem, const Config& config);

/// The members that have columns, if tokens choose their groups at random.
double busy_members(const Problem& problem);

/// The columns that such a member has on average.
double mean_cols(const Problem& problem);

}  // namespace halftile::gpu::hopper::batched
