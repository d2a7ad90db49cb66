// A consumer's side of the tiled kernel's usual epilogue. It works on its accumulators in registers, finds the addend
// in its boxes and leaves the results there. So it never waits for global memory, and starts its next tile while the
// last is still being stored.
#pragma once

#include <cstdint>

#include "gpu/hopper/epilogue/box_buffers.cuh"
#include "gpu/hopper/epilogue/swizzled_box.cuh"
#include "gpu/hopper/schedulers.cuh"

namespace halftile::gpu::hopper {

template <Variant kVariant>
class BoxEpilogue {
  using T = Element<kVariant.result>;
  static constexpr int kBoxCols = tiled::kBoxCols;
  static constexpr int kBlocks = tiled::consumer_blocks(kVariant.rows);
  static constexpr int kMaxCols = round_up(kVariant.max_cols, kBoxCols);
  static constexpr int kBoxesAcross = kMaxCols / kBoxCols;
  static constexpr int kBoxValues = kBoxCols / 2;  ///< Of one thread.
  static_assert(kBlocks == 1 || kMaxCols == kVariant.max_cols, "a second block of accumulators must start a box");
  using Buffers = BoxBuffers<tiled::consumers(kVariant.rows)>;
  using Formula = kernel::detail::EpilogueFormula<>;

 public:
  BoxEpilogue(const detail::EpilogueTerms& terms, bool column_major)
      : formula_{terms.alpha, terms.beta, terms.activation},
        column_major_(column_major),
        has_addend_(terms.addend.data != nullptr),
        bias_by_columns_(terms.bias.data != nullptr && terms.bias.col_stride != 0),
        bias_(bias_by_columns_ ? terms.bias.transposed() : terms.bias) {}

  /// The bias of a thread's two rows in each block, or else of a lane's two columns in each box; zeros if there is
  /// none. It is loaded before the main loop, to hide the wait.
  struct Bias {
    std::uint32_t pairs[kBoxesAcross];
  };

  /// A member of a batch has its bias `offset` bytes from the first's.
  [[nodiscard]] HALFTILE_DEVICE Bias load_bias(ConsumerTile tile, std::int64_t offset = 0) const {
    Bias result{};
    if (bias_.data == nullptr) return result;
    const int first = bias_by_columns_ ? tile.corner.col + 2 * lane_index() : tile.corner.row + accumulator_row();
    HALFTILE_UNROLL
    for (int i = 0; i < 2 * kBoxesAcross; ++i) {
      if (i == 2 * kBlocks && !bias_by_columns_) break;
      const int at =
          min(first + i / 2 * kBoxCols + i % 2 * (bias_by_columns_ ? 1 : 8), static_cast<int>(bias_.rows) - 1);
      const std::uint32_t bits = *moved(kernel::address<std::uint16_t>(bias_, at, 0), offset);
      result.pairs[i / 2] |= bits << (i % 2 * 16);
    }
    return result;
  }

  /// Call it once the boxes are ready.
  template <class Scale>
  HALFTILE_DEVICE void write(int consumer, ConsumerTile tile, Bias bias, const Scale& scale) const {
    with_constant<0, 1>(column_major_, [&](auto column_major) HALFTILE_INLINE_LAMBDA {
      using Box = SwizzledBox<T, decltype(column_major)::value == 1>;
      if (formula_.function != Activation::none || bias_by_columns_)
        return write_in_a_loop<Box>(consumer, tile, bias, scale);
      if (has_addend_) return write_unrolled<Box, true>(consumer, tile, bias, scale);
      return write_unrolled<Box, false>(consumer, tile, bias, scale);
    });
  }

 private:
  template <int kFirst, int kCount, class Scale>
  HALFTILE_DEVICE void read_scaled(float (&values)[kCount], const Scale& scale) const {
    unrolled<kCount>([&](auto i) { values[i] = read_accumulator<kFirst + decltype(i)::value>(); });
    scale(values, 2 * kFirst / kMaxCols, 2 * kFirst % kMaxCols);
    HALFTILE_UNROLL
    for (float& value : values) value = formula_.scale(value);
  }

  template <int kCount, class Take>
  static HALFTILE_DEVICE void take_row_bias(std::uint32_t pair, Take take) {
    HALFTILE_UNROLL
    for (int i = 0; i < kCount; ++i) take(i, kernel::unpack_pair<T>(pair, i / 2 % 2));
  }

  template <class Take>
  static HALFTILE_DEVICE void take_column_bias(Bias bias, int box_across, Take take) {
    std::uint32_t own = bias.pairs[0];
    HALFTILE_UNROLL
    for (int box = 1; box < kBoxesAcross; ++box) own = box_across == box ? bias.pairs[box] : own;
    HALFTILE_UNROLL
    for (int i = 0; i < kBoxValues; i += 4) {
      const std::uint32_t pair = kernel::shuffle(own, i + lane_index() % 4);
      HALFTILE_UNROLL
      for (int j = 0; j < 4; ++j) take(i + j, kernel::unpack_pair<T>(pair, j % 2));
    }
  }

  /// In straight code, half a box at a time, which is what the registers have room for.
  template <class Box, bool kHasAddend, class Scale>
  HALFTILE_DEVICE void write_unrolled(int consumer, ConsumerTile tile, Bias bias, const Scale& scale) const {
    constexpr int kValues = kBoxValues / 2;
    const Formula formula{formula_.alpha, formula_.beta, Activation::none};
    const int first = Box::first_matrices();
    int box = 0;
    unrolled<kBlocks * kBoxesAcross>([&](auto index) {
      constexpr int kIndex = decltype(index)::value;
      if (kIndex % kBoxesAcross * kBoxCols >= tile.cols) return;
      unrolled<2>([&](auto half) {
        float values[kValues];
        read_scaled<kIndex * kBoxValues + decltype(half)::value * kValues>(values, scale);
        const Box place{Buffers::box(consumer, box), half * kBoxCols / 2, first};
        formula.finish(
            values,
            [&](auto add) {
              if constexpr (kHasAddend) place.template load<kValues>(add);
            },
            [&](auto add) { take_row_bias<kValues>(bias.pairs[kIndex / kBoxesAcross], add); });
        place.store(values);
      });
      Buffers::hand_over(consumer, box++);
    });
  }

  /// A loop, so that the activations' code is emitted once. Each turn takes a whole box, which outweighs its branches.
  template <class Box, class Scale>
  HALFTILE_DEVICE void write_in_a_loop(int consumer, ConsumerTile tile, Bias bias, const Scale& scale) const {
    constexpr int kLastBox = kBlocks * kBoxesAcross - 1;
    const int first = Box::first_matrices();
    float values[kBoxValues];
    read_scaled<0>(values, scale);
    HALFTILE_NO_UNROLL
    for (int box = 0, row_start = 0, across = 0;; ++box) {
      const Box place{Buffers::box(consumer, box), 0, first};
      formula_.finish(
          values,
          [&](auto add) {
            if (has_addend_) place.template load<kBoxValues>(add);
          },
          [&](auto add) {
            if (bias_by_columns_) return take_column_bias(bias, across, add);
            if (bias_.data != nullptr)
              take_row_bias<kBoxValues>(row_start == 0 ? bias.pairs[0] : bias.pairs[kBlocks - 1], add);
          });
      place.store(values);
      Buffers::hand_over(consumer, box);
      if (++across * kBoxCols >= tile.cols) {
        across = 0;
        row_start += kBoxesAcross;
        if (row_start == kBlocks * kBoxesAcross) break;
      }
      with_constant<(kLastBox > 0 ? 1 : 0), kLastBox>(
          row_start + across, [&](auto index) { read_scaled<decltype(index)::value * kBoxValues>(values, scale); });
    }
    // Beside two blocks of accumulators, the values fit only in the first box's registers, which this frees for them.
    // No other kernel may do so: a write outside `wgmma` serialises a main loop that leaves a step in flight (C7515).
    if constexpr (kBlocks > 1) unrolled<kBoxValues>([&](auto i) { write_accumulator<decltype(i)::value>(values[i]); });
  }

  Formula formula_;
  bool column_major_;
  bool has_addend_;
  bool bias_by_columns_;
  ConstMatrixView bias_;  ///< As one column.
};

}  // namespace halftile::gpu::hopper
