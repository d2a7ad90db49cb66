// The portable kernel's instruction policies for NVIDIA GPUs. Each pairs two instructions into a 16x16 result.
#pragma once

#include <cstdint>

#include <halftile/kernel/arch/sm80.hpp>
#include <halftile/kernel/tile_order.hpp>

namespace halftile::kernel::inline HALFTILE_TARGET::sm80 {

namespace sm80_detail {

/// What `mma` and `mma.sp` share.
struct MmaShape {
  static constexpr int kLanes = 32;
  static constexpr int kM = 16;
  static constexpr int kN = 16;
  static constexpr int kSums = 8;

  struct Accumulator {
    float halves[2][4];

    HALFTILE_DEVICE float& operator[](int i) { return halves[i / 4][i % 4]; }
  };

  static HALFTILE_DEVICE Position position(int lane, int i) {
    return {lane / 4 + 8 * (i / 2 % 2), 8 * (i / 4) + 2 * (lane % 4) + i % 2};
  }

 protected:
  /// Loads four 8x8 matrices; (row, k) is the corner of matrix lane / 8.
  template <class Tile>
  static HALFTILE_DEVICE void load_matrices(std::uint32_t (&r)[4], Tile tile, int row, int k, unsigned lane) {
    ldmatrix<!Tile::kKMajor>(r, Tile::kKMajor ? tile.offset(row + lane % 8, k) : tile.offset(row, k + lane % 8));
  }
};

}  // namespace sm80_detail

template <class T>
struct Mma : sm80_detail::MmaShape {
  static constexpr int kK = 16;
  static constexpr bool kSparse = false;

  struct FragmentA {
    std::uint32_t values[4];
  };
  struct FragmentB {
    std::uint32_t halves[2][2];
  };

  template <class Tile>
  static HALFTILE_DEVICE FragmentA load_a(Tile tile, int row, int k, int lane) {
    FragmentA a;
    load_matrices(a.values, tile, row + (lane & 8), k + (lane & 16) / 2, lane);
    return a;
  }

  template <class Tile>
  static HALFTILE_DEVICE FragmentB load_b(Tile tile, int col, int k, int lane) {
    std::uint32_t r[4];
    load_matrices(r, tile, col + (lane & 16) / 2, k + (lane & 8), lane);
    return {{{r[0], r[1]}, {r[2], r[3]}}};
  }

  static HALFTILE_DEVICE void multiply(Accumulator& acc, const FragmentA& a, const FragmentB& b) {
    mma_m16n8k16<T>(acc.halves[0], a.values, b.halves[0]);
    mma_m16n8k16<T>(acc.halves[1], a.values, b.halves[1]);
  }
};

template <class T>
struct SparseMma : sm80_detail::MmaShape {
  static constexpr int kK = 32;
  static constexpr bool kSparse = true;

  struct FragmentA {
    std::uint32_t values[4];
    std::uint32_t metadata;  // Of a packed block's 64 columns.
    bool second_half;        // The sparsity selector: a constant, once the kernel's loop over k is unrolled.
  };
  struct FragmentB {
    std::uint32_t halves[2][4];
  };

  template <class Tile>
  static HALFTILE_DEVICE FragmentA load_a(Tile tile, int row, int k, int lane) {
    FragmentA a;
    load_matrices(a.values, tile, row + (lane & 8), k + (lane & 16), lane);
    a.metadata = load_shared<std::uint32_t>(tile.metadata(row + lane / 4, k / 64 * 64 + 16 * (lane % 4)));
    a.second_half = k % 64 != 0;
    return a;
  }

  template <class Tile>
  static HALFTILE_DEVICE FragmentB load_b(Tile tile, int col, int k, int lane) {
    FragmentB b;
    load_matrices(b.halves[0], tile, col, k + (lane & 24), lane);
    load_matrices(b.halves[1], tile, col + 8, k + (lane & 24), lane);
    return b;
  }

  static HALFTILE_DEVICE void multiply(Accumulator& acc, const FragmentA& a, const FragmentB& b) {
    HALFTILE_UNROLL
    for (int half = 0; half < 2; ++half) {
      if (a.second_half) {
        mma_sp_m16n8k32<T, 1>(acc.halves[half], a.values, b.halves[half], a.metadata);
      } else {
        mma_sp_m16n8k32<T, 0>(acc.halves[half], a.values, b.halves[half], a.metadata);
      }
    }
  }
};

}  // namespace halftile::kernel::inline HALFTILE_TARGET::sm80
