// The choices that remain once a kernel is built.
#pragma once

#include <string>
#include <string_view>

#include <halftile/kernel/arch/target.hpp>

namespace halftile::gpu {

/// The blocks of a cluster that multicast their loads: those one below the other have the same B, and those side by
/// side the same A.
struct ClusterShape {
  int down = 1;
  int across = 1;

  [[nodiscard]] HALFTILE_HOST_DEVICE int count() const { return down * across; }
};

struct Config {
  int rows = 0;  ///< Of one block's tile.
  int cols = 0;
  int stages = 0;
  int splits = 1;  ///< Blocks that divide a tile's K.
  ClusterShape multicast{};
  int blocks_per_processor = 1;  ///< That the stages leave room for.

  [[nodiscard]] int cluster_blocks() const { return splits * multicast.count(); }
};

/// As `kernel_name` spells it, such as "hopper-tiled:128x256/stages4/down2".
inline std::string config_name(std::string_view kernel, const Config& config, bool transposed) {
  const auto option = [](const char* label, int value) { return value > 1 ? label + std::to_string(value) : ""; };
  return std::string(kernel) + ":" + std::to_string(config.rows) + "x" + std::to_string(config.cols) +
         option("/stages", config.stages) + option("/split", config.splits) + option("/down", config.multicast.down) +
         option("/across", config.multicast.across) + (transposed ? "/transposed" : "");
}

}  // namespace halftile::gpu
