#pragma once

#include <algorithm>
#include <cstdint>

namespace halftile::gpu {

/// Calls `launch(first, count)` for consecutive parts of `blocks`, each of which fits a grid of `most`.
template <class Launch>
void launch_in_parts(int blocks, int most, const Launch& launch) {
  for (std::int64_t first = 0; first < blocks; first += most) {
    launch(static_cast<int>(first), static_cast<int>(std::min<std::int64_t>(most, blocks - first)));
  }
}

}  // namespace halftile::gpu
