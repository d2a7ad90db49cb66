// The rings of stages of both operands, and what keeps them full.
#pragma once

#include <cstdint>

#include <halftile/kernel/main_loop.hpp>

#include "gpu/portable/quantized/token_tile.hpp"
#include "gpu/portable/quantized/weight_loader.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

/// One thread's share of the copies. After `fill`, each step takes `wait`, a barrier, `start` and `finish`.
/// With `kWeightsLead` the tokens, which come from L2, have a stage fewer than the weights.
template <class LoaderA, class LoaderB, int kStages, bool kWeightsLead>
class Feeder {
  using TileA = typename LoaderA::Tile;
  using TileB = typename LoaderB::Tile;
  static constexpr int kStagesB = kWeightsLead ? kStages - 1 : kStages;
  static_assert(kStagesB >= 2, "one stage is loaded while another is multiplied: raise kStages");

 public:
  /// From the start of shared memory.
  static constexpr int kBytes = kStages * TileA::kBytes + kStagesB * TileB::kBytes;

  static HALFTILE_DEVICE TileA weights(unsigned step) { return {static_cast<int>(step % kStages) * TileA::kBytes}; }
  static HALFTILE_DEVICE TileB tokens(unsigned step) {
    return {kStages * TileA::kBytes + static_cast<int>(step % kStagesB) * TileB::kBytes};
  }

  HALFTILE_DEVICE Feeder(const PackedWeight& a, std::int64_t row, const Tokens& b, std::int64_t col,
                         kernel::detail::Steps steps)
      : a_(a, row, steps.first), b_(b, col, steps.first), steps_(steps.count) {}

  HALFTILE_DEVICE void fill() {
    if (kWeightsLead && steps_ > 0) copy(a_, weights(0));
    HALFTILE_NO_UNROLL
    for (int step = 1 - kStagesB; step < 0; ++step) {
      start(step);
      finish(step);
    }
  }

  /// Until this thread's copies of the next step have landed.
  HALFTILE_DEVICE void wait() const { kernel::wait_for_copies<kStagesB - 2>(); }

  /// Refills the stages of the step before this one. A group is committed even if empty, so that the wait count holds.
  HALFTILE_DEVICE void start(int step) {
    const int next = step + kStagesB - 1;
    if constexpr (kWeightsLead) {
      // One branch has both copies, so that the second's addresses are ready before the first stalls.
      if (next + 1 < steps_) {
        copy(b_, tokens(next));
        kernel::commit_copies();
        copy(a_, weights(next + 1));  // They join the next group, with their tokens.
      } else {
        if (next < steps_) copy(b_, tokens(next));
        kernel::commit_copies();
      }
    } else if (next < steps_) {
      a_.start(weights(next));
      b_.start(tokens(next));
    }
  }

  HALFTILE_DEVICE void finish(int step) {
    if constexpr (!kWeightsLead) {
      if (const int next = step + kStagesB - 1; next < steps_) {
        a_.finish(weights(next));
        b_.finish(tokens(next));
      }
      kernel::commit_copies();
    }
  }

 private:
  template <class Loader>
  static HALFTILE_DEVICE void copy(Loader& loader, typename Loader::Tile tile) {
    loader.start(tile);
    loader.finish(tile);
  }

  LoaderA a_;
  LoaderB b_;
  int steps_;
};

/// For a thread that leaves the copies to producers.
struct IdleFeeder {
  HALFTILE_DEVICE void fill() const {}
  HALFTILE_DEVICE void wait() const {}
  HALFTILE_DEVICE void start(int /*step*/) const {}
  HALFTILE_DEVICE void finish(int /*step*/) const {}
};

}  // namespace halftile::gpu::inline HALFTILE_TARGET
