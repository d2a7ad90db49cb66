// The cost model in two parts, so that the fitter can count a candidate's work once and price it many times. It is
// apart from cost_model.hpp, so that new coefficients recompile no kernel.
#pragma once

#include "gpu/hopper/coefficients.hpp"
#include "gpu/select/kernel_table.hpp"

namespace halftile::gpu::hopper {

/// How one operand is loaded.
struct OperandLoads {
  double all_bytes;
  double step_bytes;    ///< That a block receives for one step.
  int multicast;        ///< Blocks that each fetch a part of those.
  int readers;          ///< Clusters that read each byte.
  double split_lines;   ///< The share of its rows that start inside a cache line.
  bool splits_sectors;  ///< Whether some start inside a 32-byte sector.
  double zero_filled;   ///< The share of its tiles whose last box passes the edge.

  [[nodiscard]] double fetched() const { return step_bytes / multicast; }
};

/// What a candidate does, in counts that no coefficient enters. A step is 64 of K.
struct Work {
  bool is_tiled;
  Formats formats;
  Config config;
  OperandLoads a;
  OperandLoads b;
  int boxes;                   ///< That TMA loads for a step.
  int waves;                   ///< Blocks or tiles that the busiest SM gets.
  int rounds;                  ///< Those of them that follow each other.
  int steps_in_flight;         ///< That the stages hold.
  double block_steps;          ///< Of one block or tile.
  double mean_steps;           ///< Of an SM.
  double gpc_steps;            ///< Of an SM in the busiest GPC.
  double accumulators;         ///< Of a mean tile, without its columns past the edge.
  double idle_share;           ///< Of the SMs.
  double bare_read;            ///< Of both operands from DRAM, in microseconds.
  bool leaves_free_sms;        ///< Enough for PDL to hide all of the next kernel's set-up.
  bool has_aligned_result;     ///< See `aligned_result`.
  bool splits_result_lines;    ///< Whether tiles end inside the cache lines of a row-major result.
  bool has_smooth_activation;  ///< One that takes an exponential.
  bool promotes;               ///< Its fp8 sums.
  bool has_other_scales;       ///< Than those of the fastest main loop.
  int warp_mma_groups;         ///< Of 8 tokens in a tile that multiplies by `mma`, or else 0.
};

Work tiled_work(const Chip& chip, const Problem& problem, const Config& config);
Work streaming_work(const Chip& chip, const Problem& problem, const Config& config);

/// Microseconds at the full clock.
double unthrottled(const Coefficients& price, const Work& work);
/// Work that would draw more than the power limit in `microseconds` lowers the clock, and so takes longer.
double throttled(const Coefficients& price, const Work& work, double microseconds);
/// Microseconds in sustained use.
double cost(const Coefficients& price, const Work& work);

}  // namespace halftile::gpu::hopper
