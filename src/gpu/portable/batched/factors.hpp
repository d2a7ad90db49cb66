// The main loops of the batched kernel: one for 16-bit weights and one for quantised ones.
//
// A tile of A has two halves, each with a loader of its own. With a gate they are the same rows of two weights, and
// else successive rows of one. A wave's rows lie in one half, so it multiplies as if there were no other.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include <halftile/kernel/matmul.hpp>

#include "gpu/portable/quantized/scales.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

/// Where a block's operands lie.
struct Sources {
  const void* a[2];
  std::int64_t row[2];
  const void* b;
  std::int64_t col;
  std::int64_t end_col;
};

template <class Loader>
struct HalvesLoader {
  using Half = typename Loader::Tile;

  struct Tile {
    static constexpr int kBytes = 2 * Half::kBytes;

    int base;

    [[nodiscard]] HALFTILE_DEVICE Half half(int index) const { return {base + index * Half::kBytes}; }
  };

  HALFTILE_DEVICE void start(Tile tile) {
    upper.start(tile.half(0));
    lower.start(tile.half(1));
  }
  HALFTILE_DEVICE void finish(Tile tile) {
    upper.finish(tile.half(0));
    lower.finish(tile.half(1));
  }

  Loader upper;
  Loader lower;
};

/// What both main loops are made of.
template <class Tile, class Instruction, class LoaderA, class LoaderB>
struct HalvesLoop {
  static constexpr int kHalf = Tile::kM / 2;
  using Waves = kernel::detail::Waves<Tile, Instruction>;
  using Pipeline = kernel::detail::Pipeline<Tile::kStages, HalvesLoader<LoaderA>, LoaderB>;
  using Staged = kernel::detail::StagedAccumulators<Tile::kM, Tile::kN, Waves::kSlices>;
  static_assert(kHalf % Waves::kRows == 0, "a wave's rows must lie in one half of the tile: make kWavesM even");

  /// The stages, which the accumulators then overwrite.
  static constexpr int kBytes = std::max(Pipeline::kBytes, Staged::kBytes);

  /// Leaves the block's sums in `staged`. `operand(half of A's tile, its index)` gives what the instruction loads.
  template <class Prepare, class Operand>
  static HALFTILE_DEVICE void run(HalvesLoader<LoaderA> a, LoaderB b, int steps, const Staged& staged, Prepare prepare,
                                  Operand operand) {
    const kernel::detail::ThreadCoord coord = Waves::thread_coord();
    const int half = coord.wave_row / kHalf;
    const kernel::detail::ThreadCoord within{coord.lane, coord.wave_row % kHalf, coord.wave_col, coord.k_slice};
    typename Waves::Accumulators acc = {};
    Pipeline::run(a, b, steps, prepare, [&](int stage, int /*step*/) {
      Waves::multiply(acc, within, operand(Pipeline::tile_a(stage).half(half), half), Pipeline::tile_b(stage));
    });
    stage_accumulators<Waves>(acc, coord, staged);
  }
};

template <class Tile, class Instruction, kernel::Layout kLayoutA, kernel::Layout kLayoutB>
class FloatFactors {
  static constexpr int kThreads = kernel::detail::Waves<Tile, Instruction>::kThreads;
  using LoaderA = kernel::detail::TileLoader<kLayoutA, Tile::kM / 2, Tile::kK, kThreads>;
  using LoaderB = kernel::detail::TileLoader<kLayoutB, Tile::kN, Tile::kK, kThreads>;

 public:
  using Loop = HalvesLoop<Tile, Instruction, LoaderA, LoaderB>;
  static constexpr int kSharedBytes = Loop::kBytes;

  explicit FloatFactors(const detail::Problem& problem) : a_(problem.a), tokens_(problem.b.transposed()) {}

  [[nodiscard]] HALFTILE_DEVICE const void* a() const { return a_.data; }
  [[nodiscard]] HALFTILE_DEVICE const void* b() const { return tokens_.data; }

  HALFTILE_DEVICE void multiply(const Sources& sources, const typename Loop::Staged& staged) const {
    const auto half = [&](int index) {
      ConstMatrixView view = a_;
      view.data = sources.a[index];
      return LoaderA(view, sources.row[index], 0);
    };
    ConstMatrixView tokens = tokens_;
    tokens.data = sources.b;
    tokens.rows = sources.end_col;
    const auto steps = static_cast<int>(kernel::ceil_div(a_.cols, Tile::kK));
    Loop::run(
        {half(0), half(1)}, LoaderB(tokens, sources.col, 0), steps, staged, [] {},
        [](auto tile, int /*half*/) { return tile; });
  }

  HALFTILE_DEVICE void read(const typename Loop::Staged& staged, kernel::Position at, bool /*down*/,
                            kernel::detail::Run::Values& values) const {
    staged.read(at, values);
  }

 private:
  ConstMatrixView a_;
  ConstMatrixView tokens_;
};

template <class Tile, class Instruction>
class QuantizedFactors {
  static constexpr int kThreads = kernel::detail::Waves<Tile, Instruction>::kThreads;
  using Token = typename Instruction::Token;
  using TileA =
      WeightTile<Instruction::kCode, Instruction::kSparse, !std::is_same_v<Token, std::int8_t>, Tile::kM / 2, Tile::kK>;
  using LoaderA = WeightLoader<TileA, kThreads>;
  using LoaderB = TokenLoader<Token, Tile::kN, Tile::kK, kThreads>;

 public:
  using Loop = HalvesLoop<Tile, Instruction, LoaderA, LoaderB>;

 private:
  using Scales = TileScales<Tile, Instruction, Loop::kBytes>;

 public:
  static constexpr int kSharedBytes = Scales::kEnd;

  explicit QuantizedFactors(const detail::Problem& problem) : a_(problem.weight()), b_(problem), rows_(problem.m()) {}

  [[nodiscard]] HALFTILE_DEVICE const void* a() const { return a_.data; }
  [[nodiscard]] HALFTILE_DEVICE const void* b() const { return b_.words.data; }

  HALFTILE_DEVICE void multiply(const Sources& sources, const typename Loop::Staged& staged) const {
    PackedWeight upper = a_;
    PackedWeight lower = a_;
    upper.data = static_cast<const std::byte*>(sources.a[0]);
    lower.data = static_cast<const std::byte*>(sources.a[1]);
    Tokens tokens = b_;
    tokens.words.data = sources.b;
    tokens.words.rows = sources.end_col;
    const auto load_scales = [&] {
      const bool is_lower = kernel::thread_index() >= Loop::kHalf;
      PackedWeight own = upper;
      if (is_lower) own.data = lower.data;
      const std::int64_t first = is_lower ? sources.row[1] : sources.row[0];
      const auto row_of = [&](int i) { return first + i % Loop::kHalf < rows_ ? first + i % Loop::kHalf : first; };
      Scales::store_row(own, Scales::fetch_row(own, row_of));
      Scales::load_token(b_, [&](int i) { return sources.col + i < sources.end_col ? sources.col + i : sources.col; });
    };
    const auto steps = static_cast<int>(kernel::ceil_div(a_.packing.blocks_across, Tile::kK / CodeBlock::kSide));
    Loop::run({LoaderA(upper, sources.row[0], 0), LoaderA(lower, sources.row[1], 0)}, LoaderB(tokens, sources.col, 0),
              steps, staged, load_scales, [&](TileA tile, int half) {
                return WeightStep<TileA>{tile, a_, Scales::kRowReciprocals + 4 * half * Loop::kHalf};
              });
  }

  HALFTILE_DEVICE void read(const typename Loop::Staged& staged, kernel::Position at, bool down,
                            kernel::detail::Run::Values& values) const {
    constexpr int kLength = kernel::detail::Run::kLength;
    typename Scales::Sum sums[kLength];
    staged.read(at, sums);
    typename Scales::Total totals[kLength];
    HALFTILE_UNROLL
    for (int i = 0; i < kLength; ++i) totals[i] = sums[i];
    Scales::subtract_zero_points(b_, at, down, totals);
    Scales::apply(at, down, totals, /*is_fused=*/false, values);
  }

 private:
  PackedWeight a_;
  Tokens b_;
  std::int64_t rows_;
};

}  // namespace halftile::gpu::inline HALFTILE_TARGET
