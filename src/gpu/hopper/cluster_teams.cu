// The teams of a `TokenKernel` that are clusters, so that a few long tokens are not left to as few SMs.
#include "gpu/hopper/cluster_teams.hpp"

#include <cstdint>

#include <halftile/kernel/arch/sm90.hpp>

#include "gpu/quantize/token_kernel.hpp"

namespace halftile::gpu::hopper {
namespace {

using namespace kernel::detail::sm90;

/// Each warp sends its word to every block of the cluster, whose shared memory has a slot for it.
struct ClusterTeams {
  static constexpr int kMostWarps = 64;
  static constexpr int kLandedOffset = 4 * kMostWarps;

  static constexpr bool has(const TokenVariant& variant) { return variant.is_for_few; }

  template <class Kernel>
  static void launch(const Kernel& kernel, const TokenPlan& plan, void* stream) {
    static_assert(Chip::kLargestCluster * Kernel::kThreads <= 32 * kMostWarps, "a lane reads only two slots");
    launch_clusters(kernel, {plan.blocks, kLandedOffset + Mbarrier::kBytes}, stream, plan.cluster_blocks());
  }

  static HALFTILE_DEVICE void prepare(int threads) {
    if (kernel::thread_index() == 0) {
      const Mbarrier landed{kLandedOffset};
      landed.init(1);
      Mbarrier::publish();
      landed.arrive_expecting(4 * (threads / 32));
    }
    cluster_arrive();
    cluster_wait();  // No word may be sent to a block before its mbarrier is ready.
  }

  /// As `BlockTeams::largest`. No block can exit while a word is on its way to it, as it waits for them all.
  template <class T, int kBlockThreads>
  static HALFTILE_DEVICE std::uint32_t largest(std::uint32_t pair, int threads) {
    const Mbarrier landed{kLandedOffset};
    const int warp = (cluster_rank() * kBlockThreads + kernel::thread_index()) >> 5;
    pair = kernel::detail::wave_max_halves(pair);
    if (lane_index() * kBlockThreads < threads) store_remote(4 * warp, lane_index(), pair, landed);
    landed.wait(0);
    const auto two = kernel::load_shared<uint2>(8 * (lane_index() & ((threads >> 6) - 1)));
    return kernel::detail::wave_max_halves(kernel::detail::max_pairs<T>(two.x, two.y));
  }
};

}  // namespace

void launch_tokens_in_clusters(const detail::QuantizeProblem& problem, const TokenPlan& plan, void* stream) {
  launch_tokens<ClusterTeams>(problem, plan, stream);
}

}  // namespace halftile::gpu::hopper
