// From a tile's sums to its values: the scales of rows and tokens, and the tokens' zero points.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <halftile/kernel/main_loop.hpp>

#include "gpu/portable/quantized/token_tile.hpp"
#include "gpu/portable/quantized/weight_loader.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

/// Moves the accumulators of every wave that has some to where the stages were.
template <class Waves, class Staged>
HALFTILE_DEVICE void stage_accumulators(typename Waves::Accumulators& acc, kernel::detail::ThreadCoord coord,
                                        const Staged& staged, bool has_some = true) {
  kernel::barrier();  // Nobody still reads the stages.
  if (has_some) {
    Waves::for_each_accumulator(acc, coord.lane, [&](auto& value, int, kernel::Position at) {
      kernel::store_shared(staged.offset(coord.k_slice, {coord.wave_row + at.row, coord.wave_col + at.col}), value);
    });
  }
  kernel::barrier();
}

/// Arrays in shared memory from `kBegin` to `kEnd`, with an element for each row or token of the tile.
template <class Tile, class Instruction, int kBegin>
struct TileScales {
  static constexpr bool kInt8 = std::is_same_v<typename Instruction::Token, std::int8_t>;
  static constexpr bool kExpands = sizeof(typename Instruction::Token) == 2;
  static constexpr bool kFuses = requires { requires Instruction::kFuses; };
  static constexpr int kLength = kernel::detail::Run::kLength;
  using Sum = std::conditional_t<kInt8, int, float>;
  using Total = std::conditional_t<kInt8, std::int64_t, float>;

  static constexpr int kThreads = kernel::detail::Waves<Tile, Instruction>::kThreads;
  static_assert(Tile::kM <= kThreads && Tile::kN <= kThreads, "a thread loads one row's scale: use more waves");

  static constexpr int kRowScales = kBegin;
  static constexpr int kRowReciprocals = kRowScales + 4 * Tile::kM;
  static constexpr int kRowFactors = kRowReciprocals + (kExpands ? 4 * Tile::kM : 0);
  static constexpr int kTokenScales = kRowFactors + (kFuses ? 2 * Tile::kM : 0);
  static constexpr int kRowSums = kTokenScales + (kExpands ? 0 : 4 * Tile::kN);
  static constexpr int kZeroPoints = kRowSums + (kInt8 ? 8 * Tile::kM : 0);
  static constexpr int kEnd = kZeroPoints + (kInt8 ? 4 * Tile::kN : 0);

  /// What a thread has fetched for a row of the tile.
  struct Row {
    float scale;
    std::int64_t sum;
  };

  /// Thread i fetches for row i of the tile, which is `row_of(i)` of the weight. Only `store_row` waits for the loads.
  template <class RowOf>
  static HALFTILE_DEVICE Row fetch_row(const PackedWeight& a, RowOf row_of) {
    if (kernel::thread_index() >= Tile::kM) return {};
    const std::int64_t row = row_of(kernel::thread_index());
    return {reinterpret_cast<const float*>(a.data)[row],
            kInt8 ? reinterpret_cast<const std::int64_t*>(a.data + a.packing.row_sums)[row] : 0};
  }

  static HALFTILE_DEVICE void store_row(const PackedWeight& a, Row row) {
    const int i = kernel::thread_index();
    if (i >= Tile::kM) return;
    const bool has_groups = a.packing.groups > 1;
    // With groups it is a power of two, which only keeps expanded weights in range. f32 sums need none.
    kernel::store_shared(kRowScales + 4 * i, has_groups && !kExpands ? 1 : row.scale);
    const auto reciprocal = kernel::bit_cast<float>((254U << 23) - kernel::bit_cast<std::uint32_t>(row.scale));
    if constexpr (kExpands) kernel::store_shared(kRowReciprocals + 4 * i, has_groups ? reciprocal : 1.0F);
    if constexpr (kFuses) {
      kernel::store_shared(kRowFactors + 2 * ScaleRecord::index(i),
                           FusedExpansion<typename Instruction::Token>::factor(reciprocal));
    }
    if constexpr (kInt8) kernel::store_shared(kRowSums + 8 * i, row.sum);
  }

  /// Thread i loads for column i of the tile, which is `col_of(i)` of the tokens.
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

  static HALFTILE_DEVICE void apply(kernel::Position at, bool down, const Total (&totals)[kLength], bool is_fused,
                                    float (&values)[kLength]) {
    const float unit = is_fused ? 1 / FusedExpansion<typename Instruction::Token>::kGain : 1 / Instruction::kGain;
    HALFTILE_UNROLL
    for (int i = 0; i < kLength; ++i) {
      values[i] = static_cast<float>(totals[i]) * unit *
                  kernel::load_shared<float>(kRowScales + 4 * (down ? at.row + i : at.row));
      if constexpr (!kExpands) values[i] *= kernel::load_shared<float>(kTokenScales + 4 * (down ? at.col : at.col + i));
    }
  }
};

}  // namespace halftile::gpu::inline HALFTILE_TARGET
