// Host matrices of f16, bf16 or f32 whose content depends on the arguments alone, not on the thread count.
#pragma once

#include <cstdint>

#include "measure/matrix.hpp"

namespace halftile::measure {

/// Normal values with mean 0 and this standard deviation.
Matrix random_normal(DType dtype, std::int64_t rows, std::int64_t cols, std::uint64_t seed, float deviation = 1);

/// As `random_normal`, with a random two of each four along a row set to zero.
Matrix random_sparse(DType dtype, std::int64_t rows, std::int64_t cols, std::uint64_t seed, float deviation = 1);

/// SplitMix64: the random word at a position in a seed's sequence.
constexpr std::uint64_t random_word(std::uint64_t seed, std::uint64_t position) {
  std::uint64_t word = seed + (position + 1) * 0x9e3779b97f4a7c15;
  word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9;
  word = (word ^ word >> 27) * 0x94d049bb133111eb;
  return word ^ word >> 31;
}

}  // namespace halftile::measure
