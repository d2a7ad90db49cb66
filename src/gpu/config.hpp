// Kernel families, and the choices within one. A family proposes configurations with a predicted time; the multiplier
// takes the fastest.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include <halftile/kernel/packing.hpp>
#include <halftile/kernel/tile_order.hpp>

#include "problem.hpp"

namespace halftile::gpu {

using detail::Problem;
using kernel::ceil_div;
using kernel::Layout;
using kernel::round_up;

/// What the cost models and the launches know of a device.
struct Chip {
  int processors;  ///< SMs or compute units
  int shared_bytes_per_processor;
  double memory_bytes_per_microsecond;
  std::int64_t cache_bytes;
  std::int64_t max_grid_threads = INT64_MAX;  ///< CUDA limits only the blocks of a grid, but HIP its threads too.

  [[nodiscard]] int max_grid_blocks(int block_threads) const {
    return static_cast<int>(std::min<std::int64_t>(max_grid_threads / block_threads, INT32_MAX));
  }
};

/// Blocks that load for each other: those one below the other share B, and those side by side share A.
struct Sharers {
  int down = 1;
  int across = 1;

  [[nodiscard]] HALFTILE_HOST_DEVICE int count() const { return down * across; }
};

struct Config {
  int rows = 0;  ///< of one block's tile
  int cols = 0;
  int stages = 0;
  int splits = 1;  ///< Blocks that share a tile's K.
  Sharers sharers{};
  double microseconds = 0;

  [[nodiscard]] int cluster_blocks() const { return splits * sharers.count(); }
};

/// The operands of the problems that a family sees have their lines aligned to 16 bytes.
class Family {
 public:
  using Offer = std::function<void(const Config&)>;

  virtual ~Family() = default;

  [[nodiscard]] virtual std::string_view name() const = 0;
  /// Offers nothing if the family cannot run the problem. Offers may depend on the shapes, strides, types and alignment
  /// of the operands, the result and the addend, on the activation, and on `Runtime::partition`, but on nothing else,
  /// as choices are remembered.
  virtual void propose(const Problem& problem, const Offer& offer) const = 0;
  [[nodiscard]] virtual std::size_t scratch_bytes(const Problem& /*problem*/, const Config& /*config*/) const {
    return 0;
  }
  /// Whether it reads all 16 bytes of the chunk that a line ends in. Such an operand is then copied, so that nothing
  /// outside it is touched: minding the end in the main loop costs a sixth of the speed.
  [[nodiscard]] virtual bool reads_whole_chunks() const { return false; }
  virtual void launch(const Problem& problem, const Config& config, std::byte* scratch, void* stream) const = 0;
};

using Families = std::vector<std::unique_ptr<Family>>;

inline Layout layout_of_a(const Problem& problem) {
  if (problem.sparse) return Layout::packed;
  return problem.a.col_stride == 1 ? Layout::k_major : Layout::mn_major;
}

inline Layout layout_of_b(const Problem& problem) {
  return problem.b.row_stride == 1 ? Layout::k_major : Layout::mn_major;
}

/// The bytes that one element of A takes in memory.
inline double bytes_per_weight(const Problem& problem) { return problem.sparse ? 9.0 / 8 : 2; }

/// The snake order over tiles of rows x cols, with the band that makes `workers` tiles at a time load the least.
inline kernel::SnakeOrder tile_order(const Problem& problem, int rows, int cols, int workers) {
  const bool along_rows = problem.m() > problem.n();
  const double a_over_b = rows * bytes_per_weight(problem) / (2.0 * cols);
  const double band = std::sqrt(along_rows ? workers / a_over_b : workers * a_over_b);
  return {static_cast<int>(ceil_div(problem.m(), rows)), static_cast<int>(ceil_div(problem.n(), cols)), along_rows,
          std::max(1, static_cast<int>(std::lround(band)))};
}

}  // namespace halftile::gpu
