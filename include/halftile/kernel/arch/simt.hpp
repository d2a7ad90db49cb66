// What every target gives a kernel: its place in the grid, barriers, shared memory, atomics, and the launch itself.
#pragma once

#include <cstdint>

#include <halftile/kernel/arch/target.hpp>

namespace halftile::kernel {

/// Sixteen bytes that move in one instruction.
template <class T>
struct alignas(16) Chunk {
  T items[16 / sizeof(T)];
};

struct Grid {
  int blocks = 1;
  int shared_bytes = 0;
};

}  // namespace halftile::kernel

#if defined(__CUDACC__)
#include <halftile/kernel/arch/cuda.hpp>
#elif defined(HALFTILE_EMULATED)
#include <halftile/kernel/arch/emulated/simt.hpp>
#else
#error "this header is for kernel sources: build them with halftile_add_kernels"
#endif
