// The first of the two launches that sum a transposed array. It cuts the array's row-major order into leaves of 128 or
// 256 elements, and writes the sum of each to scratch memory. Each is a subtree of the whole sum, so the contiguous sum
// of the leaves has the bits of the array's.
//
// A block reads one tile of transposed_tiles.hpp. A thread adds packs, which are aligned runs of 8 elements, and
// leaves their sums in shared memory. Threads then add the packs of a leaf.
//
// Lanes have neighbouring rows, whose packs start in different columns. So that their loads still coalesce, each
// rotates its pack: load j takes the column that is j modulo 8.
//
//     column   0 1 2 3 4 5 6 7 8 9 ...
//     row 0    0 1 2 3 4 5 6 7
//     row 1        2 3 4 5 6 7 0 1
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <halftile/kernel/arch/early_launch.hpp>
#include <halftile/kernel/element.hpp>

#include "core/reduce_operators.hpp"
#include "gpu/reduce/transposed_tiles.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

/// `Tiles` is `LongRows` or `ShortRows`.
template <class T, class Tiles>
struct TransposedLeaves {
  using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;
  static constexpr int kThreads = Tiles::kThreads;
  static constexpr int kResidentBlocks = Tiles::kResidentBlocks;

  Tiles tiles;
  Real* leaves = nullptr;
  int first_block = 0;

  [[nodiscard]] int shared_bytes() const {
    const int packs = kernel::round_up(tiles.steps, kPacksInFlight) * tiles.threads;
    return kernel::round_up(packs, tiles.leaf() / kPack) * static_cast<int>(sizeof(Real));
  }

  HALFTILE_DEVICE void operator()() const {
    const auto share = tiles.share_of(first_block + kernel::block_index());
    kernel::wait_for_earlier_kernels();
    if (share.reads) sum_packs(share);
    kernel::allow_next_kernel();
    kernel::barrier();  // A leaf has the packs of several threads.
    tiles.for_each_leaf(share, [&](std::int64_t leaf, const auto& position_of) HALFTILE_INLINE_LAMBDA {
      leaves[leaf] = detail::tree_of<Sum, Tiles::kMaxLeaf / kPack / 8>(0, [&](int part) HALFTILE_INLINE_LAMBDA {
        if (8 * kPack * part >> tiles.leaf_bits != 0) return Real{0};
        return detail::tree_of<Sum, 8>(8 * part, [&](int pack) HALFTILE_INLINE_LAMBDA {
          return kernel::load_shared<Real>(position_of(pack) * static_cast<int>(sizeof(Real)));
        });
      });
    });
  }

 private:
  using Sum = detail::RealSum<Real>;
  static constexpr int kPack = Tiles::kPack;
  /// For each thread. Loads take single elements, as a column may start anywhere.
  static constexpr int kPacksInFlight = sizeof(T) == 8 ? 2 : 4;

  HALFTILE_DEVICE void sum_packs(const typename Tiles::Share& share) const {
    const auto element = [&](const std::byte* from, int j) {
      return *reinterpret_cast<const T*>(tiles.element_of(share, from, j));
    };
    const auto store = [&](int step, Real sum) {
      kernel::store_shared(tiles.position_of(share, step) * static_cast<int>(sizeof(Real)), sum);
    };

    std::uint64_t broken = 0;  // A bit for each step whose pack holds the end of a row, a matrix or the array
    HALFTILE_NO_UNROLL
    for (int first = 0; first < tiles.steps; first += kPacksInFlight) {
      T elements[kPacksInFlight][kPack];
      bool whole[kPacksInFlight];
      unsigned broken_now = 0;
      HALFTILE_UNROLL
      for (int i = 0; i < kPacksInFlight; ++i) {
        const LeafTiles::Pack pack = tiles.pack_of(share, first + i);
        whole[i] = pack.is_whole();
        if (!whole[i] && pack.count > 0) broken_now |= 1 << i;
        // Reading the start of the array in vain takes fewer instructions than a branch.
        const std::byte* const from = whole[i] ? pack.from : tiles.input;
        HALFTILE_UNROLL
        for (int j = 0; j < kPack; ++j) elements[i][j] = element(from, j);
      }
      HALFTILE_UNROLL
      for (int i = 0; i < kPacksInFlight; ++i) {
        const Real sum = sum_rotated(elements[i], share.rotation);
        store(first + i, whole[i] ? sum : 0);
      }
      broken |= std::uint64_t{broken_now} << first;
    }

    // Lanes read their broken packs together, whatever their steps, so that the latency is paid once.
    HALFTILE_NO_UNROLL
    for (; broken != 0; broken &= broken - 1) {
      const int step = lowest_bit(broken);
      const LeafTiles::Pack pack = tiles.pack_of(share, step);
      T elements[kPack];
      HALFTILE_UNROLL
      for (int j = 0; j < kPack; ++j) {
        const std::byte* const from = pack.from + (share.index_of(j) < pack.before_jump ? 0 : share.jump);
        elements[j] = share.index_of(j) < pack.count ? element(from, j) : T{};
      }
      store(step, sum_rotated(elements, share.rotation));
    }
  }

  /// In device code, nvcc 13.0 makes `std::countr_zero` return 64.
  static HALFTILE_DEVICE int lowest_bit(std::uint64_t word) {
    int zeros = 0;
    HALFTILE_UNROLL
    for (int bits = 32; bits > 0; bits /= 2) zeros += word << (64 - zeros - bits) == 0 ? bits : 0;
    return zeros;
  }

  /// The tree that starts at `items[first]` and wraps round. If that is odd, each pair is one item further on.
  template <class Item, int kCount>
  static HALFTILE_DEVICE Real sum_rotated(const Item (&items)[kCount], int first) {
    const auto real = [&](int i) HALFTILE_INLINE_LAMBDA -> Real {
      if constexpr (sizeof(Item) == 2) {
        return kernel::to_float(items[i % kCount]);
      } else {
        return items[i % kCount];
      }
    };
    if constexpr (kCount == 1) {
      return real(0);
    } else {
      Real pairs[kCount / 2];
      HALFTILE_UNROLL
      for (int i = 0; i < kCount; i += 2) pairs[i / 2] = real(i + 1) + ((first & 1) != 0 ? real(i + 2) : real(i));
      return sum_rotated(pairs, first >> 1);
    }
  }
};

}  // namespace halftile::gpu::inline HALFTILE_TARGET
