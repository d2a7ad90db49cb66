#include <memory>

#include <cub/device/device_reduce.cuh>

#include <halftile/buffer.hpp>

#include "core/fail.hpp"
#include "cuda/kernels.hpp"
#include "peers.hpp"

namespace halftile::bench {
namespace {

using Bytes = std::span<const std::byte>;

constexpr int kThreads = 256;

void check(cudaError_t status) {
  if (status != cudaSuccess) detail::fail(Error::Kind::device, "CUDA: ", cudaGetErrorString(status));
}

__global__ void copy_kernel(const uint4* from, uint4* to) {
  const std::size_t index = std::size_t{blockIdx.x} * kThreads + threadIdx.x;
  to[index] = from[index];
}

}  // namespace

Peers cuda_peers() {
  const auto cub_sum = [scratch = std::make_shared<Buffer>(1 << 20, kGpu)](Bytes from, std::byte* to, void* stream) {
    std::size_t scratch_bytes = scratch->size();
    check(cub::DeviceReduce::Sum(scratch->data(), scratch_bytes, reinterpret_cast<const float*>(from.data()),
                                 reinterpret_cast<float*>(to), static_cast<int>(from.size() / sizeof(float)),
                                 static_cast<cudaStream_t>(stream)));
  };
  const auto read = [](Bytes from, std::byte* /*to*/, void* stream) { launch_read(from, stream); };
  const auto library_copy = [](Bytes from, std::byte* to, void* stream) {
    check(cudaMemcpyAsync(to, from.data(), from.size(), cudaMemcpyDeviceToDevice, static_cast<cudaStream_t>(stream)));
  };
  const auto kernel_copy = [](Bytes from, std::byte* to, void* stream) {
    copy_kernel<<<from.size() / sizeof(uint4) / kThreads, kThreads, 0, static_cast<cudaStream_t>(stream)>>>(
        reinterpret_cast<const uint4*>(from.data()), reinterpret_cast<uint4*>(to));
    check(cudaGetLastError());
  };
  return {{{"CUB", cub_sum}, {"read", read, false}}, {{"cudaMemcpy", library_copy}, {"copy kernel", kernel_copy}}};
}

}  // namespace halftile::bench
