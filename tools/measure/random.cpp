#include "measure/random.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numbers>
#include <vector>

#include <halftile/kernel/element.hpp>

#include "core/types.hpp"

namespace halftile::measure {
namespace {

// One random word makes a group of four: four indices into a table of normal values, then a pattern.
constexpr int kIndexBits = 13;
constexpr int kPatternBits = 64 - 4 * kIndexBits;
constexpr std::int64_t kTableSize = 1 << kIndexBits;
constexpr std::array<unsigned, 6> kPatterns{0b0011, 0b0101, 0b0110, 0b1001, 0b1010, 0b1100};

/// Box-Muller values, each with both signs so that the mean is exactly 0.
template <class Bits>
std::vector<Bits> normal_table(DType dtype, float deviation) {
  const auto uniform = [](std::int64_t i) { return (static_cast<double>(random_word(0, i) >> 12) + 0.5) * 0x1p-52; };
  std::vector<Bits> table(kTableSize);
  const MatrixView view{table.data(), dtype, 1, kTableSize};
  for (std::int64_t i = 0; i < kTableSize; i += 2) {
    const double normal = std::sqrt(-2 * std::log(uniform(i))) * std::cos(2 * std::numbers::pi * uniform(i + 1));
    kernel::store_float(view, 0, i, static_cast<float>(normal) * deviation);
    kernel::store_float(view, 0, i + 1, static_cast<float>(-normal) * deviation);
  }
  return table;
}

template <class Bits>
std::array<Bits, 4> random_group(const Bits* table, std::uint64_t word, bool sparse) {
  const unsigned kept = sparse ? kPatterns[(word >> 4 * kIndexBits) * kPatterns.size() >> kPatternBits] : 0b1111;
  std::array<Bits, 4> group{};
  for (int i = 0; i < 4; ++i) group[i] = table[(word >> i * kIndexBits) % kTableSize] * (kept >> i & 1);
  return group;
}

template <class Bits>
void fill(const MatrixView& view, std::uint64_t seed, float deviation, bool sparse) {
  const std::vector<Bits> table = normal_table<Bits>(view.dtype, deviation);
  const std::int64_t whole = view.cols / 4;
#pragma omp parallel for
  for (std::int64_t row = 0; row < view.rows; ++row) {
    const std::uint64_t row_seed = random_word(seed, row);
    const auto group = [&](std::int64_t i) { return random_group(table.data(), random_word(row_seed, i), sparse); };
    Bits* const out = kernel::address<Bits>(view, row, 0);
    for (std::int64_t i = 0; i < whole; ++i) std::memcpy(out + 4 * i, group(i).data(), 4 * sizeof(Bits));
    std::copy_n(group(whole).begin(), view.cols % 4, out + 4 * whole);
  }
}

Matrix filled(Matrix matrix, std::uint64_t seed, float deviation, bool sparse) {
  const MatrixView view = matrix.view();
  if (view.cols == 0) return matrix;  // It may have any number of rows.
  detail::with_float_bits(view.dtype, "a random matrix",
                          [&]<class Bits>(Bits) { fill<Bits>(view, seed, deviation, sparse); });
  return matrix;
}

}  // namespace

Matrix random_normal(DType dtype, std::int64_t rows, std::int64_t cols, std::uint64_t seed, float deviation) {
  return filled({dtype, rows, cols}, seed, deviation, false);
}

Matrix random_sparse(DType dtype, std::int64_t rows, std::int64_t cols, std::uint64_t seed, float deviation) {
  return filled({dtype, rows, cols}, seed, deviation, true);
}

}  // namespace halftile::measure
