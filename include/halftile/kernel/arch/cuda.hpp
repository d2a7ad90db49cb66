// simt.hpp on CUDA.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <span>
#include <string>
#include <type_traits>

#include <halftile/error.hpp>
#include <halftile/kernel/arch/cuda_error.hpp>
#include <halftile/kernel/arch/float16.hpp>

namespace halftile::kernel::inline cuda {

inline constexpr int kWaveLanes = 32;

HALFTILE_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
HALFTILE_DEVICE int block_index() { return static_cast<int>(blockIdx.x); }
HALFTILE_DEVICE int block_count() { return static_cast<int>(gridDim.x); }

/// Waits for every thread of the block, and orders their memory accesses.
HALFTILE_DEVICE void barrier() { __syncthreads(); }

/// The 32-bit value of another lane of the wave, counted modulo its width. All lanes must call these together.
template <class T>
HALFTILE_DEVICE T shuffle(T value, int lane) {
  return bit_cast<T>(__shfl_sync(~0U, bit_cast<std::uint32_t>(value), lane));
}

template <class T>
HALFTILE_DEVICE T shuffle_xor(T value, int mask) {
  return bit_cast<T>(__shfl_xor_sync(~0U, bit_cast<std::uint32_t>(value), mask));
}

namespace cuda_detail {

HALFTILE_DEVICE char* shared_memory() {
  extern __shared__ __align__(1024) char halftile_shared_memory[];
  return halftile_shared_memory;
}

/// An offset into the block's shared memory as instructions take it.
HALFTILE_DEVICE std::uint32_t shared_address(int offset) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(shared_memory())) + offset;
}

}  // namespace cuda_detail

/// Shared memory is addressed by byte offsets, aligned to T.
template <class T>
HALFTILE_DEVICE T load_shared(int offset) {
  return *reinterpret_cast<const T*>(cuda_detail::shared_memory() + offset);
}

template <class T>
HALFTILE_DEVICE void store_shared(int offset, const T& value) {
  *reinterpret_cast<T*>(cuda_detail::shared_memory() + offset) = value;
}

/// Copies one aligned chunk from global to shared memory, behind other work. It has landed once this thread has called
/// `start`, `finish`, `commit_copies` and then `wait_for_copies`.
struct ChunkCopy {
  /// Reads only the first `bytes`, and fills the rest with zeros.
  /// It sets no cache policy, as ptxas 13.0 can turn `cp.async` with one into an illegal instruction.
  HALFTILE_DEVICE void start(int offset, const void* from, int bytes) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(cuda_detail::shared_address(offset)),
                 "l"(from), "r"(bytes)
                 : "memory");
  }

  HALFTILE_DEVICE void finish(int /*offset*/) const {}
};

HALFTILE_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits for all of this thread's committed groups of copies but the latest `kPending`.
template <int kPending>
HALFTILE_DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

/// Orders the global memory accesses before and after it, as other blocks see them.
HALFTILE_DEVICE void device_fence() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }

// Relaxed atomics on global memory. Those that change a word return what it held.

HALFTILE_DEVICE std::uint64_t atomic_load(const std::uint64_t* word) {
  return *static_cast<const volatile std::uint64_t*>(word);
}

HALFTILE_DEVICE void atomic_store(std::uint64_t* word, std::uint64_t value) {
  *static_cast<volatile std::uint64_t*>(word) = value;
}

HALFTILE_DEVICE std::uint64_t atomic_add(std::uint64_t* word, std::uint64_t value) {
  return atomicAdd(reinterpret_cast<unsigned long long*>(word), value);
}

HALFTILE_DEVICE std::uint64_t atomic_min(std::uint64_t* word, std::uint64_t value) {
  return atomicMin(reinterpret_cast<unsigned long long*>(word), value);
}

HALFTILE_DEVICE std::uint64_t atomic_compare_swap(std::uint64_t* word, std::uint64_t expected, std::uint64_t value) {
  return atomicCAS(reinterpret_cast<unsigned long long*>(word), expected, value);
}

namespace cuda_detail {

/// A kernel's optional `kResidentBlocks` is the minimum of blocks per SM in its launch bounds, which caps its
/// registers.
template <class Kernel, class = int>
inline constexpr int kResidentBlocks = 1;
template <class Kernel>
inline constexpr int kResidentBlocks<Kernel, decltype(+Kernel::kResidentBlocks)> = Kernel::kResidentBlocks;

template <class Kernel>
__global__ void __launch_bounds__(Kernel::kThreads, kResidentBlocks<Kernel>)
    entry(const __grid_constant__ Kernel kernel) {
  kernel();
}

inline void check_launch(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // The error is reported here; the next call starts clean.
  throw Error(Error::Kind::device, "a CUDA kernel could not be launched: " + detail::explain_cuda_error(status));
}

/// `shared_limit` must be the same in all launches of a kernel, as it is a setting that threads share.
template <class Kernel>
void launch(const Kernel& kernel, Grid grid, void* stream, int shared_limit,
            std::span<cudaLaunchAttribute> attributes) {
  if (grid.shared_bytes > 48 * 1024) {
    check_launch(cudaFuncSetAttribute(entry<Kernel>, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_limit));
  }
  const cudaLaunchConfig_t config{.gridDim = dim3(grid.blocks),
                                  .blockDim = dim3(Kernel::kThreads),
                                  .dynamicSmemBytes = static_cast<std::size_t>(grid.shared_bytes),
                                  .stream = static_cast<cudaStream_t>(stream),
                                  .attrs = attributes.data(),
                                  .numAttrs = static_cast<unsigned>(attributes.size())};
  check_launch(cudaLaunchKernelEx(&config, entry<Kernel>, kernel));
}

}  // namespace cuda_detail

/// Queues a HALFTILE_KERNEL function on `kThreads` threads of each block, with at most 48 KiB of shared memory.
template <int kThreads, class... Parameters>
void launch(void (*function)(Parameters...), Grid grid, void* stream, std::type_identity_t<Parameters>... arguments) {
  void* pointers[] = {&arguments..., nullptr};
  cuda_detail::check_launch(cudaLaunchKernel(reinterpret_cast<const void*>(function), dim3(grid.blocks), dim3(kThreads),
                                             pointers, grid.shared_bytes, static_cast<cudaStream_t>(stream)));
}

/// Queues `kernel()` on `Kernel::kThreads` threads of each block, on the current device.
template <class Kernel>
void launch(const Kernel& kernel, Grid grid, void* stream = nullptr) {
  cuda_detail::launch(kernel, grid, stream, grid.shared_bytes, {});
}

}  // namespace halftile::kernel::inline cuda
