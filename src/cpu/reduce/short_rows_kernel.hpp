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
      const T* const from = static_cast<const T*>(band.data) + first;
      // Each level prefetches its share of the pass after the next, so that memory is busy during all of them.
      const auto prefetch_in = [&](int level) __attribute__((always_inline)) {
        const std::int64_t ahead = 3 * pass_rows - (pass_rows >> level);
        return [&, ahead ](int col, std::int64_t row) __attribute__((always_inline)) {
          prefetch_ahead(from, (offsets[col] + ahead + row) * sizeof(T));
        };
      };
      halve(from, offsets, cols, rows, halves[0], pass_rows / 2, prefetch_in(0));
      for (int level = 1; level < kLeafBits; ++level) {
        halve(halves[(level - 1) % 2], half_offsets, cols, rows >> level, halves[level % 2], pass_rows / 2,
              prefetch_in(level));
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

  /// The even lanes of one vector and the odd lanes of another.
  HALFTILE_INLINE static Floats alternate(Floats even, Floats odd) {
    return [&]<int... kLane>(std::integer_sequence<int, kLane...>) __attribute__((always_inline)) {
      return __builtin_shufflevector(even, odd, (kLane + kLane % 2 * kLanes)...);
    }
    (std::make_integer_sequence<int, kLanes>{});
  }

  /// `halve` without shuffles: a word holds an even and an odd row, and a shift or a mask makes either a float.
  template <class Prefetch>
  HALFTILE_INLINE static void halve(const BFloat16* from, const std::int64_t* offsets, int cols, int rows, Real* to,
                                    int to_stride, const Prefetch& prefetch) {
    using Words = typename Arch::Words;
    for (int out = 0; out < cols; ++out) {
      // The columns of two rows, end to end.
      const auto part = [&](int index) __attribute__((always_inline)) {
        const int shift = index < cols ? 16 : 0;
        return [ =, at = from + offsets[index < cols ? index : index - cols] ](std::int64_t row)
            __attribute__((always_inline)) {
          return bit_cast<Floats>(load<Words>(at + 2 * row) << shift & 0xffff0000);
        };
      };
      const auto left = part(2 * out);
      const auto right = part(2 * out + 1);
      for (std::int64_t row = 0; row < rows / 2; row += kLanes) {
        prefetch(out, row);
        store(to + out * to_stride + row, left(row) + right(row));
      }
    }
  }

  /// Calls `prefetch(col, row)` as it writes each vector of the result.
  template <class T, class Prefetch>
  HALFTILE_INLINE static void halve(const T* from, const std::int64_t* offsets, int cols, int rows, Real* to,
                                    int to_stride, const Prefetch& prefetch) {
    const auto column = [&](int col) __attribute__((always_inline)) {
      return [at = from + offsets[col]](std::int64_t row) __attribute__((always_inline)) {
        return Elements<Arch, T>::contiguous(at + row);
      };
    };
    for (int pair = 0; pair < cols / 2; ++pair) {
      const auto left = column(2 * pair);
      const auto middle = column(2 * pair + 1);
      const auto add = [&](const auto& neighbour) __attribute__((always_inline)) {
        for (std::int64_t row = 0; row < rows / 2; row += kLanes) {
          prefetch(2 * pair, row);
          prefetch(2 * pair + 1, row);
          const Floats low = middle(2 * row) + neighbour(2 * row);
          const Floats high = middle(2 * row + kLanes) + neighbour(2 * row + kLanes);
          store(to + pair * to_stride + row, every_other<0>(low, high));
          store(to + (pair + (cols + 1) / 2) * to_stride + row, every_other<1>(low, high));
        }
      };
      if (cols % 2 == 0) {
        add(left);
      } else {  // The pairs of the odd rows start one column later.
        add([&, right = column(2 * pair + 2)](std::int64_t row) { return alternate(left(row), right(row)); });
      }
    }
    if (cols % 2 == 0) return;
    const auto last = column(cols - 1);
    const auto first = column(0);
    for (std::int64_t row = 0; row < rows / 2; row += kLanes) {
      prefetch(cols - 1, row);
      store(to + cols / 2 * to_stride + row, every_other<0>(last(2 * row), last(2 * row + kLanes)) +
                                                 every_other<1>(first(2 * row), first(2 * row + kLanes)));
    }
  }
};

}  // namespace halftile::detail::cpu
