// How transposed_leaves.hpp cuts an array into tiles, and a tile into the packs of each thread. No choice here changes
// a result. Offsets and strides in memory are in bytes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <vector>

#include <halftile/kernel/arch/compiler_hints.hpp>
#include <halftile/kernel/arch/simt.hpp>
#include <halftile/kernel/element.hpp>

#include "core/reduce_problem.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

/// What both kinds of tiles have.
struct LeafTiles {
  static constexpr int kThreads = 256;
  static constexpr int kResidentBlocks = 3;
  static constexpr int kPack = 8;
  static constexpr int kMaxLeaf = 256;

  /// A thread's share of a tile.
  struct Share {
    bool reads;
    int rotation;       ///< The column in which its packs start, modulo their length
    std::int64_t jump;  ///< Where a row or a matrix ends, the next element lies this much further than usual.

    /// Which element of a pack a load takes.
    [[nodiscard]] HALFTILE_DEVICE int index_of(int load) const { return (load - rotation) & (kPack - 1); }
  };

  /// Where one of a thread's packs lies.
  struct Pack {
    const std::byte* from;  ///< For `element_of`, which also takes the start of the array
    int count;              ///< Of the elements that exist
    int before_jump;

    [[nodiscard]] HALFTILE_DEVICE bool is_whole() const { return count >= kPack && before_jump >= kPack; }
  };

  /// Leaves have 128 elements, unless their sums would take more than 1% of the input plus 1 MB.
  explicit LeafTiles(const detail::ReduceProblem& problem)
      : input(static_cast<const std::byte*>(problem.input)),
        leaf_bits(size_of(problem.dtype) == 2 && problem.along.count > 80'000'000 ? 8 : 7) {}

  [[nodiscard]] HALFTILE_HOST_DEVICE int leaf() const { return 1 << leaf_bits; }

  static detail::Axes<1> in_bytes(const detail::ReduceProblem& problem) {
    detail::Axes<1> axes = problem.along;
    for (auto& axis : axes.at) axis.strides[0] *= size_of(problem.dtype);
    return axes;
  }

  /// The blocks of the fewest whole waves that take the array in tiles of up to this size.
  static std::int64_t wanted_blocks(const detail::ReduceProblem& problem, int tile, int processors) {
    return kernel::round_up<std::int64_t>(kernel::ceil_div(problem.along.count, tile), kResidentBlocks * processors);
  }

  const std::byte* input;
  int leaf_bits;
  std::int64_t blocks = 0;
  int threads = 0;  ///< Of a block, which read
  int steps = 0;    ///< At most 64. In each, a thread reads one pack.
};

/// For rows of a leaf or more: a tile has a band of rows that are neighbours in memory, and a window of their columns.
/// A row's window is shifted by its `lead`, to where a leaf starts, and its last leaf may run on into the next row:
///
///     row 0   |   leaf   |   leaf   |
///     row 1   . . . |   leaf   |   leaf   |
///     row 2   . |   leaf   |   leaf   |
///
/// A thread stays in one row. Lanes whose row has not begun at a step's columns take those one window later.
class LongRows : public LeafTiles {
 public:
  /// Columns count from the window's first.
  struct Share : LeafTiles::Share {
    int turn;  ///< Among the threads of its row
    int lead;
    int row_end;
    int end;  ///< Of the row's last leaf in the tile
    const std::byte* origin;
    std::int64_t first_leaf;
  };

  /// Whether a third or more of the loads would be in vain, as each row is given room for two leaves.
  static bool is_wasteful(const detail::ReduceProblem& problem) {
    const std::int64_t leaf = LeafTiles(problem).leaf();
    return problem.along.at[0].size > leaf && problem.along.at[0].size < leaf * 4 / 3;
  }

  static bool takes(const detail::ReduceProblem& problem) {
    const auto cols = in_bytes(problem).at[0];
    return cols.size >= LeafTiles(problem).leaf() && std::abs(cols.strides[0]) <= INT32_MAX;
  }

  LongRows(const detail::ReduceProblem& problem, int processors)
      : LeafTiles(problem), along_(in_bytes(problem)), stride_(static_cast<int>(along_.at[0].strides[0])) {
    const std::int64_t neighbours = order_rows();
    const std::int64_t row_leaves = kernel::ceil_div(cols(), leaf());
    const int tile = kMaxTileBytes / size_of(problem.dtype);
    const std::int64_t wanted = wanted_blocks(problem, tile * 7 / 8, processors);
    // A few bands share their rows evenly. A band is higher where whole rows would not fill a tile.
    if (neighbours < 4 * band_) band_ = kernel::ceil_div(neighbours, kernel::ceil_div(neighbours, band_));
    while (2 * band_ <= kThreads && rows_.count > band_ * wanted && 2 * band_ * row_leaves * leaf() <= tile) band_ *= 2;
    turns_ = kThreads / band_;
    bands_ = kernel::ceil_div(rows_.count, band_);
    const std::int64_t wanted_leaves = kernel::ceil_div(row_leaves, std::max<std::int64_t>(wanted / bands_, 1));
    windows_ = kernel::ceil_div(row_leaves, std::min<std::int64_t>(wanted_leaves, tile / band_ / leaf()));
    window_ = static_cast<int>(kernel::ceil_div(row_leaves, windows_)) * leaf();
    // Neighbouring tiles share sectors, which they find in L2 if they run in the same wave.
    across_ = bands_ > kResidentBlocks * processors / 2 && windows_ < bands_;
    blocks = bands_ * windows_;
    threads = turns_ * band_;
    steps = kernel::ceil_div(window_, turns_ * kPack);
  }

  [[nodiscard]] HALFTILE_DEVICE Share share_of(unsigned block) const {
    const unsigned thread = kernel::thread_index();
    const auto side = static_cast<unsigned>(across_ ? windows_ : bands_);
    const std::int64_t row = std::int64_t{across_ ? block / side : block % side} * band_ + thread % band_;
    const std::int64_t col = std::int64_t{across_ ? block % side : block / side} * window_;
    const std::int64_t row_start = rows_.offset(row, kIndex);
    const std::int64_t leaves_end = (row_start + cols() + leaf() - 1) & -leaf();
    const auto lead = static_cast<int>(-row_start & (leaf() - 1));
    const auto in_tile = [&](std::int64_t end) {
      return static_cast<int>(end < lead + window_ ? end : lead + window_);
    };
    const int row_end = in_tile(cols() - col);
    const int end = in_tile((leaves_end < along_.count ? leaves_end : along_.count) - row_start - col);
    const std::int64_t offset = rows_.offset(row, kMemory);
    const std::int64_t jump = row_end < end ? along_.offset(row_start + cols()) - offset - cols() * stride_ : 0;
    return {{static_cast<int>(thread) < threads && row < rows_.count, lead & (kPack - 1), jump},
            static_cast<int>(thread / band_),
            lead,
            row_end,
            end,
            input + offset + col * stride_,
            (row_start + col + lead) >> leaf_bits};
  }

  [[nodiscard]] HALFTILE_DEVICE const std::byte* element_of(const Share& share, const std::byte* pack, int load) const {
    return columns_after(pack, share.index_of(load));
  }

  [[nodiscard]] HALFTILE_DEVICE Pack pack_of(const Share& share, int step) const {
    const int unshifted = (step * turns_ + share.turn) * kPack + share.rotation;
    const int col = unshifted < share.lead ? unshifted + window_ : unshifted;
    const bool in_row = col < share.row_end;
    return {columns_after(in_row ? share.origin : share.origin + share.jump, col), share.end - col,
            in_row ? share.row_end - col : kPack};
  }

  /// Of a pack's sum in shared memory.
  [[nodiscard]] HALFTILE_DEVICE int position_of(const Share& /*share*/, int step) const {
    return step * threads + kernel::thread_index();
  }

  /// Calls `body` with a leaf's index, and the function from its packs to their positions in shared memory.
  template <class Body>
  HALFTILE_DEVICE void for_each_leaf(const Share& share, const Body& body) const {
    // Lanes of one row would conflict on a bank. An XOR only swaps subtrees with their siblings, which changes no bit.
    const int swizzle = band_ % 32 == 0 ? 0 : share.turn & (leaf() / kPack - 1);
    const int in_band = kernel::thread_index() - share.turn * band_;
    const int size = window_ / kPack * band_;
    for (int i = share.turn; share.reads && share.lead + (i << leaf_bits) < share.end; i += turns_) {
      const int first = static_cast<unsigned>(share.lead + (i << leaf_bits)) / kPack * band_ + in_band;
      body(share.first_leaf + i, [&](int pack) HALFTILE_INLINE_LAMBDA {
        const int position = first + (pack ^ swizzle) * band_;
        return position < size ? position : position - size;
      });
    }
  }

 private:
  static constexpr int kMemory = 0;
  static constexpr int kIndex = 1;
  static constexpr int kMaxTileBytes = 1 << 17;

  [[nodiscard]] HALFTILE_HOST_DEVICE std::int64_t cols() const { return along_.at[0].size; }

  [[nodiscard]] HALFTILE_DEVICE const std::byte* columns_after(const std::byte* from, int count) const {
    return kernel::detail::strides_after(from, count, stride_);
  }

  /// Sets `rows_`, and returns how many of them follow each other in memory.
  std::int64_t order_rows() {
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
    return neighbours;
  }

  detail::Axes<1> along_;
  int stride_;  ///< Of the columns
  /// All axes but the columns, the closest first. The strides are those in memory and in row-major order.
  detail::Axes<2> rows_;
  std::int64_t bands_;
  std::int64_t windows_;
  bool across_;  ///< Whether consecutive blocks share a band, and not a window
  int band_ = 64;
  int window_;
  int turns_;  ///< How many threads share a row
};

/// For shorter rows, of one matrix or a stack: a tile is a run of the row-major order. The packs of a step make whole
/// rows, so a thread stays in the same columns. Threads are in the order of their first column, and then of their row.
class ShortRows : public LeafTiles {
 public:
  struct Share : LeafTiles::Share {
    int pack;  ///< Its first, in the tile
    int row;   ///< Of its first pack, in the matrix
    int col;
    int size;  ///< Of the tile
    const std::byte* origin;
    std::int64_t first_leaf;
    std::int64_t offsets[kPack];
  };

  static bool takes(const detail::ReduceProblem& problem) {
    return problem.along.at[0].size <= kThreads && problem.along.rank <= 3 && problem.closest_axis() == 1;
  }

  ShortRows(const detail::ReduceProblem& problem, int processors) : LeafTiles(problem), count_(problem.along.count) {
    const detail::Axes<1> along = in_bytes(problem);
    // A matrix that is no longer than a short row counts as one, so that few packs hold the end of a matrix.
    const int row_axis = along.rank == 3 && along.at[0].size * along.at[1].size <= kThreads ? 2 : 1;
    run_ = SmallDivisor(along.at[0].size);
    cols_ = SmallDivisor(along.at[0].size * (row_axis == 2 ? along.at[1].size : 1));
    rows_ = along.at[row_axis].size;
    few_rows_ = SmallDivisor(std::min<std::int64_t>(rows_, kFewRows));
    col_stride_ = along.at[0].strides[0];
    run_stride_ = along.at[1].strides[0];
    row_stride_ = along.at[row_axis].strides[0];
    matrix_stride_ = row_axis + 1 < along.rank ? along.at[2].strides[0] : 0;

    const int common = std::gcd(cols_.value, +kPack);
    period_ = cols_.value / common;
    while (next_col_ * kPack % cols_.value != common % cols_.value) ++next_col_;
    periods_ = kThreads / period_;
    threads = periods_ * period_;
    step_rows_ = threads * kPack / cols_.value;
    const int tile = (problem.dtype == DType::f64 ? kMaxTile / 2 : kMaxTile) / kThreads * threads;
    const std::int64_t wanted = wanted_blocks(problem, tile, processors);
    tile_ = kernel::round_up(static_cast<int>(kernel::ceil_div(count_, wanted)), leaf());
    blocks = kernel::ceil_div(count_, tile_);
    steps = kernel::ceil_div(tile_, threads * kPack);
  }

  [[nodiscard]] HALFTILE_DEVICE Share share_of(unsigned block) const {
    const unsigned thread = kernel::thread_index();
    const std::int64_t start = std::int64_t{block} * tile_;
    const std::int64_t all_rows = start / cols_.value;
    const std::int64_t matrix = all_rows / rows_;
    const std::int64_t row = all_rows - matrix * rows_;
    // A tall matrix counts as a shorter one that ends on the same row.
    const auto first_row = static_cast<int>(rows_ - row < few_rows_.value ? few_rows_.value - (rows_ - row) : 0);
    const auto pack = static_cast<int>(thread / periods_ * next_col_ % period_ + thread % periods_ * period_);
    const int index = static_cast<int>(start - all_rows * cols_.value) + pack * kPack;
    const int rows = cols_.quotient(index);
    const int col = index - rows * cols_.value;
    Share share{{static_cast<int>(thread) < threads, col & (kPack - 1), matrix_stride_ - rows_ * row_stride_},
                pack,
                first_row + rows,
                col,
                count_ - start < tile_ ? static_cast<int>(count_ - start) : tile_,
                input + matrix * matrix_stride_ + (row + rows) * row_stride_,
                start >> leaf_bits,
                {}};
    HALFTILE_UNROLL
    for (int load = 0; load < kPack; ++load)
      share.offsets[load] = kernel::detail::pinned(offset_from_row(col + share.index_of(load)));
    return share;
  }

  static HALFTILE_DEVICE const std::byte* element_of(const Share& share, const std::byte* pack, int load) {
    return pack + share.offsets[load];
  }

  [[nodiscard]] HALFTILE_DEVICE Pack pack_of(const Share& share, int step) const {
    const unsigned rows = step * step_rows_;
    const unsigned matrices = few_rows_.quotient(share.row + rows);
    const auto rows_left = static_cast<int>((matrices + 1) * few_rows_.value - share.row - rows);
    return {share.origin + rows * row_stride_ + matrices * share.jump,
            share.size - (step * threads + share.pack) * kPack, rows_left * cols_.value - share.col};
  }

  [[nodiscard]] HALFTILE_DEVICE int position_of(const Share& share, int step) const {
    // Lanes are a period apart. If that is even, they need a swizzle too, which is the same for a whole leaf.
    const int pack = step * threads + share.pack;
    return pack ^ (pack >> 5 & (period_ % 2 == 0 ? 15 : 0));
  }

  template <class Body>
  HALFTILE_DEVICE void for_each_leaf(const Share& share, const Body& body) const {
    const int packs = leaf() / kPack;
    for (int i = kernel::thread_index(); i << leaf_bits < share.size; i += kThreads) {
      const int first = i * packs + (i * packs / 32 & (packs - 1));  // Swizzled, as in long rows.
      body(share.first_leaf + i, [&](int pack) HALFTILE_INLINE_LAMBDA { return first ^ pack; });
    }
  }

 private:
  /// With `kFewRows`, it keeps a thread's rows below the limit of a `SmallDivisor`.
  static constexpr int kMaxTile = 3 << 14;
  static constexpr int kFewRows = 1 << 15;

  /// Divides by one multiplication, without the shift of the general `Divisor`. That is exact if both numbers are below
  /// 2^16. The divisor is at least 2.
  struct SmallDivisor {
    explicit SmallDivisor(std::int64_t by = 2) : value(static_cast<int>(by)), inverse(UINT32_MAX / value + 1) {}

    [[nodiscard]] HALFTILE_DEVICE int quotient(std::uint32_t dividend) const {
      return static_cast<int>(std::uint64_t{dividend} * inverse >> 32);
    }

    int value;
    std::uint32_t inverse;
  };

  [[nodiscard]] HALFTILE_DEVICE std::int64_t offset_from_row(unsigned index) const {
    const unsigned rows = cols_.quotient(index);
    const unsigned col = index - rows * cols_.value;
    const unsigned runs = run_.quotient(col);
    return rows * row_stride_ + runs * run_stride_ + (col - runs * run_.value) * col_stride_;
  }

  std::int64_t count_;
  std::int64_t rows_;
  std::int64_t col_stride_;
  std::int64_t run_stride_;
  std::int64_t row_stride_;
  std::int64_t matrix_stride_;
  SmallDivisor run_;  ///< The fastest axis, which is a row unless a matrix counts as one
  SmallDivisor cols_;
  SmallDivisor few_rows_;
  int period_;        ///< The fewest packs that make whole rows
  int periods_;       ///< In a step
  int next_col_ = 0;  ///< How many packs on, in a period, the one that starts next to the right is
  int step_rows_;
  int tile_;
};

}  // namespace halftile::gpu::inline HALFTILE_TARGET
