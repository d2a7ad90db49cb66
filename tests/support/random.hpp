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

/// From 0 to 1.
constexpr double uniform(std::uint64_t bits) { return static_cast<double>(bits >> 11) * 0x1p-53; }

/// Past this many, each row of A and each column of B is a copy of a random earlier one. The f64 product then stays
/// small however large the problem is, and still gives every element.
inline constexpr std::int64_t kDistinct = 61;

constexpr std::int64_t original_of(std::int64_t line) {
  return line < kDistinct ? line : static_cast<std::int64_t>(hash(0, line) % kDistinct);
}

/// An integer from -4 to 4. Sums of a million products of these are exact in f32, in any order.
constexpr double small_integer(std::uint64_t bits) { return static_cast<double>(bits % 9) - 4; }

/// Whether a random 2:4 pattern keeps an element. All 11 masks occur, the full ones most often.
constexpr bool is_kept(std::uint64_t seed, std::int64_t row, std::int64_t col) {
  constexpr std::uint64_t kMasks = 0x08421'3569ac'569acU;
  return (kMasks >> (hash(~seed, row, col / 4) % 16 * 4 + col % 4) & 1) != 0;
}

}  // namespace halftile::test
