// Random numbers as a function of their coordinates, so that threads and standard libraries cannot change them.
#pragma once

#include <cstdint>
#include <initializer_list>

namespace halftile::test {

constexpr std::uint64_t hash(std::uint64_t seed, std::uint64_t first, std::uint64_t second = 0) {
  std::uint64_t bits = seed;
  for (const std::uint64_t part : {first, second}) {
    bits = (bits + 1) * 0x9e3779b97f4a7c15U + part;
    bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93U;
    bits ^= bits >> 29;
  }
  return bits;
}

/// An integer from -4 to 4. Sums of a million products of these are exact in f32, in any order.
constexpr double small_integer(std::uint64_t bits) { return static_cast<double>(bits % 9) - 4; }

/// Whether a random 2:4 pattern keeps an element. All 11 masks occur, the full ones most often.
constexpr bool is_kept(std::uint64_t seed, std::int64_t row, std::int64_t col) {
  constexpr std::uint64_t kMasks = 0x08421'3569ac'569acU;
  return (kMasks >> (hash(~seed, row, col / 4) % 16 * 4 + col % 4) & 1) != 0;
}

}  // namespace halftile::test
