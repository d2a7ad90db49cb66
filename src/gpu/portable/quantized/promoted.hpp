// The instruction policy for fp8 activations, on top of a target's own.
#pragma once

#include <halftile/kernel/arch/simt.hpp>

#include "core/problem.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

/// Sums each 128 of K from zero, and adds that to the accumulator in f32, times the scales of the weight's block and
/// of the token's group. So a chip's short fp8 sums cannot drift, and only one fragment's partial sums are ever live.
template <class Base>
struct Promoted : Base {
  static constexpr int kK = detail::kFp8Block;
  static constexpr int kParts = kK / Base::kK;

  struct FragmentA {
    typename Base::FragmentA parts[kParts];
    float scale;
  };
  struct FragmentB {
    typename Base::FragmentB parts[kParts];
    float scales[Base::kSums];  // Of each accumulator. The compiler merges those of one column.
  };

  template <class Step>
  static HALFTILE_DEVICE FragmentA load_a(const Step& step, int row, int k, int lane) {
    FragmentA a;
    HALFTILE_UNROLL
    for (int part = 0; part < kParts; ++part) a.parts[part] = Base::load_a(step, row, k + part * Base::kK, lane);
    a.scale = step.scale(row, k);
    return a;
  }

  template <class Tile>
  static HALFTILE_DEVICE FragmentB load_b(Tile tile, int col, int k, int lane) {
    FragmentB b;
    HALFTILE_UNROLL
    for (int part = 0; part < kParts; ++part) b.parts[part] = Base::load_b(tile, col, k + part * Base::kK, lane);
    HALFTILE_UNROLL
    for (int i = 0; i < Base::kSums; ++i) {
      b.scales[i] = kernel::load_shared<float>(tile.scale(col + Base::position(lane, i).col, k));
    }
    return b;
  }

  static HALFTILE_DEVICE void multiply(typename Base::Accumulator& acc, const FragmentA& a, const FragmentB& b) {
    typename Base::Accumulator partial = {};
    HALFTILE_UNROLL
    for (int part = 0; part < kParts; ++part) Base::multiply(partial, a.parts[part], b.parts[part]);
    // The scales' own product could be infinite, which a block of zeros would turn into NaN.
    HALFTILE_UNROLL
    for (int i = 0; i < Base::kSums; ++i) acc[i] += partial[i] * a.scale * b.scales[i];
  }
};

}  // namespace halftile::gpu::inline HALFTILE_TARGET
