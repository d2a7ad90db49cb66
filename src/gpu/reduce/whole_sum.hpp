// The f32 sum or mean of a whole contiguous array. It has the bits of the general kernel's, and is a kernel of its own
// because microseconds count here: few arguments, no loop before the loads, and little code to fetch.
//
// Each block sums one leaf of the array and publishes it. Block 0 merges the leaves as they come, so that little is
// left to do after the last one.
#pragma once

#include <cstddef>
#include <cstdint>

#include <halftile/kernel/arch/early_launch.hpp>
#include <halftile/kernel/arch/streaming.hpp>
#include <halftile/kernel/element.hpp>
#include <halftile/kernel/reduce.hpp>

#include "core/reduce_operators.hpp"
#include "gpu/common/packet.hpp"
#include "gpu/reduce/partial_results.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

template <class T, bool kMean>
struct WholeSum {
  static constexpr int kThreads = 256;
  static constexpr int kResidentBlocks = 5;

  const T* input;
  std::int64_t count;
  void* output;
  std::byte* scratch;
  int leaves;
  detail::MeanOf mean;

  static bool takes(const detail::ReduceProblem& problem) {
    return problem.lines.count == 1 && problem.along.is_contiguous() &&
           reinterpret_cast<std::uintptr_t>(problem.input) % 16 == 0 && problem.along.count > kLeaf &&
           rounds_for(problem.along.count) < 1 << kRoundBits;
  }

  static std::size_t scratch_bytes(const detail::ReduceProblem& problem) {
    return rounds_for(problem.along.count) * kRoundBytes;
  }

  static void launch(const detail::ReduceProblem& problem, std::byte* scratch, void* stream) {
    const auto leaves = static_cast<int>(kernel::ceil_div(problem.along.count, kLeaf));
    const WholeSum sum{
        static_cast<const T*>(problem.input), problem.along.count, problem.output, scratch, leaves, problem.mean};
    kernel::launch_early(sum, {1 + leaves, 2 * sizeof(WaveSums)}, stream);
  }

  HALFTILE_DEVICE void operator()() const {
    kernel::wait_for_earlier_kernels();
    kernel::allow_next_kernel();
    if (kernel::block_index() == 0) return collect();
    const int leaf = kernel::block_index() - 1;
    const float sum = add_waves(sum_wave(leaf), 0);
    if (kernel::thread_index() == 0) partials(leaf / kRoundLeaves).publish(leaf % kRoundLeaves / 4, leaf % 4, sum);
  }

 private:
  using Sum = detail::FloatSum;
  using WaveSums = Packet<float, kThreads / kernel::kWaveLanes>;
  static constexpr int kWidth = 16 / sizeof(T);
  static constexpr int kLeaf = 8192;  ///< Faster on an H100 than 2048 or 4096
  static constexpr int kLoads = kLeaf / kThreads / kWidth;
  static constexpr int kRoundLeaves = 4 * kThreads;
  static constexpr int kRoundBytes = kRoundLeaves * 16;
  static constexpr int kRoundBits = 12;
  static_assert((std::int64_t{kRoundLeaves} * kThreads << kRoundBits) <= UINT32_MAX, "HIP's grids have fewer threads");

  static std::int64_t rounds_for(std::int64_t count) { return kernel::ceil_div(count, kLeaf * kRoundLeaves); }

  [[nodiscard]] HALFTILE_DEVICE PartialResults partials(int round) const {
    return {scratch + round * kRoundBytes, kThreads};
  }

  /// A wave reads `kLoads` neighbouring stretches, with 16 bytes of each for a lane.
  [[nodiscard]] HALFTILE_DEVICE float sum_wave(int leaf) const {
    constexpr int kStretch = kernel::kWaveLanes * kWidth;
    const std::int64_t start = std::int64_t{leaf} * kLeaf;
    const int own = kernel::thread_index() / kernel::kWaveLanes * kLoads * kStretch +
                    kernel::thread_index() % kernel::kWaveLanes * kWidth;
    const T* const from = input + start;
    Packet<T, kWidth> packets[kLoads];
    if (start + kLeaf <= count) [[likely]] {
      HALFTILE_UNROLL
      for (int i = 0; i < kLoads; ++i) {
        packets[i] =
            kernel::detail::load_streaming(reinterpret_cast<const Packet<T, kWidth>*>(from + own + i * kStretch));
      }
    } else {
      HALFTILE_UNROLL
      for (int i = 0; i < kLoads * kWidth; ++i) {
        const int index = own + i / kWidth * kStretch + i % kWidth;
        packets[i / kWidth].items[i % kWidth] = index < static_cast<int>(count - start) ? from[index] : T{};
      }
    }
    return detail::tree_of<Sum, kLoads>(0, [&](int i) {
      const float lane = detail::tree_of<Sum, kWidth>(0, [&](int k) { return kernel::to_float(packets[i].items[k]); });
      return kernel::wave_reduce(lane, detail::Merge<Sum>{});
    });
  }

  /// Only thread 0 gets the sum. Shared memory is double-buffered by `half`, so one barrier is enough.
  static HALFTILE_DEVICE float add_waves(float sum, int half) {
    const int offset = half * static_cast<int>(sizeof(WaveSums));
    if (kernel::thread_index() % kernel::kWaveLanes == 0)
      kernel::store_shared(offset + kernel::thread_index() / kernel::kWaveLanes * 4, sum);
    kernel::barrier();
    if (kernel::thread_index() != 0) return 0;
    return detail::tree_of<Sum, kThreads / kernel::kWaveLanes>(
        0, [&](int wave) { return kernel::load_shared<float>(offset + 4 * wave); });
  }

  HALFTILE_DEVICE void collect() const {
    const int rounds = kernel::ceil_div(leaves, kRoundLeaves);
    detail::Cascade<Sum, kRoundBits> cascade{};
    HALFTILE_NO_UNROLL
    for (int round = 0; round < rounds; ++round) {
      const int left = leaves - round * kRoundLeaves;
      float sums[4];
      partials(round).wait_for(kernel::thread_index(), left - 4 * kernel::thread_index(), sums);
      const float own = detail::tree_of<Sum, 4>(0, [&](int i) { return sums[i]; });
      cascade.push(round, add_waves(kernel::wave_reduce(own, detail::Merge<Sum>{}), round % 2));
    }
    if (kernel::thread_index() != 0) return;
    if constexpr (kMean) {
      detail::FloatMean::store(output, 0, cascade.total(rounds), mean);
    } else {
      *static_cast<float*>(output) = Sum::canonical(cascade.total(rounds));
    }
  }
};

}  // namespace halftile::gpu::inline HALFTILE_TARGET
