// The first of the two launches that sum a transposed array. It cuts the array's row-major order into leaves of 128 or
// 256 elements, and writes the sum of each to scratch memory. Each is a subtree of the whole sum, so the contiguous sum
// of the leaves has the bits of the array's.
//
// A block reads one tile. Its lanes run down the columns, where elements are neighbours in memory, and store them in
// shared memory leaf by leaf. Each thread then adds a group of 128 bytes, and shuffles merge the groups of a leaf.
//
// Both steps XOR the position within a group with a constant, to avoid bank conflicts. That only swaps subtrees with
// their siblings, which changes no bit, so it is never undone.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <type_traits>
#include <vector>

#include <halftile/kernel/arch/early_launch.hpp>
#include <halftile/kernel/element.hpp>
#include <halftile/kernel/reduce.hpp>

#include "core/reduce_operators.hpp"
#include "gpu/common/packet.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

/// The sizes of a tile of T, in elements, and their logarithms.
template <class T>
struct LeafTile {
  using Element = T;
  using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;

  static constexpr int kThreads = 256;
  static constexpr int kGroupBits = sizeof(T) == 2 ? 6 : sizeof(T) == 4 ? 5 : 4;
  static constexpr int kTileBits = kGroupBits + 8;
  static constexpr int kTile = 1 << kTileBits;
  /// The leaves' sums take 1/128 of the input's bytes.
  static constexpr int kLeafBits = sizeof(T) == 2 ? 8 : 7;
  static constexpr int kLeaf = 1 << kLeafBits;
  /// Rows of this length or more are long.
  static constexpr int kLongRow = 2 * kLeaf;

  /// What a thread moves from global memory to a position in the tile.
  struct Move {
    bool exists;
    std::int64_t offset;
    int position;
  };
};

/// For long rows: a tile has a band of rows that are neighbours in memory, and a window of their columns. A row's
/// window is shifted by its `lead`, to where a leaf starts, and its last leaf may run on into the next row:
///
///     row 0   |   leaf   |   leaf   |
///     row 1   . . . |   leaf   |   leaf   |
///     row 2   . |   leaf   |   leaf   |
///
/// All lanes of a load want one column. Those whose row has not begun there take the column one window later.
template <class T>
class LongRows : public LeafTile<T> {
 public:
  using Tile = LeafTile<T>;

  static bool takes(const detail::ReduceProblem& problem) { return problem.along.at[0].size >= Tile::kLongRow; }

  explicit LongRows(const detail::ReduceProblem& problem) : along_(problem.along) {
    std::vector<detail::Axes<2>::Axis> axes;
    std::int64_t index_stride = cols();
    for (int i = 1; i < along_.rank; index_stride *= along_.at[i++].size) {
      axes.push_back({along_.at[i].size, {along_.at[i].strides[0], index_stride}});
    }
    // A stride of 0 wraps round, and comes last.
    std::ranges::sort(axes, {}, [](const auto& axis) { return std::abs(axis.strides[kMemory]) - 1ULL; });
    std::int64_t neighbours = 1;
    for (const auto& axis : axes) {
      if (std::abs(axis.strides[kMemory]) == neighbours * std::abs(axes[0].strides[kMemory])) neighbours *= axis.size;
    }
    std::ranges::copy(axes, rows_.at);
    rows_.rank = along_.rank - 1;
    rows_.count = along_.count / cols();

    // A band has as many rows as are neighbours, but its window is no longer than a row and holds two leaves or more.
    const auto bits_for = [](std::int64_t count) { return static_cast<int>(std::bit_width(count - 1ULL)); };
    band_bits_ = std::min(std::max(bits_for(neighbours), Tile::kTileBits - bits_for(cols())),
                          Tile::kTileBits - Tile::kLeafBits - 1);
    bands_ = kernel::ceil_div(rows_.count, 1 << band_bits_);
    windows_ = kernel::ceil_div(cols(), window());
    equal_bits_ = std::min(std::countr_zero(static_cast<std::uint64_t>(axes[0].strides[kIndex])), +Tile::kGroupBits);
  }

  [[nodiscard]] std::int64_t blocks() const { return bands_ * windows_; }

  /// Gives the function from a thread's step to its `Move`.
  [[nodiscard]] HALFTILE_DEVICE auto moves(int block) const {
    const int in_band = kernel::thread_index() & ((1 << band_bits_) - 1);
    const Span span = span_of(block, in_band);
    const std::int64_t stride = along_.at[0].strides[0];
    const int in_row = clamped(cols() - span.col);
    const std::int64_t here = rows_.offset(span.row, kMemory) + span.col * stride;
    const std::int64_t next = along_.offset(span.row_start + cols()) - in_row * stride;
    // The rows' leads agree in their low bits, which would be a bank conflict.
    const int swizzle = (in_band << equal_bits_) >> band_bits_;
    return [=, this](int step) {
      const int slot = (step * Tile::kThreads + kernel::thread_index()) >> band_bits_;
      const int col = slot < span.lead ? slot + window() : slot;
      return typename Tile::Move{col < span.end, (col < in_row ? here : next) + col * stride,
                                 (in_band * window() + col - span.lead) ^ swizzle};
    };
  }

  /// The index in the array of the leaf that starts at a position of the tile, or -1.
  [[nodiscard]] HALFTILE_DEVICE std::int64_t leaf_at(int block, int position) const {
    const Span span = span_of(block, position >> (Tile::kTileBits - band_bits_));
    const int col = span.lead + (position & (window() - 1));
    return col < span.end ? (span.row_start + span.col + col) >> Tile::kLeafBits : -1;
  }

 private:
  static constexpr int kMemory = 0;
  static constexpr int kIndex = 1;

  /// One row of a block's tile.
  struct Span {
    std::int64_t row;
    std::int64_t row_start;  ///< In row-major order
    std::int64_t col;        ///< Of the window. The next two count from it.
    int lead;
    int end;  ///< Of the row's last leaf
  };

  [[nodiscard]] HALFTILE_HOST_DEVICE std::int64_t cols() const { return along_.at[0].size; }
  [[nodiscard]] HALFTILE_HOST_DEVICE int window() const { return Tile::kTile >> band_bits_; }

  /// A count of columns, cut off beyond any that a tile reaches.
  static HALFTILE_DEVICE int clamped(std::int64_t count) {
    return count < 2 * Tile::kTile ? static_cast<int>(count) : 2 * Tile::kTile;
  }

  [[nodiscard]] HALFTILE_DEVICE Span span_of(int block, int in_band) const {
    // Neighbouring tiles share sectors. Blocks run along the shorter side, so that they find those in L2.
    const bool across = windows_ < bands_;
    const auto side = static_cast<int>(across ? windows_ : bands_);
    const int fast = block % side;
    const int slow = block / side;
    const std::int64_t row = (std::int64_t{across ? slow : fast} << band_bits_) + in_band;
    const std::int64_t col = std::int64_t{across ? fast : slow} * window();
    if (row >= rows_.count) return {0, 0, col, 0, 0};
    const std::int64_t row_start = rows_.offset(row, kIndex);
    const std::int64_t last_leaf_end = (row_start + cols() + Tile::kLeaf - 1) & -Tile::kLeaf;
    const std::int64_t end = last_leaf_end < along_.count ? last_leaf_end : along_.count;
    return {row, row_start, col, static_cast<int>(-row_start & (Tile::kLeaf - 1)), clamped(end - row_start - col)};
  }

  detail::Axes<1> along_;
  /// All axes but the columns, the closest first. The strides are those in memory and in row-major order.
  detail::Axes<2> rows_;
  std::int64_t bands_;
  std::int64_t windows_;
  int band_bits_;
  /// How many low bits the leads of neighbouring rows share, up to those of a group.
  int equal_bits_;
};

/// For short rows, of one matrix or a stack: a tile is a run of the row-major order. Lanes step through it by one row,
/// modulo its size, which reaches every position once.
template <class T>
class ShortRows : public LeafTile<T> {
 public:
  using Tile = LeafTile<T>;

  static bool takes(const detail::ReduceProblem& problem) {
    return problem.along.at[0].size < Tile::kLongRow && problem.along.rank <= 3 && problem.closest_axis() == 1;
  }

  explicit ShortRows(const detail::ReduceProblem& problem)
      : count_(problem.along.count),
        rows_(problem.along.at[1].size),
        col_stride_(problem.along.at[0].strides[0]),
        row_stride_(problem.along.at[1].strides[0]),
        matrix_stride_(problem.along.rank == 3 ? problem.along.at[2].strides[0] : 0),
        cols_(problem.along.at[0].size),
        few_rows_(std::min<std::int64_t>(rows_, Tile::kTile)),
        even_bits_(std::countr_zero(static_cast<unsigned>(cols_.value))) {}

  [[nodiscard]] std::int64_t blocks() const { return kernel::ceil_div(count_, Tile::kTile); }

  [[nodiscard]] HALFTILE_DEVICE auto moves(int block) const {
    const std::int64_t start = std::int64_t{block} * Tile::kTile;
    const std::int64_t all_rows = start / cols_.value;
    const std::int64_t matrix = all_rows / rows_;
    const std::int64_t row = all_rows - matrix * rows_;
    const auto first_col = static_cast<int>(start - all_rows * cols_.value);
    // A tall matrix counts as a shorter one that ends on the same row.
    const auto first_row = static_cast<int>(rows_ - row < few_rows_.value ? few_rows_.value - (rows_ - row) : 0);
    const std::int64_t origin = matrix * matrix_stride_ + row * row_stride_;
    const std::int64_t row_jump = row_stride_ - cols_.value * col_stride_;
    const std::int64_t matrix_jump = matrix_stride_ - rows_ * row_stride_;
    const int size = count_ - start < Tile::kTile ? static_cast<int>(count_ - start) : Tile::kTile;
    // The lanes' positions agree in their low bits, which would be a bank conflict.
    const int swizzle_shift = even_bits_ > Tile::kGroupBits ? even_bits_ : Tile::kGroupBits;
    const int swizzle_mask = (1 << (even_bits_ + Tile::kGroupBits - swizzle_shift)) - 1;
    return [=, this](int step) {
      const int turn = step * Tile::kThreads + kernel::thread_index();
      const int position = (turn * cols_.value & (Tile::kTile - 1)) + (turn >> (Tile::kTileBits - even_bits_));
      const int rows = cols_.quotient(first_col + position);
      const int matrices = few_rows_.quotient(first_row + rows);
      return typename Tile::Move{
          position < size, origin + (first_col + position) * col_stride_ + rows * row_jump + matrices * matrix_jump,
          position ^ (position >> swizzle_shift & swizzle_mask)};
    };
  }

  [[nodiscard]] HALFTILE_DEVICE std::int64_t leaf_at(int block, int position) const {
    const std::int64_t index = std::int64_t{block} * Tile::kTile + position;
    return index < count_ ? index >> Tile::kLeafBits : -1;
  }

 private:
  /// Divides by a multiplication, which is exact if both numbers are below 2^16. The divisor is at least 2.
  struct Divisor {
    explicit Divisor(std::int64_t by) : value(static_cast<int>(by)), inverse(UINT32_MAX / value + 1) {}

    [[nodiscard]] HALFTILE_DEVICE int quotient(std::uint32_t dividend) const {
      return static_cast<int>(std::uint64_t{dividend} * inverse >> 32);
    }

    int value;
    std::uint32_t inverse;
  };

  std::int64_t count_;
  std::int64_t rows_;
  std::int64_t col_stride_;
  std::int64_t row_stride_;
  std::int64_t matrix_stride_;
  Divisor cols_;
  Divisor few_rows_;
  int even_bits_;
};

/// `Rows` is `LongRows` or `ShortRows`.
template <class Rows>
struct TransposedLeaves {
  using T = typename Rows::Element;
  using Real = typename Rows::Real;
  static constexpr int kThreads = Rows::kThreads;
  static constexpr int kResidentBlocks = 4;
  static constexpr int kSharedBytes = Rows::kTile * sizeof(T);

  Rows rows;
  const T* input;
  Real* leaves = nullptr;
  int first_block = 0;

  HALFTILE_DEVICE void operator()() const {
    const int block = first_block + kernel::block_index();
    const auto move_of = rows.moves(block);
    kernel::wait_for_earlier_kernels();
    HALFTILE_NO_UNROLL
    for (int first = 0; first < kGroup; first += kLoads) {
      T elements[kLoads];
      int positions[kLoads];
      HALFTILE_UNROLL
      for (int i = 0; i < kLoads; ++i) {
        const auto move = move_of(first + i);
        elements[i] = move.exists ? input[move.offset] : T{};
        positions[i] = move.position;
      }
      HALFTILE_UNROLL
      for (int i = 0; i < kLoads; ++i) kernel::store_shared(positions[i] * static_cast<int>(sizeof(T)), elements[i]);
    }
    kernel::allow_next_kernel();
    kernel::barrier();  // A group holds what other threads have read.
    const Real sum = kernel::wave_reduce(sum_group(), detail::Merge<Sum>{}, Rows::kLeaf / kGroup);
    const int position = kernel::thread_index() * kGroup;
    if (position % Rows::kLeaf != 0) return;
    if (const std::int64_t leaf = rows.leaf_at(block, position); leaf >= 0) leaves[leaf] = sum;
  }

 private:
  using Sum = detail::RealSum<Real>;
  static constexpr int kGroup = 1 << Rows::kGroupBits;
  /// In flight for each thread. They are single elements, as a column may start anywhere.
  static constexpr int kLoads = 16;

  static HALFTILE_DEVICE Real sum_group() {
    constexpr int kWidth = 16 / sizeof(T);
    return detail::tree_of<Sum, 8>(0, [](int i) {
      const int chunk = 8 * kernel::thread_index() + (i ^ (kernel::thread_index() & 7));
      const auto packet = kernel::load_shared<Packet<T, kWidth>>(16 * chunk);
      return detail::tree_of<Sum, kWidth>(0, [&](int k) {
        if constexpr (sizeof(T) == 2) {
          return kernel::to_float(packet.items[k]);
        } else {
          return packet.items[k];
        }
      });
    });
  }
};

}  // namespace halftile::gpu::inline HALFTILE_TARGET
