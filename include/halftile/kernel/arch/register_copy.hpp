// The copies of simt.hpp on CDNA, where they go through registers: `start` loads, and `finish` waits and stores.
#pragma once

#include <cstdint>

namespace halftile::kernel::inline HALFTILE_TARGET {

class ChunkCopy {
 public:
  HALFTILE_DEVICE void start(int /*offset*/, const void* from, int bytes) {
    chunk_ = copy_detail::load_chunk(from, bytes);
    bytes_ = bytes;
  }

  HALFTILE_DEVICE void finish(int offset) { store_shared(offset, arrived()); }

  /// The chunk, with zeros after `bytes`. They are not written in `start`, as touching the registers waits for the
  /// load.
  HALFTILE_DEVICE const Chunk<std::uint32_t>& arrived() {
    if (bytes_ == 16) [[likely]]
      return chunk_;
    const std::uint64_t part = (std::uint64_t{1} << (bytes_ % 8 * 8)) - 1;
    const std::uint64_t masks[2] = {bytes_ < 8 ? part : UINT64_MAX, bytes_ < 8 ? 0 : part};
    HALFTILE_UNROLL
    for (int i = 0; i < 4; ++i) chunk_.items[i] &= static_cast<std::uint32_t>(masks[i / 2] >> (i % 2 * 32));
    return chunk_;
  }

 private:
  Chunk<std::uint32_t> chunk_;
  unsigned bytes_;
};

template <int kPending>
HALFTILE_DEVICE void wait_for_copies() {}

}  // namespace halftile::kernel::inline HALFTILE_TARGET
