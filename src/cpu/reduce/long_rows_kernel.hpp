// Sums the leaves of a band of a transposed array, without transposing it. A vector holds one column of neighbouring
// rows, and each lane builds the summation tree of its own row, column by column.
//
// The rows start anywhere in their leaves, so at each level of the tree a lane is either on time or one node late:
//
//   on time   (t0 + t1) (t2 + t3) ...
//   late   (.. + t0) (t1 + t2) ...
//
// That costs one blend for each addition. The bits of a lane's phase, its place in its first leaf, say where it is
// late. A row's last leaf runs on into the next row, which is the same memory one lane further.
#pragma once

#include <cstdint>

#include "cpu/reduce/elements.hpp"

namespace halftile::detail::cpu {

/// A step takes 2^kStepBits columns down the whole band. A leaf is at least that long.
template <class Arch, class T, int kStepBits>
class LongRowsKernel {
 public:
  using Real = typename Arch::Real;

  static void run(const Band& band, Real* sums) {
    const Band b = band;
    const int leaf = 1 << b.leaf_bits;
    const int vectors = ceil_div(b.rows, kLanes);
    // Every leaf starts on a multiple of this, which limits how far the last one can pass the band's edge.
    const std::int64_t multiples = b.start | b.row_length | b.cols | leaf;
    const std::int64_t needed_cols = b.cols + leaf - (multiples & -multiples);
    Trees trees;
    trees.start(b, vectors);

    // Memory is prefetched this many vectors ahead, which may be in a later step.
    constexpr int kAhead = 512 / (kLanes * kBytes);
    const std::int64_t step_bytes = kCols * b.axes->at[0].strides[0] * kBytes;
    const std::int64_t ahead = kAhead / vectors * step_bytes + kAhead % vectors * kLanes * kBytes;
    const std::int64_t ahead_at_end = ahead + step_bytes - vectors * kLanes * kBytes;
    const int end_vector = vectors - kAhead % vectors;

    Walk<kCols> walk(*b.axes, b.start);
    for (std::int64_t col = 0; col < round_up(needed_cols, leaf); col += kCols) {
      const auto& step = walk.take();
      // Lanes past the band's rows read other elements, which are not used.
      const std::int64_t room = b.row_stride == 1 && step.least() >= b.lowest ? b.highest + 1 - step.most() : 0;
      // As in a binary counter, this step completes a node at each of the levels up to here.
      const int top = smaller(kStepBits + __builtin_ctzll(~(col >> kStepBits)), b.leaf_bits);

      for (int vector = 0; vector < vectors; ++vector) {
        Floats node{};
        if (col < needed_cols && (vector + 1) * kLanes <= room) {
          const T* const from = static_cast<const T*>(b.data) + step.first + vector * kLanes;
          const std::int64_t distance = vector < end_vector ? ahead : ahead_at_end;
          node = trees.add_step(
              vector, [&](int i) __attribute__((always_inline)) {
                prefetch_ahead(from + step.offsets[i], distance);
                return Read::contiguous(from + step.offsets[i]);
              });
        } else {
          node = add_at_edge(band, trees, vector, col < needed_cols ? &step : nullptr);
        }
        if (trees.carry(vector, top, b.leaf_bits, node))
          store_leaves(b, trees.phases[vector], vector, col + kCols - leaf, node, sums);
      }
    }
  }

 private:
  using Floats = typename Arch::Floats;
  using Ints = typename Arch::Ints;
  using Read = Elements<Arch, T>;
  static constexpr int kBytes = sizeof(T);
  static constexpr int kCols = 1 << kStepBits;
  static constexpr int kLanes = Arch::kLanes;
  static constexpr int kMaxVectors = Band::kMaxRows / kLanes * sizeof(float) / sizeof(Real);

  /// The unfinished trees of all rows.
  struct Trees {
    Ints phases[kMaxVectors];
    /// The last node of each level, or a sum that a late lane has finished early. The padding spreads the levels over
    /// the cache's sets.
    Floats waiting[Band::kMaxLeafBits][kMaxVectors + 2];

    HALFTILE_INLINE void start(const Band& band, int vectors) {
      const int last = (1 << band.leaf_bits) - 1;
      Ints next;
      for (int lane = 0; lane < kLanes; ++lane) next[lane] = (band.start + lane * band.row_length) & last;
      for (int vector = 0; vector < vectors; ++vector) {
        phases[vector] = next;
        next = (next + static_cast<int>(kLanes * band.row_length & last)) & last;
        for (int level = 0; level < band.leaf_bits; ++level) waiting[level][vector] = Floats{};
      }
    }

    HALFTILE_INLINE static Floats if_late(Ints phase, int level, Floats late, Floats on_time) {
      return bit_cast<Ints>(bit_cast<typename Arch::Words>(phase) << (8 * sizeof(Real) - 1 - level)) < 0 ? late
                                                                                                         : on_time;
    }

    /// The node that the step's columns complete.
    template <class Column>
    HALFTILE_INLINE Floats add_step(int vector, const Column& column) {
      Floats before[kStepBits];
      HALFTILE_UNROLL_FULLY
      for (int level = 0; level < kStepBits; ++level) before[level] = waiting[level][vector];
      const Floats node = subtree<kStepBits>(0, phases[vector], before, column);
      HALFTILE_UNROLL_FULLY
      for (int level = 0; level < kStepBits; ++level) waiting[level][vector] = before[level];
      return node;
    }

    template <int kLevel, class Column>
    HALFTILE_INLINE static Floats subtree(int first, Ints phase, Floats (&before)[kStepBits], const Column& column) {
      if constexpr (kLevel == 0) {
        return column(first);
      } else {
        const Floats middle = subtree<kLevel - 1>(first, phase, before, column);
        const Floats after = subtree<kLevel - 1>(first + (1 << (kLevel - 1)), phase, before, column);
        const Floats sum = middle + if_late(phase, kLevel - 1, before[kLevel - 1], after);
        before[kLevel - 1] = after;
        return sum;
      }
    }

    /// Takes a step's node up to the level `top`. True if it has become a leaf.
    HALFTILE_INLINE bool carry(int vector, int top, int leaf_bits, Floats& node) {
      for (int level = kStepBits; level < top; ++level) {
        const Floats held = waiting[level][vector];
        waiting[level][vector] = node;
        node = if_late(phases[vector], level, held, held + node);
      }
      if (top == leaf_bits) return true;
      waiting[top][vector] = if_late(phases[vector], top, waiting[top][vector] + node, node);
      return false;
    }
  };

  /// For any stride, and at the array's ends. Without a step, it adds zeros.
  [[gnu::noinline]] static Floats add_at_edge(const Band& band, Trees& trees, int vector, const Step<kCols>* step) {
    if (step == nullptr) return trees.add_step(vector, [](int /*i*/) { return Floats{}; });
    Floats columns[kCols];
    for (int i = 0; i < kCols; ++i) {
      std::int64_t lanes[kLanes];
      HALFTILE_UNROLL_FULLY
      for (int lane = 0; lane < kLanes; ++lane) {
        const std::int64_t offset = step->first + step->offsets[i] + (vector * kLanes + lane) * band.row_stride;
        lanes[lane] = lesser(greater(offset, band.lowest), band.highest);
      }
      columns[i] = Read::gathered(static_cast<const T*>(band.data), lanes);
    }
    return trees.add_step(vector, [&](int i) { return columns[i]; });
  }

  /// Each lane has the sum of the leaf that holds this column of its row.
  HALFTILE_INLINE static void store_leaves(const Band& band, Ints phase, int vector, std::int64_t col, Floats leaves,
                                           Real* sums) {
    const int lanes = smaller(kLanes, band.rows - vector * kLanes);
    std::int64_t index = band.start + vector * kLanes * band.row_length + col;
    const bool all_wanted = lanes == kLanes && col > 0 && col < band.cols &&
                            index >> band.leaf_bits >= band.first_leaf &&
                            (index + (kLanes - 1) * band.row_length) >> band.leaf_bits < band.end_leaf;
    if (all_wanted) {
      HALFTILE_UNROLL_FULLY
      for (int lane = 0; lane < kLanes; ++lane, index += band.row_length) {
        sums[(index >> band.leaf_bits) - band.first_leaf] = leaves[lane];
      }
      return;
    }
    for (int lane = 0; lane < lanes; ++lane, index += band.row_length) {
      const std::int64_t leaf = index >> band.leaf_bits;
      const std::int64_t first_col = col - phase[lane];
      if (first_col >= 0 && first_col < band.cols && leaf >= band.first_leaf && leaf < band.end_leaf) {
        sums[leaf - band.first_leaf] = leaves[lane];
      }
    }
  }
};

}  // namespace halftile::detail::cpu
