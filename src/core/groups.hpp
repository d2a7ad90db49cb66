// One group of four, in the dense and the bitmask form. Back ends add only their own packing and the loop over groups.
// Bits is the unsigned integer as wide as an element: values are moved, never converted.
#pragma once

#include <cstdint>

#include <halftile/kernel/element.hpp>

namespace halftile::detail {

/// The columns of the two parts of the bitmask form.
constexpr std::int64_t kept_cols(std::int64_t cols) { return 2 * kernel::ceil_div(cols, 4); }
constexpr std::int64_t bitmask_cols(std::int64_t cols) { return kernel::ceil_div(cols, 8); }

/// A 2:4 matrix outside any packing: dense if the bitmask's data is null, else kept values and a bitmask.
template <class View>
struct Unpacked {
  View values;
  View bitmask;
  std::int64_t cols;

  [[nodiscard]] constexpr std::int64_t rows() const { return values.rows; }
  [[nodiscard]] constexpr std::int64_t groups() const { return (cols + 3) / 4; }
};

using SparseSource = Unpacked<ConstMatrixView>;
using SparseTarget = Unpacked<MatrixView>;

/// The values kept in columns p < q. The sparsity metadata has q in bits 3..2 and p in 1..0. The default is all zeros.
template <class Bits>
struct Group {
  Bits first = 0;
  Bits second = 0;
  unsigned metadata = 0b0100;
  bool valid = true;
};

template <class Bits>
HALFTILE_HOST_DEVICE bool is_zero(Bits bits) {
  return static_cast<Bits>(bits << 1) == 0;
}

HALFTILE_HOST_DEVICE unsigned count_of_four(unsigned mask) { return (0x4332322132212110U >> (4 * mask)) & 7; }

/// The metadata of a four-bit mask that has two bits set.
HALFTILE_HOST_DEVICE unsigned metadata_of(unsigned mask) {
  const unsigned low = (mask & 1) != 0 ? 0 : (mask & 2) != 0 ? 1 : 2;
  const unsigned high = (mask & 8) != 0 ? 3 : (mask & 4) != 0 ? 2 : 1;
  return high << 2 | low;
}

HALFTILE_HOST_DEVICE unsigned mask_of(unsigned metadata) { return 1U << (metadata & 3) | 1U << (metadata >> 2); }

/// `mask` has a bit for each value that is not zero.
template <class Bits>
HALFTILE_HOST_DEVICE Group<Bits> keep_two(const Bits (&values)[4], unsigned mask) {
  // An underfull group keeps zeros in its lowest free columns.
  if (mask == 0) mask = 1;
  if (count_of_four(mask) == 1) mask |= mask + 1;
  return {(mask & 1) != 0   ? values[0]
          : (mask & 2) != 0 ? values[1]
                            : values[2],
          (mask & 8) != 0   ? values[3]
          : (mask & 4) != 0 ? values[2]
                            : values[1],
          metadata_of(mask), count_of_four(mask) == 2};
}

template <class Bits>
HALFTILE_HOST_DEVICE Group<Bits> read_dense_group(const ConstMatrixView& dense, std::int64_t row, std::int64_t group) {
  Bits values[4];
  unsigned mask = 0;
  HALFTILE_UNROLL
  for (int i = 0; i < 4; ++i) {
    values[i] = 4 * group + i < dense.cols ? *kernel::address<Bits>(dense, row, 4 * group + i) : Bits{0};
    mask |= (is_zero(values[i]) ? 0U : 1U) << i;
  }
  return keep_two(values, mask);
}

template <class Bits>
HALFTILE_HOST_DEVICE Group<Bits> read_masked_group(const SparseSource& source, std::int64_t row, std::int64_t group) {
  const unsigned mask = *kernel::address<std::uint8_t>(source.bitmask, row, group / 2) >> (group % 2 * 4) & 15U;
  const unsigned metadata = metadata_of(mask);
  const Bits first = *kernel::address<Bits>(source.values, row, 2 * group);
  const Bits second = *kernel::address<Bits>(source.values, row, 2 * group + 1);
  const bool padding_is_zero = (4 * group + (metadata & 3) < source.cols || is_zero(first)) &&
                               (4 * group + (metadata >> 2) < source.cols || is_zero(second));
  return {first, second, metadata, count_of_four(mask) == 2 && padding_is_zero};
}

/// Groups outside the matrix read as zeros, which pads a packing to whole tiles.
template <class Bits>
HALFTILE_HOST_DEVICE Group<Bits> read_group(const SparseSource& source, std::int64_t row, std::int64_t group) {
  if (row >= source.rows() || group >= source.groups()) return {};
  return source.bitmask.data == nullptr ? read_dense_group<Bits>(source.values, row, group)
                                        : read_masked_group<Bits>(source, row, group);
}

/// Writes groups 2 * pair and 2 * pair + 1 together, as they share a byte of the bitmask.
template <class Bits>
HALFTILE_HOST_DEVICE void write_groups(const SparseTarget& target, std::int64_t row, std::int64_t pair,
                                       const Group<Bits> (&groups)[2]) {
  unsigned byte = 0;
  HALFTILE_UNROLL
  for (int half = 0; half < 2; ++half) {
    const std::int64_t index = 2 * pair + half;
    const Group<Bits>& group = groups[half];
    if (index >= target.groups()) break;
    if (target.bitmask.data != nullptr) {
      *kernel::address<Bits>(target.values, row, 2 * index) = group.first;
      *kernel::address<Bits>(target.values, row, 2 * index + 1) = group.second;
      byte |= mask_of(group.metadata) << (4 * half);
      continue;
    }
    for (unsigned i = 0; i < 4 && 4 * index + i < target.cols; ++i) {
      *kernel::address<Bits>(target.values, row, 4 * index + i) = i == (group.metadata & 3)  ? group.first
                                                                  : i == group.metadata >> 2 ? group.second
                                                                                             : Bits{0};
    }
  }
  if (target.bitmask.data != nullptr) {
    *kernel::address<std::uint8_t>(target.bitmask, row, pair) = static_cast<std::uint8_t>(byte);
  }
}

struct PruneProblem {
  ConstMatrixView weight;
  ConstMatrixView importance;  ///< Null data ranks by magnitude.
  MatrixView out;
};

/// An integer that orders as the float does, with the zeros equal and every NaN on top.
HALFTILE_HOST_DEVICE std::int32_t rank_of(float value, bool by_magnitude) {
  const auto bits = kernel::bit_cast<std::int32_t>(value);
  const std::int32_t magnitude = bits & INT32_MAX;
  if (magnitude > 0x7f800000) return INT32_MAX;
  return bits < 0 && !by_magnitude ? -magnitude : magnitude;
}

template <class Bits>
HALFTILE_HOST_DEVICE void prune_group(const PruneProblem& problem, std::int64_t row, std::int64_t group) {
  const bool by_magnitude = problem.importance.data == nullptr;
  std::int32_t ranks[4];
  HALFTILE_UNROLL
  for (int i = 0; i < 4; ++i) {
    const std::int64_t col = 4 * group + i;
    ranks[i] = INT32_MIN;
    if (col >= problem.weight.cols) continue;
    ranks[i] = by_magnitude ? rank_of(kernel::load_float(problem.weight, row, col), true)
                            : rank_of(kernel::load_float(problem.importance, row, col), false);
  }
  HALFTILE_UNROLL
  for (int i = 0; i < 4; ++i) {
    const std::int64_t col = 4 * group + i;
    if (col >= problem.weight.cols) break;
    int ahead = 0;
    HALFTILE_UNROLL
    for (int j = 0; j < 4; ++j) ahead += (j < i ? ranks[j] >= ranks[i] : ranks[j] > ranks[i]) ? 1 : 0;
    const Bits value = *kernel::address<Bits>(problem.weight, row, col);
    *kernel::address<Bits>(problem.out, row, col) = ahead < 2 ? value : Bits{0};
  }
}

}  // namespace halftile::detail
