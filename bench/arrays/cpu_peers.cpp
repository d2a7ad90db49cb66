#include <omp.h>

#include <cstring>

#include "peers.hpp"

namespace halftile::bench {
namespace {

/// Each thread reads a word of each cache line of its share, in some streams at once.
template <int kStreams>
void read(std::span<const std::byte> from, std::byte* /*to*/, void* /*stream*/) {
  const std::size_t stream_bytes = from.size() / kStreams;
#pragma omp parallel
  {
    std::byte folded{};
#pragma omp for schedule(static)
    for (std::size_t line = 0; line < stream_bytes; line += 64) {
      for (int stream = 0; stream < kStreams; ++stream) folded ^= from[stream * stream_bytes + line];
    }
    asm volatile("" ::"r"(folded));
  }
}

void copy(std::span<const std::byte> from, std::byte* to, void* /*stream*/) {
#pragma omp parallel
  {
    const std::size_t first = from.size() * omp_get_thread_num() / omp_get_num_threads();
    const std::size_t end = from.size() * (omp_get_thread_num() + 1) / omp_get_num_threads();
    std::memcpy(to + first, from.data() + first, end - first);
  }
}

}  // namespace

Peers cpu_peers() { return {{{"read", read<1>, false}, {"read in 4 streams", read<4>, false}}, {{"memcpy", copy}}}; }

}  // namespace halftile::bench
