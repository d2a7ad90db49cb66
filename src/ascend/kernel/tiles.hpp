// The sizes of the tiles, and which of them a core takes.
#pragma once

#include <cstdint>

#include <halftile/kernel/tile_order.hpp>

#include "ascend/kernel/arguments.hpp"

namespace halftile::ascend {

/// The accumulators of one such tile fill L0C, and two stages of B fill L0B.
struct DefaultPolicy {
  static constexpr int kM = 128;
  static constexpr int kN = 256;
  static constexpr int kL1Depth = 256;
  static constexpr int kL0Depth = 64;
  static constexpr int kStages = 2;  ///< Of L1, L0A and L0B
  static constexpr int kSlots = 2;   ///< Of the workspace, for each cube core
  static constexpr int kBand = 3;    ///< Of the snake order
};

/// A part of the result.
struct Tile {
  std::int64_t row;
  std::int64_t col;
  int rows;
  int cols;
  Matrix accumulators;  ///< The slot of the workspace through which they pass
};

/// The tiles of this cube core, or of the one that this vector core serves.
template <class Policy>
class TileOrder {
 public:
  __aicore__ explicit TileOrder(const Arguments& arguments)
      : arguments_(arguments),
        order_((arguments.m + Policy::kM - 1) / Policy::kM, (arguments.n + Policy::kN - 1) / Policy::kN,
               arguments.m > arguments.n, Policy::kBand) {}

  __aicore__ int size() const { return (order_.size() - get_block_idx() + get_block_num() - 1) / get_block_num(); }

  __aicore__ Tile at(int turn) const {
    const kernel::Position position = order_.at(get_block_idx() + turn * get_block_num());
    const std::int64_t row = std::int64_t{position.row} * Policy::kM;
    const std::int64_t col = std::int64_t{position.col} * Policy::kN;
    const int slot = get_block_idx() * Policy::kSlots + turn % Policy::kSlots;
    auto* data = reinterpret_cast<__gm__ std::uint8_t*>(arguments_.workspace + slot * Policy::kM * Policy::kN);
    return {row, col, piece(arguments_.m - row, Policy::kM), piece(arguments_.n - col, Policy::kN),
            Matrix{data, Policy::kN, 1, true}};
  }

 private:
  Arguments arguments_;
  kernel::SnakeOrder order_;
};

}  // namespace halftile::ascend
