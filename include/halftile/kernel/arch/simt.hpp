// What every target gives a kernel: its place in the grid, barriers, shared memory, atomics, and the launch itself.
#pragma once

#include <cstdint>

#include <halftile/kernel/arch/target.hpp>

// Marks a kernel that is a plain function. Emulated ones are static, so that a GPU's build can have the same C name.
#if defined(HALFTILE_EMULATED)
#define HALFTILE_KERNEL static
#else
#define HALFTILE_KERNEL __attribute__((global))
#endif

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
#elif defined(__HIP__)
#include <halftile/kernel/arch/hip.hpp>
#elif defined(HALFTILE_EMULATED)
#include <halftile/kernel/arch/emulated/simt.hpp>
#else
#error "this header is for kernel sources: build them with halftile_add_kernels"
#endif

#if defined(HALFTILE_CDNA)
#include <halftile/kernel/arch/register_copy.hpp>
#endif
