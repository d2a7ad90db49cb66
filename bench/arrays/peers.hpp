// What halftile's array operations are compared with. Memory is aligned to 256 bytes, and sizes are multiples of 4096.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include <halftile/packed.hpp>

namespace halftile::bench {

/// Reads `from`, and writes what it has to say to `to`.
struct Peer {
  std::string name;
  std::function<void(std::span<const std::byte> from, std::byte* to, void* stream)> call;
  /// A bare read has no result.
  bool has_result = true;
};

struct Peers {
  std::vector<Peer> sums;  ///< Of f32
  std::vector<Peer> copies;
};

Peers cpu_peers();
Peers cuda_peers();

/// As `match_blocks` without a mask, on contiguous images whose sides are multiples of the block.
void x264_search(ConstMatrixView current, ConstMatrixView reference, const BlockSearch& search, std::int32_t* offsets,
                 std::int32_t* costs);

}  // namespace halftile::bench
