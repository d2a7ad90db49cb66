// The portable kernel for several products in one launch: a batch, groups of tokens, a gate, or all of them.
//
// Each member is d = epilogue(a · b), or with a gate epilogue(a · b) * (up · b), in f32 and rounded once. The policies
// and the arithmetic are those of kernel::Matmul and QuantizedMatmul. K is never split, as members bring tiles enough.
#pragma once

#include <cstdint>

#include "gpu/portable/batched/factors.hpp"
#include "gpu/portable/batched/scheduler.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

template <class Tile, class Factors>
struct BatchedMatmul {
  static constexpr int kThreads = Factors::Loop::Waves::kThreads;
  static constexpr int kSharedBytes = Factors::kSharedBytes;

  Factors factors;
  BatchScheduler<Tile::kN> scheduler;
  kernel::FusedEpilogue<> epilogue;
  /// The blocks may come in several launches.
  int first_block = 0;

  HALFTILE_DEVICE void operator()() const {
    const Assignment work = scheduler.at(first_block + kernel::block_index());
    if (work.col >= work.end_col) return;
    const bool is_past_groups = work.member == scheduler.batch.axes.count;
    const typename Factors::Loop::Staged staged(epilogue.runs_down());
    if (!is_past_groups) factors.multiply(sources_of(work), staged);

    const Batch::Offsets offsets = scheduler.batch.offsets(work.member);
    const bool is_gated = scheduler.batch.is_gated;
    const auto finish = [&](kernel::Position at, Run run) {
      // A group may end within the tile.
      const std::int64_t cols_left = work.end_col - run.col;
      if (cols_left <= 0) return;
      if (!run.down && cols_left < run.count) run.count = static_cast<int>(cols_left);
      Run::Values values = {};
      if (!is_past_groups) {
        factors.read(staged, at, run.down, values);
        epilogue.apply(run.moved_by(offsets.of[Batch::kAddend]), run.moved_by(offsets.of[Batch::kBias]), values);
        if (is_gated) multiply_by_up(staged, at, run, values);
      }
      run.moved_by(offsets.of[Batch::kD]).store(epilogue.terms().d, values);
    };
    epilogue.template for_each_run<kThreads>(work.row, work.col, {is_gated ? kHalf : Tile::kM, Tile::kN},
                                             kernel::thread_index(), finish);
  }

 private:
  using Batch = detail::Batch;
  using Run = kernel::detail::Run;
  static constexpr int kHalf = Tile::kM / 2;

  [[nodiscard]] HALFTILE_DEVICE Sources sources_of(const Assignment& work) const {
    const Batch& batch = scheduler.batch;
    const Batch::Offsets offsets = batch.offsets(work.member);
    const void* a = detail::advanced(factors.a(), offsets.of[Batch::kA]);
    // A lower half that lies past the last row has nothing to load, so it repeats the upper one.
    const bool is_below = !batch.is_gated && work.row + kHalf < epilogue.terms().d.rows;
    return {{a, batch.is_gated ? detail::advanced(batch.up, offsets.of[Batch::kUp]) : a},
            {work.row, is_below ? work.row + kHalf : work.row},
            detail::advanced(factors.b(), offsets.of[Batch::kB]),
            work.col,
            work.end_col};
  }

  HALFTILE_DEVICE void multiply_by_up(const typename Factors::Loop::Staged& staged, kernel::Position at, const Run& run,
                                      Run::Values& values) const {
    Run::Values up;
    factors.read(staged, {kHalf + at.row, at.col}, run.down, up);
    HALFTILE_UNROLL
    for (int i = 0; i < Run::kLength; ++i) values[i] *= up[i];
  }
};

}  // namespace halftile::gpu::inline HALFTILE_TARGET
