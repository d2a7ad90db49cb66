// A consumer's epilogue where each result needs two accumulators: a gate's two products, or two partial sums along K.
//
// A consumer with two blocks of rows holds both. With one block each, the consumers finish alternate boxes, and first
// send each other their accumulators for those. In f32 they take two boxes: the one that the results then go to, and
// its neighbour, which the other consumer finishes in a box of its own.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gpu/hopper/batched/plan.hpp"
#include "gpu/hopper/epilogue/box_buffers.cuh"
#include "gpu/hopper/epilogue/swizzled_box.cuh"

namespace halftile::gpu::hopper::batched {

/// The result is column-major, and there is no addend.
template <BatchedVariant kVariant>
class PairEpilogue {
  using T = Element<kVariant.result>;
  using Box = SwizzledBox<T, true>;
  using Buffers = BoxBuffers<kConsumers>;
  using Fragment = kernel::Chunk<float>;  ///< A thread's accumulators in 8 columns.
  static constexpr bool kHoldsBoth = tiled::consumer_blocks(kVariant.rows) == 2;
  static constexpr int kPieceCols = tiled::kBoxCols / 2;
  static constexpr int kPieces = ceil_div(kVariant.max_cols, kPieceCols);
  static constexpr int kValues = std::min(kPieceCols, kVariant.max_cols) / 2;
  static constexpr int kBarrier = 1;

 public:
  explicit PairEpilogue(const Problem& problem)
      : formula_{problem.epilogue.alpha, problem.epilogue.beta, problem.epilogue.activation},
        is_gated_(problem.batch.is_gated) {}

  /// Call it once the boxes are ready. `bias` is that of a thread's two rows.
  template <class Scale>
  HALFTILE_DEVICE void write(int consumer, int cols, std::uint32_t bias, const Scale& scale) const {
    const int first = Box::first_matrices();
    if constexpr (!kHoldsBoth) send(consumer, cols, scale, first);
    constexpr int kEvery = kHoldsBoth ? 1 : kConsumers;
    HALFTILE_NO_UNROLL
    for (int start = 0; start * tiled::kBoxCols < cols; start += kEvery) {
      const int box = start + (kHoldsBoth ? 0 : consumer);
      HALFTILE_NO_UNROLL
      for (int piece = 2 * box; piece < 2 * box + 2 && piece * kPieceCols < cols; ++piece) {
        float values[kValues];
        finish(consumer, piece, bias, scale, first, values);
        warp_barrier();  // The results overwrite what other lanes were sent.
        Box{Buffers::box(consumer, box), piece % 2 * kPieceCols, first}.store(values);
      }
      Buffers::hand_over(consumer, box);
    }
  }

 private:
  /// Calls `take(i, fragment)` for each scaled fragment of a piece, in one of this consumer's blocks.
  template <int kBlock, int kPiece, class Scale, class Take>
  static HALFTILE_DEVICE void read_own(const Scale& scale, Take take) {
    unrolled<kValues / 4>([&](auto i) {
      constexpr int kCol = kPiece * kPieceCols + 8 * decltype(i)::value;
      constexpr int kFirst = (kBlock * kVariant.max_cols + kCol) / 2;
      Fragment fragment{{read_accumulator<kFirst>(), read_accumulator<kFirst + 1>(), read_accumulator<kFirst + 2>(),
                         read_accumulator<kFirst + 3>()}};
      scale(fragment.items, kBlock, kCol);
      take(i, fragment);
    });
  }

  /// A lane's fragments of a piece go where it would store the rows of a box's matrices. So a warp keeps to its own
  /// part.
  static HALFTILE_DEVICE Box place_of(int receiver, int piece, int first) {
    return {Buffers::box(receiver, piece / 2 ^ piece % 2), 0, first};
  }

  template <class Scale>
  static HALFTILE_DEVICE void send(int consumer, int cols, const Scale& scale, int first) {
    named_barrier(kBarrier, kConsumers * kWarpgroupThreads);  // The other's boxes are ready too.
    unrolled<kPieces>([&](auto piece) {
      constexpr int kReceiver = decltype(piece)::value / 2 % 2;
      if (kReceiver == consumer || piece * kPieceCols >= cols) return;
      const Box place = place_of(kReceiver, piece, first);
      read_own<0, decltype(piece)::value>(
          scale, [&](int i, const Fragment& fragment) { kernel::store_shared(place.matrices(i), fragment); });
    });
    named_barrier(kBarrier, kConsumers * kWarpgroupThreads);
  }

  /// Calls `take(i, value)` for the first or second accumulators of a piece, wherever they are.
  template <int kPart, class Scale, class Take>
  static HALFTILE_DEVICE void read(int consumer, int piece, const Scale& scale, int first, Take take) {
    const auto take_fragment = [&](int i, const Fragment& fragment) {
      HALFTILE_UNROLL
      for (int j = 0; j < 4; ++j) take(4 * i + j, fragment.items[j]);
    };
    if (kHoldsBoth || consumer == kPart) {
      with_constant<0, kPieces - 1>(piece, [&](auto own) {
        constexpr int kPiece = decltype(own)::value;
        if constexpr (kHoldsBoth || kPiece / 2 % 2 == kPart)
          read_own<kHoldsBoth ? kPart : 0, kPiece>(scale, take_fragment);
      });
    } else {
      const Box place = place_of(consumer, piece, first);
      HALFTILE_UNROLL
      for (int i = 0; i < kValues / 4; ++i) take_fragment(i, kernel::load_shared<Fragment>(place.matrices(i)));
    }
  }

  template <class Scale>
  HALFTILE_DEVICE void finish(int consumer, int piece, std::uint32_t bias, const Scale& scale, int first,
                              float (&values)[kValues]) const {
    const bool is_gated = !kVariant.is_streaming() || is_gated_;
    read<0>(consumer, piece, scale, first, [&](int i, float value) { values[i] = value; });
    if (!is_gated) read<1>(consumer, piece, scale, first, [&](int i, float value) { values[i] += value; });
    HALFTILE_UNROLL
    for (float& value : values) value = formula_.scale(value);
    formula_.finish(
        values, [](auto /*add*/) {},
        [&](auto add) {
          HALFTILE_UNROLL
          for (int i = 0; i < kValues; ++i) add(i, kernel::unpack_pair<T>(bias, i / 2 % 2));
        });
    if (is_gated) read<1>(consumer, piece, scale, first, [&](int i, float value) { values[i] *= value; });
  }

  kernel::detail::EpilogueFormula<> formula_;
  bool is_gated_;
};

}  // namespace halftile::gpu::hopper::batched
