// The teams of a `TokenKernel` that lie within a block.
#pragma once

#include <cstdint>

#include <halftile/kernel/arch/early_launch.hpp>
#include <halftile/kernel/arch/encoding.hpp>
#include <halftile/kernel/reduce.hpp>

#include "gpu/quantize/token_plan.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

struct BlockTeams {
  static constexpr bool has(const TokenVariant& /*variant*/) { return true; }

  template <class Kernel>
  static void launch(const Kernel& kernel, const TokenPlan& plan, void* stream) {
    kernel::launch_early(kernel, {plan.blocks, kernel::block_reduce_bytes<std::uint32_t>(Kernel::kThreads)}, stream);
  }

  static HALFTILE_DEVICE void prepare(int /*threads*/) {}

  /// The largest of each half of a team's pairs of T, which have no signs. With few tokens, `block_reduce` is too slow.
  template <class T, int kBlockThreads>
  static HALFTILE_DEVICE std::uint32_t largest(std::uint32_t pair, int threads) {
    const unsigned waves = static_cast<unsigned>(threads) / kernel::kWaveLanes;
    const auto larger = [](std::uint32_t a, std::uint32_t b) { return kernel::detail::max_pairs<T>(a, b); };
    if (waves == 0) return kernel::wave_reduce(pair, larger, threads);
    pair = kernel::detail::wave_max_halves(pair);
    if (waves == 1) return pair;
    const unsigned thread = kernel::thread_index();
    const unsigned wave = thread / kernel::kWaveLanes;
    if (thread % kernel::kWaveLanes == 0) kernel::store_shared(static_cast<int>(4 * wave), pair);
    kernel::barrier();
    const unsigned other = wave ^ (thread & (waves - 1));
    return kernel::detail::wave_max_halves(kernel::load_shared<std::uint32_t>(static_cast<int>(4 * other)));
  }
};

}  // namespace halftile::gpu::inline HALFTILE_TARGET
