#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "measure/random.hpp"

namespace halftile::tuning {

/// Unlike `std::shuffle`, it gives the same order with every standard library.
template <class Item>
void shuffle(std::vector<Item>& items, std::uint64_t seed) {
  for (std::size_t i = 1; i < items.size(); ++i) std::swap(items[i], items[measure::random_word(seed, i) % (i + 1)]);
}

}  // namespace halftile::tuning
