#include "host/runtime.hpp"

#include <sys/mman.h>

#include <chrono>
#include <cstdlib>
#include <cstring>

#include "core/fail.hpp"

namespace halftile::detail {

std::byte* HostRuntime::allocate(std::size_t bytes) const {
  // A product with few tokens streams its weights, and misses the TLB less on huge pages.
  constexpr std::size_t kHugePageBytes = std::size_t{2} << 20;
  const bool large = bytes >= 2 * kHugePageBytes;
  void* memory = nullptr;
  if (posix_memalign(&memory, large ? kHugePageBytes : kAlignment, bytes) != 0) {
    fail(Error::Kind::memory, "out of host memory: cannot allocate ", bytes, " bytes");
  }
  if (large) madvise(memory, bytes, MADV_HUGEPAGE);
  return static_cast<std::byte*>(memory);
}

void HostRuntime::release(std::byte* memory) const noexcept { std::free(memory); }

void HostRuntime::copy(void* to, const void* from, std::size_t bytes, void* /*stream*/) const {
  std::memmove(to, from, bytes);
}

Replay HostRuntime::record(std::function<void(void* stream)> calls) const {
  return [calls = std::move(calls)](int times) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < times; ++i) calls(nullptr);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
}

}  // namespace halftile::detail
