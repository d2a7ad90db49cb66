// Programmatic dependent launch (PDL): from Hopper on, a kernel may start while the one before it in the stream is
// finishing. On other targets, `launch_early` is a plain launch and the rest does nothing.
#pragma once

#include <halftile/kernel/arch/simt.hpp>

namespace halftile::kernel::inline HALFTILE_TARGET {

/// Each thread of a kernel from `launch_early` calls this before it touches global memory.
HALFTILE_DEVICE void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Lets the dependent kernel start. Call it after the main loop, or that kernel's blocks crowd onto the few idle SMs.
HALFTILE_DEVICE void allow_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

#if defined(__CUDACC__)
namespace cuda_detail {

inline constexpr cudaLaunchAttribute kEarly{.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                                            .val = {.programmaticStreamSerializationAllowed = 1}};

}  // namespace cuda_detail
#endif

/// As `launch`, with PDL.
template <class Kernel>
void launch_early(const Kernel& kernel, Grid grid, void* stream) {
#if defined(__CUDACC__)
  // Ask the kernel's PTX version, not the chip's: sm_80 code has no `griddepcontrol.wait`, even on a newer chip.
  thread_local int cached_device = -1;
  thread_local cudaFuncAttributes code{};
  int device = 0;
  cuda_detail::check_launch(cudaGetDevice(&device));
  if (device != cached_device) cuda_detail::check_launch(cudaFuncGetAttributes(&code, cuda_detail::entry<Kernel>));
  cached_device = device;
  cudaLaunchAttribute pdl = cuda_detail::kEarly;
  cuda_detail::launch(kernel, grid, stream, grid.shared_bytes, {&pdl, code.ptxVersion >= 90 ? 1U : 0U});
#else
  launch(kernel, grid, stream);
#endif
}

}  // namespace halftile::kernel::inline HALFTILE_TARGET
