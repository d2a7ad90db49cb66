// The portable kernel's instruction policies for AMD CDNA, with a result of kSide x kSide: 16 or 32.
//
// Each pairs two instructions, so that a lane reads its operands 16 bytes at a time. The lane gives the first half of
// what it read to one and the second half to the other. That reorders k, in A and B alike.
#pragma once

#include <cstdint>

#include <halftile/kernel/arch/cdna.hpp>
#include <halftile/kernel/tile_order.hpp>

namespace halftile::kernel::inline HALFTILE_TARGET::cdna {

namespace cdna_detail {

/// What MFMA and SMFMAC share.
template <int kSide>
struct MfmaShape {
  static_assert(kSide == 16 || kSide == 32, "the instructions are 16 or 32 wide");

  static constexpr int kLanes = 64;
  static constexpr int kM = kSide;
  static constexpr int kN = kSide;
  static constexpr int kSums = kSide * kSide / kLanes;

  using Accumulator = Sums<kSide>;

  static HALFTILE_DEVICE Position position(int lane, int i) {
    return {i % 4 + 4 * (lane / kSide + i / 4 * kRuns), lane % kSide};
  }

 protected:
  /// The lanes that share a row of A or a column of B, each with its own run of k.
  static constexpr int kRuns = kLanes / kSide;
};

}  // namespace cdna_detail

template <class T, int kSide>
struct Mfma : cdna_detail::MfmaShape<kSide> {
  static constexpr int kK = 8 * Mfma::kRuns;
  static constexpr bool kSparse = false;

  using FragmentA = Eight;
  using FragmentB = Eight;

  template <class Tile>
  static HALFTILE_DEVICE FragmentA load_a(Tile tile, int row, int k, int lane) {
    return load_shared<Eight>(tile.offset(row + lane % kSide, k + lane / kSide * 8));
  }

  template <class Tile>
  static HALFTILE_DEVICE FragmentB load_b(Tile tile, int col, int k, int lane) {
    return load_a(tile, col, k, lane);
  }

  static HALFTILE_DEVICE void multiply(Sums<kSide>& acc, const FragmentA& a, const FragmentB& b) {
    mfma<T, kSide>(acc, a.halves[0], b.halves[0]);
    mfma<T, kSide>(acc, a.halves[1], b.halves[1]);
  }
};

/// A lane takes one strip of the packing: 16 columns.
template <class T, int kSide>
struct SparseMfma : cdna_detail::MfmaShape<kSide> {
  static constexpr int kK = 16 * SparseMfma::kRuns;
  static constexpr bool kSparse = true;

  struct FragmentA {
    Eight values;
    std::uint32_t metadata;  // Of the strip.
  };
  struct FragmentB {
    Eight halves[2];
  };

  template <class Tile>
  static HALFTILE_DEVICE FragmentA load_a(Tile tile, int row, int k, int lane) {
    row += lane % kSide;
    k += lane / kSide * 16;
    const auto values = load_shared<Eight>(tile.offset(row, k));
    return {values, load_shared<std::uint16_t>(tile.metadata(row, k))};
  }

  template <class Tile>
  static HALFTILE_DEVICE FragmentB load_b(Tile tile, int col, int k, int lane) {
    col += lane % kSide;
    k += lane / kSide * 16;
    return {{load_shared<Eight>(tile.offset(col, k)), load_shared<Eight>(tile.offset(col, k + 8))}};
  }

  static HALFTILE_DEVICE void multiply(Sums<kSide>& acc, const FragmentA& a, const FragmentB& b) {
    smfmac<T, kSide>(acc, a.values.halves[0], b.halves[0], a.metadata);
    smfmac<T, kSide>(acc, a.values.halves[1], b.halves[1], a.metadata >> 8);
  }
};

}  // namespace halftile::kernel::inline HALFTILE_TARGET::cdna
