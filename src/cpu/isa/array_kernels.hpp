// The contract between the code that shares work out and the kernels, which are built once for each instruction set.
#pragma once

#include <cstdint>

#include <halftile/device.hpp>

#include "core/bytes_problem.hpp"
#include "core/reduce_operators.hpp"

namespace halftile::detail::cpu {

/// The same piece of several lines. Strides are in elements.
struct Pieces {
  static constexpr int kMaxLines = 4096;
  static constexpr int kLengthBits = 15;
  static constexpr int kMaxLength = 1 << kLengthBits;
  // Lanes of 64 bits have lower limits, so that the kernels take no more of the stack.
  static constexpr int kMaxWideLines = kMaxLines / 2;
  static constexpr int kMaxWideLength = kMaxLength / 4;

  Reduction reduction;
  DType dtype;
  const void* data;
  int lines;
  std::int64_t line_stride;
  int length;
  /// The axes of a whole line, and the index in it of the element at `data`. Only `across` reads them.
  const Axes<1>* axes = nullptr;
  std::int64_t start = 0;
};

/// Part of an array that is seen as a matrix in row-major order, whose rows are neighbours in memory. A leaf is an
/// aligned run of that order, and so a subtree of the array's sum.
struct Band {
  static constexpr int kMaxRows = 4096;
  static constexpr int kMinLeafBits = 4;
  static constexpr int kMaxLeafBits = 8;
  static constexpr int kMaxShortRow = 40;
  static constexpr int kShortRowLeafBits = 5;

  DType dtype;
  const void* data;  ///< Of the whole array
  const Axes<1>* axes;
  /// The least and the greatest offset of an element. A kernel may read anything between them.
  std::int64_t lowest;
  std::int64_t highest;
  std::int64_t row_length;
  std::int64_t row_stride;
  int leaf_bits;
  bool has_short_rows;  ///< Which have a kernel of their own

  std::int64_t start;  ///< The index of the band's first element
  int rows;
  std::int64_t cols;
  /// The leaves that are wanted, of those that start in the band.
  std::int64_t first_leaf;
  std::int64_t end_leaf;
};

/// A row of neighbouring blocks, and the part of the reference that a rectangle of offsets brings under it. Offsets
/// count from that rectangle's corner.
struct SearchTile {
  static constexpr int kWidth = 64;
  static constexpr int kMaxRows = 16;
  static constexpr int kMaxOffsets = 33;  ///< Along each axis
  static constexpr int kWords = kWidth / 4;

  alignas(64) std::uint8_t current[kMaxRows][kWidth];
  /// 0xff for the pixels that count. The others are 0 here and in `current`.
  alignas(64) std::uint8_t mask[kMaxRows][kWidth];
  alignas(64) std::uint8_t window[kMaxRows + kMaxOffsets - 1][2 * kWidth];
  /// For each word of a row, the dx that its block may take, both ends included.
  std::int32_t first_dx[kWords];
  std::int32_t last_dx[kWords];
  int block;
  bool needs_mask;
  int dy_count;
  int dx_count;
};

inline constexpr std::uint32_t kNoMatch = 0xffffffff;

/// A contiguous part of each array of a `MapProblem`.
struct MapBatch {
  static constexpr int kGranule = 8;

  const void* inputs[MapProblem::kInputs];
  void* output;
  int count;  ///< A multiple of `kGranule`
  /// Writes past the caches, which spares reading the output first. It is aligned to 16 bytes, and needs a fence after.
  bool streaming;
};

/// Writes each line's `Value` of the reduction's operator.
using ReduceKernel = void (*)(const Pieces& pieces, void* values);
/// Writes the sum of leaf i, as a float or a double, to `sums[i - band.first_leaf]`.
using LeavesKernel = void (*)(const Band& band, void* sums);
using MapKernel = void (*)(const MapProblem& problem, const MapBatch& batch);
/// The key at a block's first word is its best `cost << 16 | dy << 8 | dx`, or `kNoMatch`.
using SearchKernel = void (*)(const SearchTile& tile, std::uint32_t* keys);

struct ArrayKernels {
  ReduceKernel along;   ///< A vector holds neighbours in one line, whose stride must be 1.
  ReduceKernel across;  ///< A vector holds one element of several lines.
  LeavesKernel leaves;
  MapKernel map;
  SearchKernel search;
};

ArrayKernels portable_array_kernels();
ArrayKernels avx2_array_kernels();
void avx512_search(const SearchTile& tile, std::uint32_t* keys);

/// Those of the best instruction set, or of the one that the context names.
ArrayKernels array_kernels(const Context& context);

}  // namespace halftile::detail::cpu
