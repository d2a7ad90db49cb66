// Sums the leaves of a transposed array with too few rows to fill a vector, such as the channels of an image. A pass
// shuffles some columns into contiguous rows in the L1 cache, and sums the leaves there.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "cpu/reduce/elements.hpp"

namespace halftile::detail::cpu {

template <class Arch, class T, int kRows>
class FewRowsKernel {
 public:
  /// The band has `kRows` rows without gaps in memory, and all its leaves are wanted. Returns how many columns are
  /// done.
  static std::int64_t run(const Band& band, float* sums) {
    alignas(64) Rows rows;
    const T* from = static_cast<const T*>(band.data) + band.axes->offset(band.start);
    std::int64_t done = 0;
    for (; done + kPassCols + kLeaf <= band.cols; done += kPassCols, from += kRows * kPassCols) {
      split(from, done == 0 ? 0 : kLeaf, rows, std::make_integer_sequence<int, kRows>{});
      for (int row = 0; row < kRows; ++row) {
        for (int i = 0; i < kPassCols / 2; i += kCacheLineBytes / sizeof(T)) {
          prefetch_ahead(from + (kRows + row) * kPassCols / 2 + i, kAheadBytes);
        }
        const std::int64_t start = band.start + row * band.row_length + done;
        const std::int64_t first = ceil_div(start, kLeaf);
        sum_leaves(rows[row] + (first * kLeaf - start), sums + (first - band.first_leaf));
        __builtin_memcpy(rows[row], rows[row] + kPassCols, kLeaf * sizeof(T));
      }
    }
    return done;
  }

 private:
  using Floats = typename Arch::Floats;
  using Vector = std::conditional_t<sizeof(T) == 2, typename Arch::Shorts, Floats>;
  static constexpr int kLanes = Arch::kLanes;
  static constexpr int kWidth = sizeof(Vector) / sizeof(T);
  static constexpr int kLeaf = 1 << Band::kMaxLeafBits;
  static constexpr int kPassCols = 2048 / sizeof(T);
  /// The shuffles prefetch one half of a later pass and the sums the other, so that memory is busy during both.
  static constexpr int kAheadBytes = 12288;
  /// A row's first leaf starts up to a leaf into the pass, so its last one ends that far beyond.
  using Rows = T[kRows][kPassCols + kLeaf];

  template <int... kRow>
  static void split(const T* from, int first_col, Rows& rows, std::integer_sequence<int, kRow...> /*rows*/) {
    for (int col = first_col; col < kPassCols + kLeaf; col += kWidth) {
      prefetch_ahead(from, kAheadBytes + (col - kLeaf) * kRows / 2 * static_cast<int>(sizeof(T)));
      const Vector vectors[] = {load<Vector>(from + col * kRows + kRow * kWidth)...};
      (store(rows[kRow] + col, row_of<kRow>(vectors, std::make_integer_sequence<int, kWidth>{})), ...);
    }
  }

  template <int kRow, int... kLane>
  HALFTILE_INLINE static Vector row_of(const Vector (&v)[kRows], std::integer_sequence<int, kLane...> /*lanes*/) {
    if constexpr (kRows == 2) {
      return __builtin_shufflevector(v[0], v[1], (2 * kLane + kRow)...);
    } else if constexpr (kRows == 3) {
      // A row has other lanes in each vector, so two blends collect it.
      Vector row = __builtin_shufflevector(v[0], v[1], (kLane % 3 == kRow ? kLane : kWidth + kLane)...);
      row = __builtin_shufflevector(row, v[2], ((2 * kWidth + kLane) % 3 == kRow ? kWidth + kLane : kLane)...);
      return __builtin_shufflevector(row, row, ((3 * kLane + kRow) % kWidth)...);
    } else {
      // First the pairs that hold the row, which move as whole words.
      const Vector low = __builtin_shufflevector(v[0], v[1], (kLane / 2 * 4 + kLane % 2 + kRow / 2 * 2)...);
      const Vector high = __builtin_shufflevector(v[2], v[3], (kLane / 2 * 4 + kLane % 2 + kRow / 2 * 2)...);
      return __builtin_shufflevector(low, high, (2 * kLane + kRow % 2)...);
    }
  }

  HALFTILE_INLINE static void sum_leaves(const T* from, float* sums) {
    constexpr int kRun = std::is_same_v<T, BFloat16> ? 128 : 64;
    float runs[kPassCols / kRun];
    for (int i = 0; i < kPassCols / kRun; i += kLanes) store(runs + i, sum_runs<kRun>(from + i * kRun));
    for (int leaf = 0; leaf < kPassCols / kLeaf; ++leaf) {
      sums[leaf] = tree_of<RealSum<float>, kLeaf / kRun>(leaf * kLeaf / kRun, [&](int i) { return runs[i]; });
    }
  }

  /// Lane i is the sum of run i.
  template <int kLength>
  HALFTILE_INLINE static Floats sum_runs(const T* from) {
    if constexpr (kLength == 1) {
      return Elements<Arch, T>::contiguous(from);
    } else if constexpr (kLength == 2) {  // The two bf16 of a word need no shuffle.
      const auto pairs = load<typename Arch::Words>(from);
      return bit_cast<Floats>(pairs << 16) + bit_cast<Floats>(pairs & 0xffff0000);
    } else {
      Floats parts[kLanes];
      HALFTILE_UNROLL_FULLY
      for (int i = 0; i < kLanes; ++i) parts[i] = sum_runs<kLength / kLanes>(from + i * kLength);
      return Arch::fold(parts);
    }
  }
};

}  // namespace halftile::detail::cpu
