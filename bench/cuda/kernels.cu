#include "kernels.hpp"

#include <algorithm>
#include <cstdint>

#include <cuda_runtime.h>

#include <halftile/kernel/element.hpp>

#include "core/fail.hpp"

namespace halftile::bench {
namespace {

constexpr int kThreads = 256;
constexpr int kReadsPerThread = 4;

__device__ unsigned g_flag;

void check(cudaError_t status) {
  if (status != cudaSuccess) detail::fail(Error::Kind::device, "CUDA: ", cudaGetErrorString(status));
}

unsigned blocks_for(std::size_t threads) { return std::max<std::size_t>(kernel::ceil_div(threads, kThreads), 1); }

__device__ std::size_t thread_index() { return std::size_t{blockIdx.x} * kThreads + threadIdx.x; }

template <class T>
__device__ std::uint32_t gelu_pair(std::uint32_t word) {
  const auto gelu = [](float x) { return 0.5F * x * (1 + erff(x * 0.707106781F)); };
  return kernel::pack_pair<T>(gelu(kernel::unpack_pair<T>(word, 0)), gelu(kernel::unpack_pair<T>(word, 1)));
}

template <class T>
__global__ void gelu_kernel(uint4* vectors, std::size_t count) {
  if (thread_index() >= count) return;
  const uint4 x = vectors[thread_index()];
  vectors[thread_index()] = {gelu_pair<T>(x.x), gelu_pair<T>(x.y), gelu_pair<T>(x.z), gelu_pair<T>(x.w)};
}

__global__ void read_kernel(const uint4* vectors, std::size_t count) {
  const std::size_t first = std::size_t{blockIdx.x} * kThreads * kReadsPerThread + threadIdx.x;
  unsigned folded = 0;
#pragma unroll
  for (int i = 0; i < kReadsPerThread; ++i) {
    const uint4 x = __ldcs(vectors + min(first + i * kThreads, count - 1));
    folded ^= x.x ^ x.y ^ x.z ^ x.w;
  }
  if (folded == 0x9e3779b9) g_flag = folded;  // Almost never true, but the compiler must keep the loads.
}

__global__ void compare_kernel(const std::byte* first, const std::byte* second, std::size_t size) {
  const std::size_t start = thread_index() * sizeof(uint4);
  bool differ = false;
  if (start + sizeof(uint4) <= size) {
    const uint4 x = *reinterpret_cast<const uint4*>(first + start);
    const uint4 y = *reinterpret_cast<const uint4*>(second + start);
    differ = x.x != y.x || x.y != y.y || x.z != y.z || x.w != y.w;
  } else {
    for (std::size_t i = start; i < size; ++i) differ |= first[i] != second[i];
  }
  if (differ) g_flag = 1;
}

}  // namespace

void launch_gelu(MatrixView matrix, void* stream) {
  const std::size_t count = matrix.rows * matrix.cols / 8;
  const auto gelu = matrix.dtype == DType::f16 ? gelu_kernel<kernel::Half> : gelu_kernel<kernel::BFloat16>;
  gelu<<<blocks_for(count), kThreads, 0, static_cast<cudaStream_t>(stream)>>>(static_cast<uint4*>(matrix.data), count);
  check(cudaGetLastError());
}

void launch_read(std::span<const std::byte> bytes, void* stream) {
  const std::size_t count = bytes.size() / sizeof(uint4);
  if (count == 0) return;
  read_kernel<<<blocks_for(kernel::ceil_div(count, kReadsPerThread)), kThreads, 0, static_cast<cudaStream_t>(stream)>>>(
      reinterpret_cast<const uint4*>(bytes.data()), count);
  check(cudaGetLastError());
}

bool same_bytes(const std::byte* first, const std::byte* second, std::size_t size) {
  unsigned differ = 0;
  check(cudaMemcpyToSymbol(g_flag, &differ, sizeof(differ)));
  compare_kernel<<<blocks_for(kernel::ceil_div(size, sizeof(uint4))), kThreads>>>(first, second, size);
  check(cudaGetLastError());
  check(cudaMemcpyFromSymbol(&differ, g_flag, sizeof(differ)));
  return differ == 0;
}

void fill_zero(std::span<std::byte> bytes) {
  if (!bytes.empty()) check(cudaMemset(bytes.data(), 0, bytes.size()));
}

std::size_t l2_cache_bytes() {
  int bytes = 0;
  check(cudaDeviceGetAttribute(&bytes, cudaDevAttrL2CacheSize, kGpu.index));
  return bytes;
}

}  // namespace halftile::bench
