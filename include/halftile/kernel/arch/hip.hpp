// simt.hpp on AMD CDNA. cuda.hpp says what each function does.
//
// Device code uses the compiler's builtins alone, so it needs neither ROCm's device headers nor its device libraries.
#pragma once

#include <hip/hip_runtime_api.h>

#include <cstdint>
#include <string>
#include <type_traits>

#include <halftile/error.hpp>
#include <halftile/kernel/arch/float16.hpp>

#if defined(__HIP_DEVICE_COMPILE__) && \
    !(defined(__gfx908__) || defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__))
#error "halftile's AMD kernels are for gfx908, gfx90a, gfx942 and gfx950"
#endif

namespace halftile::kernel::inline hip {

inline constexpr int kWaveLanes = 64;

HALFTILE_DEVICE int thread_index() { return static_cast<int>(__builtin_amdgcn_workitem_id_x()); }
HALFTILE_DEVICE int block_index() { return static_cast<int>(__builtin_amdgcn_workgroup_id_x()); }
HALFTILE_DEVICE int block_count() {
  return static_cast<int>(__builtin_amdgcn_grid_size_x() / __builtin_amdgcn_workgroup_size_x());
}

HALFTILE_DEVICE void barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

template <class T>
HALFTILE_DEVICE T shuffle(T value, int lane) {
  return bit_cast<T>(__builtin_amdgcn_ds_bpermute(lane % kWaveLanes * 4, bit_cast<int>(value)));
}

template <class T>
HALFTILE_DEVICE T shuffle_xor(T value, int mask) {
  return shuffle(value, thread_index() ^ mask);
}

namespace hip_detail {

template <class T, int kCount>
using Vector = T __attribute__((ext_vector_type(kCount)));

HALFTILE_DEVICE char* shared_memory() {
  extern __attribute__((shared, aligned(16))) char halftile_shared_memory[];
  return halftile_shared_memory;
}

/// T as a vector of words where it is aligned as one, which the compiler does not take apart.
template <class T>
using Whole = std::conditional_t<(sizeof(T) == 8 || sizeof(T) == 16) && alignof(T) == sizeof(T),
                                 Vector<std::uint32_t, sizeof(T) == 8 ? 2 : 4>, T>;

}  // namespace hip_detail

template <class T>
HALFTILE_DEVICE T load_shared(int offset) {
  return bit_cast<T>(*reinterpret_cast<const hip_detail::Whole<T>*>(hip_detail::shared_memory() + offset));
}

template <class T>
HALFTILE_DEVICE void store_shared(int offset, const T& value) {
  *reinterpret_cast<hip_detail::Whole<T>*>(hip_detail::shared_memory() + offset) =
      bit_cast<hip_detail::Whole<T>>(value);
}

namespace copy_detail {

/// The first `bytes` of an aligned chunk of global memory, and anything after them. A chunk lies within one page, so
/// reading all of it cannot fault.
HALFTILE_DEVICE Chunk<std::uint32_t> load_chunk(const void* from, int bytes) {
  using Words = hip_detail::Vector<std::uint32_t, 4>;
  using GlobalWords = const __attribute__((address_space(1))) Words*;
  Words words{};
  if (bytes > 0) words = *reinterpret_cast<GlobalWords>(reinterpret_cast<std::uintptr_t>(from));
  return {{words[0], words[1], words[2], words[3]}};
}

}  // namespace copy_detail

/// `finish` has already waited for each load. This explicit wait tells the compiler so; without it, the compiler puts
/// waits between the next step's loads.
HALFTILE_DEVICE void commit_copies() {
  constexpr int kNoLoadsOutstanding = 0x0f70;  // vmcnt(0), and the other counters at their greatest
  __builtin_amdgcn_s_waitcnt(kNoLoadsOutstanding);
}

HALFTILE_DEVICE void device_fence() { __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "agent"); }

HALFTILE_DEVICE std::uint64_t atomic_load(const std::uint64_t* word) {
  return __hip_atomic_load(word, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

HALFTILE_DEVICE void atomic_store(std::uint64_t* word, std::uint64_t value) {
  __hip_atomic_store(word, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

HALFTILE_DEVICE std::uint64_t atomic_add(std::uint64_t* word, std::uint64_t value) {
  return __hip_atomic_fetch_add(word, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

HALFTILE_DEVICE std::uint64_t atomic_min(std::uint64_t* word, std::uint64_t value) {
  return __hip_atomic_fetch_min(word, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

HALFTILE_DEVICE std::uint64_t atomic_compare_swap(std::uint64_t* word, std::uint64_t expected, std::uint64_t value) {
  __hip_atomic_compare_exchange_strong(word, &expected, value, __ATOMIC_RELAXED, __ATOMIC_RELAXED,
                                       __HIP_MEMORY_SCOPE_AGENT);
  return expected;
}

namespace hip_detail {

template <class Kernel>
__attribute__((global, amdgpu_flat_work_group_size(Kernel::kThreads, Kernel::kThreads))) void entry(Kernel /*kernel*/) {
  // Read in place: a copy would load every member at the start, and spill most of them.
  (*(const Kernel*)__builtin_amdgcn_kernarg_segment_ptr())();
}

}  // namespace hip_detail

template <int kThreads, class... Parameters>
void launch(void (*function)(Parameters...), Grid grid, void* stream, std::type_identity_t<Parameters>... arguments) {
  // The hardware counts a grid's threads in 32 bits, and not every runtime checks that they fit.
  if (std::int64_t{grid.blocks} * kThreads > UINT32_MAX) {
    throw Error(Error::Kind::device, "a HIP kernel could not be launched: its " + std::to_string(grid.blocks) +
                                         " blocks have 2^32 threads or more; launch them in parts");
  }
  void* pointers[] = {&arguments..., nullptr};
  const hipError_t status = hipLaunchKernel(reinterpret_cast<const void*>(function), dim3(grid.blocks), dim3(kThreads),
                                            pointers, grid.shared_bytes, static_cast<hipStream_t>(stream));
  if (status == hipSuccess) return;
  static_cast<void>(hipGetLastError());  // The error is reported here; the next call starts clean.
  throw Error(Error::Kind::device, std::string("a HIP kernel could not be launched: ") + hipGetErrorString(status));
}

template <class Kernel>
void launch(const Kernel& kernel, Grid grid, void* stream = nullptr) {
  launch<Kernel::kThreads>(hip_detail::entry<Kernel>, grid, stream, kernel);
}

}  // namespace halftile::kernel::inline hip
