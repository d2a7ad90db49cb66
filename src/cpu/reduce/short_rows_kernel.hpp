// Sums the leaves of a band of a transposed array with short rows, one level of the tree at a time. Two rows, end to
// end, have as many pairs as one has elements. So a level halves the rows, and leaves a transposed matrix again:
//
//   a b c
//   d e f   ->   a+b c+d e+f
#pragma once

#include <cstdint>
#include <utility>

#include "cpu/reduce/elements.hpp"

namespace halftile::detail::cpu {

template <class Arch>
class ShortRowsKernel {
 public:
  using Real = typename Arch::Real;

  /// The band has whole rows, a row stride of 1, and starts and ends on a row that is a multiple of the leaf's length.
  template <class T>
  static void run(const Band& band, Real* sums) {
    const auto cols = static_cast<int>(band.row_length);
    int pass_rows = kLanes << kLeafBits;
    while (pass_rows * cols < kPassElements) pass_rows *= 2;
    // The levels take turns in these. One with few rows also adds lanes that hold no row, and are not used.
    alignas(64) Real halves[2][Band::kMaxShortRow * (kLanes << kLeafBits) / 2 + kPassElements];
    std::int64_t offsets[Band::kMaxShortRow];
    std::int64_t half_offsets[Band::kMaxShortRow];
    for (int col = 0; col < cols; ++col) {
      offsets[col] = band.axes->offset(band.start + col);
      half_offsets[col] = col * (pass_rows / 2);
    }

    for (int first = 0; first < band.rows; first += pass_rows) {
      const int rows = smaller(pass_rows, band.rows - first);
      halve(static_cast<const T*>(band.data) + first, offsets, cols, rows, halves[0], pass_rows / 2, pass_rows);
      for (int level = 1; level < kLeafBits; ++level) {
        halve(halves[(level - 1) % 2], half_offsets, cols, rows >> level, halves[level % 2], pass_rows / 2, 0);
      }
      std::int64_t leaf = (band.start + first * cols) >> kLeafBits;
      for (int row = 0; row < rows >> kLeafBits; ++row) {
        for (int col = 0; col < cols; ++col, ++leaf) {
          if (leaf < band.first_leaf || leaf >= band.end_leaf) continue;
          sums[leaf - band.first_leaf] = halves[(kLeafBits - 1) % 2][half_offsets[col] + row];
        }
      }
    }
  }

 private:
  using Floats = typename Arch::Floats;
  static constexpr int kLanes = Arch::kLanes;
  static constexpr int kLeafBits = Band::kShortRowLeafBits;
  /// A pass takes about this many through all levels, in the L1 cache.
  static constexpr int kPassElements = 4096 / sizeof(Real);

  /// The even or the odd lanes of two vectors.
  template <int kOdd>
  HALFTILE_INLINE static Floats every_other(Floats low, Floats high) {
    return [&]<int... kLane>(std::integer_sequence<int, kLane...>) __attribute__((always_inline)) {
      return __builtin_shufflevector(low, high, (2 * kLane + kOdd)...);
    }
    (std::make_integer_sequence<int, kLanes>{});
  }

  /// It prefetches `ahead` rows on, unless that is 0.
  template <class T>
  static void halve(const T* from, const std::int64_t* offsets, int cols, int rows, Real* to, int to_stride,
                    int ahead) {
    using Read = Elements<Arch, T>;
    for (int col = 0; col < cols; ++col, to += to_stride) {
      const T* const left = from + offsets[2 * col < cols ? 2 * col : 2 * col - cols];
      const T* const right = from + offsets[2 * col + 1 < cols ? 2 * col + 1 : 2 * col + 1 - cols];
      const auto add = [&](const auto& pairs) __attribute__((always_inline)) {
        for (int row = 0; row < rows; row += 2 * kLanes) {
          if (ahead != 0) prefetch_ahead(from + offsets[col] + row, ahead * sizeof(T));
          store(to + row / 2, pairs(Read::contiguous(left + row), Read::contiguous(left + row + kLanes),
                                    Read::contiguous(right + row), Read::contiguous(right + row + kLanes)));
        }
      };
      if (2 * col + 1 < cols) {
        add([](Floats a0, Floats a1, Floats b0, Floats b1) { return every_other<0>(a0 + b0, a1 + b1); });
      } else if (2 * col >= cols) {
        add([](Floats a0, Floats a1, Floats b0, Floats b1) { return every_other<1>(a0 + b0, a1 + b1); });
      } else {
        add([](Floats a0, Floats a1, Floats b0, Floats b1) { return every_other<0>(a0, a1) + every_other<1>(b0, b1); });
      }
    }
  }
};

}  // namespace halftile::detail::cpu
