// The kernel for work that is independent item by item.
#pragma once

#include <algorithm>
#include <cstdint>

#include <halftile/kernel/arch/early_launch.hpp>
#include <halftile/kernel/element.hpp>

namespace halftile::gpu::inline HALFTILE_TARGET {

template <class Body>
struct ForEach {
  static constexpr int kThreads = 256;

  std::int64_t rows;
  std::int64_t cols;
  Body body;

  HALFTILE_DEVICE void operator()() const {
    kernel::wait_for_earlier_kernels();
    const std::int64_t step = std::int64_t{kernel::block_count()} * kThreads;
    for (std::int64_t i = std::int64_t{kernel::block_index()} * kThreads + kernel::thread_index(); i < rows * cols;
         i += step) {
      body(i / cols, i % cols);
    }
  }
};

/// Queues `body(row, col)` for every row and column; neighbouring threads take neighbouring columns.
template <class Body>
void for_each(std::int64_t rows, std::int64_t cols, const Body& body, void* stream) {
  constexpr std::int64_t kMaxBlocks = 1 << 20;  // They fill any GPU, and stay within HIP's 2^32 threads.
  const std::int64_t blocks =
      std::min<std::int64_t>(kernel::ceil_div(rows * cols, ForEach<Body>::kThreads), kMaxBlocks);
  kernel::launch_early(ForEach<Body>{rows, cols, body}, {static_cast<int>(blocks)}, stream);
}

}  // namespace halftile::gpu::inline HALFTILE_TARGET
