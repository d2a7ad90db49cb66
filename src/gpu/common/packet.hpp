#pragma once

namespace halftile::gpu {

/// Elements that move in one instruction.
template <class T, int kCount>
struct alignas(kCount * sizeof(T)) Packet {
  T items[kCount];
};

}  // namespace halftile::gpu
