// The fitted part of the Hopper cost model. `make tune` rewrites the values; see docs/dev/tuning.md.
#pragma once

namespace halftile::gpu::hopper {

/// Microseconds, unless a name or comment says otherwise. A step is 64 of K. Together they rank candidates; one alone
/// is not a measurement of the hardware. The fitter needs each to be a positive `double` on a line of its own.
struct Coefficients {
  // Tensor cores, for one step.

  /// For each cycle of the `wgmma` instructions of a block of rows.
  double dense_mma = 0.000503;
  /// The same for `wgmma.sp`.
  double sparse_mma = 0.000409;
  /// Between steps.
  double dense_pause = 0.02;
  double tiled_sparse_pause = 0.0839;
  double streaming_sparse_pause = 0.0144;

  // TMA, for one step.

  /// For each byte that a block requests.
  double tma_byte = 2.91e-06;
  /// To issue one box.
  double tiled_box = 0.0258;
  double streaming_box = 0.0258;
  /// With tiles of 64 rows.
  double short_streaming_box = 0.0101;
  /// If two blocks on an SM issue side by side.
  double two_blocks_box_factor = 0.48;
  /// Extra requests for a row that starts inside a cache line,
  double split_line_requests = 1.57;
  /// and inside a 32-byte sector.
  double split_sector_requests = 1.25;
  /// Extra requests for an N-major box that passes the edge of B.
  double zero_fill_requests = 0.714;

  // One SM's link to L2, its shared memory and its pipeline.

  double received_byte = 3.85e-06;
  /// The share of an extra request that is received too.
  double received_per_extra_request = 0.647;
  /// For each byte that `wgmma` reads.
  double shared_byte = 1.68e-06;
  /// With tiles of 64 rows.
  double short_tiled_shared_byte = 1.08e-06;
  /// A byte that TMA writes, against one that is read.
  double shared_write_factor = 2.54;
  double column_major_shared_factor = 1.14;
  /// To refill a stage.
  double stage_latency = 0.884;
  /// How long the consumers keep it first.
  double stage_held_steps = 0.751;

  // A GPC's link to L2, for each byte that one of its SMs fetches.

  double gpc_request = 6.25e-06;
  double cluster_gpc_request = 5.16e-06;
  /// All SMs read a small operand at about the same time, so most of those reads are merged.
  double small_operand_byte = 2.71e-06;
  /// The first read of a large one,
  double large_operand_byte = 1.06e-05;
  /// and each further read, without clusters,
  double reread_byte = 2.28e-06;
  /// with clusters that multicast to at most two blocks,
  double cluster_reread_byte = 1.89e-05;
  /// and with those that multicast to more.
  double wide_multicast_reread_byte = 1.37e-05;
  double tiled_reread_factor = 0.787;

  // DRAM, as shares of a bare read of both operands.

  /// The least time that the loads take.
  double dram = 0.779;
  /// With tiles of 64 rows.
  double short_streaming_dram = 0.707;
  /// Added to the time of a GPC's link.
  double link_dram = 0.208;
  /// Added in proportion to the idle SMs, as it takes most of them to keep DRAM busy.
  double idle_dram = 0.521;
  /// What nothing overlaps,
  double stall = 0.203;
  /// or if PDL finds free SMs for the next kernel.
  double stall_with_free_sms = 0.0793;
  /// With tiles of over 128 rows.
  double tall_stall_factor = 1.55;
  /// If multicast of the small operand makes blocks wait for each other's parts of the large one.
  double lockstep_stall_factor = 1.28;
  double wide_multicast_stall_factor = 0.637;

  // The tiled epilogue.

  double tiled_element = 7.35e-05;
  /// If tiles end inside the cache lines of a row-major result.
  double tiled_split_line_element = 9.55e-05;
  /// For each 64 columns.
  double stored_box = 0.0304;
  /// Added for each of their rows by an activation that takes an exponential.
  double activation_box_row = 0.0024;

  // The streaming epilogue.

  /// To pass one through shared memory.
  double accumulator = 0.00015;
  /// With tiles of 64 rows.
  double short_accumulator = 0.000173;
  /// For each column and split of a split-K reduction.
  double split_k_column = 0.00144;
  /// With tiles of 64 rows.
  double short_split_k_column = 0.00298;
  double activation_element = 5e-05;

  // Both epilogues.

  /// Added if the result cannot be written in 16-byte chunks.
  double unaligned_element = 0.0003;

  // Starting a kernel, and each further tile or block on an SM.

  double tiled_launch = 2.24;
  double column_major_tiled_launch = 2.34;
  double next_tile = 0.713;
  double streaming_launch = 1.66;
  /// If its clusters leave no SMs free for the next kernel.
  double cluster_streaming_launch = 1.84;
  double multicast_launch_factor = 1.09;
  double next_block = 1.78;

  // Energy, as the time that it takes at the power limit.

  /// For one step.
  double accumulator_energy = 2.52e-05;
  double shared_byte_energy = 6.59e-06;
  double l2_byte_energy = 7.61e-06;
  double dram_byte_energy = 1.31e-07;

  // Quantised products. These alone are fitted to their timings, and come last.

  /// For each column of a block of rows in one step, with A in registers,
  double expanded_mma = 0.0008913;
  double expanded_sparse_mma = 0.0005051;
  /// and with 8-bit operands.
  double byte_mma = 0.0009485;
  double sparse_byte_mma = 0.0004992;
  /// Added if the sums are promoted.
  double promoted_column = 0.0003219;
  /// On a step of 8-bit operands in the streaming kernel's widest tiles, which leave it few stages.
  double wide_streaming_factor = 1.333;
  /// To issue one `wgmma` and expand its codes.
  double expansion = 0.01183;
  double byte_expansion_factor = 1.296;
  double other_scales_factor = 1.609;
  /// What a step issues besides, for each block of rows.
  double tiled_issue = 0.04315;
  double streaming_issue = 0.02019;
  /// The share of the issuing that the tensor cores wait for.
  double exposed_issue = 0.6378;
  /// With `mma` instead, to read a block's codes or 8 tokens.
  double warp_mma_operand = 0.021;
  /// Between steps of 8-bit operands.
  double tiled_byte_pause = 0.01813;
  double streaming_byte_pause = 0.03678;
  double quantized_shared_factor = 1.29;
  double quantized_link_factor = 1.218;
  double quantized_refill_factor = 1.172;
  double quantized_tiled_box_factor = 2.025;
  double quantized_streaming_box_factor = 0.9475;
  /// On the refill, as a stage waits for the slowest of its peers.
  double multicast_refill_factor = 1.036;
  double quantized_dram_factor = 1.096;
  /// On the main loop, if B is multicast.
  double quantized_multicast_factor = 0.9479;
  double quantized_tiled_launch = 2.434;
  double quantized_streaming_launch = 1.948;
  /// Of the narrow tiles, which prefetch.
  double prefetching_launch = 1.794;
  /// Added by a cluster that leaves no SMs free for the next kernel.
  double waiting_cluster_launch = 0.2284;
  /// If the stages leave half of each SM to the next kernel.
  double half_empty_launch_factor = 0.7692;
  /// Then two of its own blocks may come to share one.
  double half_empty_loop_factor = 1.078;
  /// On the main loop of a dense 8-bit weight without split-K, wherever two blocks fit an SM.
  double crowded_byte_loop_factor = 1.04;
  double quantized_next_factor = 0.9824;
  /// On the streaming epilogue, if it scales the sums in shared memory.
  double buffer_scales_factor = 1.234;
  double quantized_energy_factor = 0.5871;
};

}  // namespace halftile::gpu::hopper
