// From a tile's sums to its values: the scales of rows and tokens, and the tokens' zero points.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <halftile/kernel/main_loop.hpp>

#include "gpu/portable/quantized/token_tile.hpp"
#include "gpu/portable/quantized/weight_tile.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

/// Moves every wave's accumulators to where the stages were.
template <class Waves, class Staged>
HALFTILE_DEVICE void stage_accumulators(typename Waves::Accumulators& acc, kernel::detail::ThreadCoord coord,
                                        const Staged& staged) {
  kernel::barrier();  // Nobody still reads the stages.
  Waves::for_each_accumulator(acc, coord.lane, [&](auto& value, int, kernel::Position at) {
    kernel::store_shared(staged.offset(coord.k_slice, {coord.wave_row + at.row, coord.wave_col + at.col}), value);
  });
  kernel::barrier();
}

/// Arrays in shared memory from `kBegin` to `kEnd`, with an element for each row or token of the tile.
template <class Tile, class Instruction, int kBegin>
struct TileScales {
  static constexpr bool kInt8 = std::is_same_v<typename Instruction::Token, std::int8_t>;
  static constexpr bool kExpands = sizeof(typename Instruction::Token) == 2;
  static constexpr int kLength = kernel::detail::Run::kLength;
  using Sum = std::conditional_t<kInt8, int, float>;
  using Total = std::conditional_t<kInt8, std::int64_t, float>;

  static constexpr int kThreads = kernel::detail::Waves<Tile, Instruction>::kThreads;
  static_assert(Tile::kM <= kThreads && Tile::kN <= kThreads, "a thread loads one row's scale: use more waves");

  static constexpr int kRowScales = kBegin;
  static constexpr int kRowReciprocals = kRowScales + 4 * Tile::kM;
  static constexpr int kTokenScales = kRowReciprocals + (kExpands ? 4 * Tile::kM : 0);
  static constexpr int kRowSums = kTokenScales + (kExpands ? 0 : 4 * Tile::kN);
  static constexpr int kZeroPoints = kRowSums + (kInt8 ? 8 * Tile::kM : 0);
  static constexpr int kEnd = kZeroPoints + (kInt8 ? 4 * Tile::kN : 0);

  /// Thread i loads for row i of the tile, which is `row_of(i)` of the weight.
  template <class RowOf>
  static HALFTILE_DEVICE void load_row(const PackedWeight& a, RowOf row_of) {
    const int i = kernel::thread_index();
    if (i >= Tile::kM) return;
    const std::int64_t row = row_of(i);
    const bool has_groups = a.packing.groups > 1;
    // With groups it is a power of two, which only keeps expanded weights in range. f32 sums need none.
    const float scale = has_groups && !kExpands ? 1 : reinterpret_cast<const float*>(a.data)[row];
    kernel::store_shared(kRowScales + 4 * i, scale);
    if constexpr (kExpands) {
      const auto reciprocal = kernel::bit_cast<float>((254U << 23) - kernel::bit_cast<std::uint32_t>(scale));
      kernel::store_shared(kRowReciprocals + 4 * i, has_groups ? reciprocal : 1.0F);
    }
    if constexpr (kInt8) {
      kernel::store_shared(kRowSums + 8 * i, reinterpret_cast<const std::int64_t*>(a.data + a.packing.row_sums)[row]);
    }
  }

  /// The same for its columns.
  template <class ColOf>
  static HALFTILE_DEVICE void load_token(const Tokens& b, ColOf col_of) {
    const int i = kernel::thread_index();
    if (kExpands || i >= Tile::kN) return;
    const std::int64_t col = col_of(i);
    kernel::store_shared(kTokenScales + 4 * i, b.has_groups() ? 1.0F : kernel::load_float(b.scales, 0, col));
    if constexpr (kInt8) {
      const bool has_zero_point = b.zero_points.data != nullptr;
      kernel::store_shared<int>(kZeroPoints + 4 * i,
                                has_zero_point ? *kernel::address<std::int8_t>(b.zero_points, 0, col) : 0);
    }
  }

  /// Both take the run that starts at a position of the tile, and goes down a column or along a row.
  static HALFTILE_DEVICE void subtract_zero_points(const Tokens& b, kernel::Position at, bool down,
                                                   Total (&totals)[kLength]) {
    if constexpr (kInt8) {
      if (b.zero_points.data == nullptr) return;
      HALFTILE_UNROLL
      for (int i = 0; i < kLength; ++i) {
        totals[i] -= kernel::load_shared<int>(kZeroPoints + 4 * (down ? at.col : at.col + i)) *
                     kernel::load_shared<std::int64_t>(kRowSums + 8 * (down ? at.row + i : at.row));
      }
    }
  }

  static HALFTILE_DEVICE void apply(kernel::Position at, bool down, const Total (&totals)[kLength],
                                    float (&values)[kLength]) {
    HALFTILE_UNROLL
    for (int i = 0; i < kLength; ++i) {
      values[i] = static_cast<float>(totals[i]) * (1 / Instruction::kGain) *
                  kernel::load_shared<float>(kRowScales + 4 * (down ? at.row + i : at.row));
      if constexpr (!kExpands) values[i] *= kernel::load_shared<float>(kTokenScales + 4 * (down ? at.col : at.col + i));
    }
  }
};

}  // namespace halftile::gpu::inline HALFTILE_TARGET
