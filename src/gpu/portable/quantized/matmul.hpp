// The portable kernel for quantised weights: d = epilogue((a · b) * row scale * token scale).
//
// With 16-bit activations, codes are expanded in registers (expansion.hpp) and summed in f32. int8 by int8 is summed
// exactly: in 32 bits by a block, which must have at most kMaxInt8Depth of K, and in 64 between blocks. fp8 by fp8 is
// promoted to f32 every 128 of K. The order of additions depends only on the policies and `splits`.
//
// The policies are those of kernel::Matmul, but an instruction loads from a `WeightStep` and a `TokenTile`. It also has
//
//   kCode   the weight's type.        Token   the activations' type: Half, BFloat16, int8_t or Float8.
//   kGain   the power of two by which its sums are too large.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <halftile/kernel/arrival.hpp>
#include <halftile/kernel/main_loop.hpp>

#include "gpu/portable/quantized/scales.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

template <class Tile, class Instruction>
struct QuantizedMatmul {
  static constexpr int kThreads = kernel::detail::Waves<Tile, Instruction>::kThreads;

  PackedWeight a;
  Tokens b;
  kernel::SnakeOrder order;
  kernel::FusedEpilogue<> epilogue;
  /// Split-K: this many blocks share the K of each tile, and reduce through `scratch_bytes(...)` of aligned memory.
  int splits;
  std::byte* scratch;
  /// There is a block for each split of each tile, but they may come in several launches.
  int first_block = 0;

 private:
  using Token = typename Instruction::Token;
  static constexpr bool kInt8 = std::is_same_v<Token, std::int8_t>;

  using Position = kernel::Position;
  using Run = kernel::detail::Run;
  using Waves = kernel::detail::Waves<Tile, Instruction>;
  using TileA = WeightTile<Instruction::kCode, Instruction::kSparse, !kInt8, Tile::kM, Tile::kK>;
  using LoaderA = WeightLoader<TileA, kThreads>;
  using LoaderB = TokenLoader<Token, Tile::kN, Tile::kK, kThreads>;
  using Pipeline = kernel::detail::Pipeline<Tile::kStages, LoaderA, LoaderB>;
  using Staged = kernel::detail::StagedAccumulators<Tile::kM, Tile::kN, Waves::kSlices>;
  // Shared memory holds the stages, which the accumulators then overwrite, and after them the scales.
  using Scales = TileScales<Tile, Instruction, std::max(Pipeline::kBytes, Staged::kBytes)>;
  using Sum = typename Scales::Sum;
  using Total = typename Scales::Total;

 public:
  static constexpr int kSharedBytes = Scales::kEnd;

  static constexpr std::size_t scratch_bytes(int tiles, int splits) {
    return splits == 1 ? 0 : tiles * (sizeof(Sum) * splits * Tile::kM * Tile::kN + sizeof(std::uint64_t));
  }

  HALFTILE_DEVICE void operator()() const {
    const int work = first_block + kernel::block_index();
    const Position tile = order.at(work / splits);
    const std::int64_t row = std::int64_t{tile.row} * Tile::kM;
    const std::int64_t col = std::int64_t{tile.col} * Tile::kN;
    const Staged staged(epilogue.runs_down());
    multiply(staged, row, col, work);

    const auto for_each_run = [&](auto visit) {
      epilogue.template for_each_run<kThreads>(row, col, {Tile::kM, Tile::kN}, kernel::thread_index(), visit);
    };
    if (splits > 1) {
      for_each_run([&](Position at, const Run&) { save_partial(staged, work, at); });
      if (!arrival(work).is_last_of(splits, 0)) return;
    }
    for_each_run([&](Position at, const Run& run) {
      Total totals[Run::kLength];
      add_up(staged, work, at, totals);
      finish(at, run, totals);
    });
  }

 private:
  /// Leaves the block's sums in `staged`.
  HALFTILE_DEVICE void multiply(const Staged& staged, std::int64_t row, std::int64_t col, int work) const {
    const auto all_steps = static_cast<int>(kernel::ceil_div(a.packing.blocks_across, Tile::kK / CodeBlock::kSide));
    const auto steps = kernel::detail::Steps::of(all_steps, work % splits, splits);
    const kernel::detail::ThreadCoord coord = Waves::thread_coord();
    LoaderA loader_a(a, row, steps.first);
    LoaderB loader_b(b, col, steps.first);
    typename Waves::Accumulators acc = {};
    Pipeline::run(
        loader_a, loader_b, steps.count,
        [&] {
          Scales::load_row(a, [&](int i) { return row + i < epilogue.terms().d.rows ? row + i : row; });
          Scales::load_token(b, [&](int i) { return col + i < epilogue.terms().d.cols ? col + i : col; });
          if (splits > 1) arrival(work).prepare();
        },
        [&](int stage, int step) {
          const auto first_unit = static_cast<unsigned>(steps.first + step) * (Tile::kK / PackedWeight::kUnit);
          const WeightStep<TileA> weights{Pipeline::tile_a(stage), a, first_unit, Scales::kRowReciprocals};
          Waves::multiply(acc, coord, weights, Pipeline::tile_b(stage));
        });
    stage_accumulators<Waves>(acc, coord, staged);
  }

  /// Scratch holds a tile of partial sums for each block, in runs, then a counter for each tile.
  [[nodiscard]] HALFTILE_DEVICE kernel::Chunk<Sum>* partial(int work, Position at) const {
    const int index = epilogue.runs_down() ? at.col * Tile::kM + at.row : at.row * Tile::kN + at.col;
    return reinterpret_cast<kernel::Chunk<Sum>*>(scratch) + std::int64_t{work} * (Tile::kM * Tile::kN / 4) + index / 4;
  }
  [[nodiscard]] HALFTILE_DEVICE kernel::detail::ArrivalCounter arrival(int work) const {
    auto* counters = reinterpret_cast<std::uint64_t*>(partial(order.size() * splits, {0, 0}));
    return kernel::detail::ArrivalCounter(counters + work / splits);
  }

  HALFTILE_DEVICE void save_partial(const Staged& staged, int work, Position at) const {
    Sum sums[Run::kLength];
    staged.read(at, sums);
    partial(work, at)[0] = {{sums[0], sums[1], sums[2], sums[3]}};
    partial(work, at)[1] = {{sums[4], sums[5], sums[6], sums[7]}};
  }

  /// A run's sums over all of K, with the splits in a fixed order.
  HALFTILE_DEVICE void add_up(const Staged& staged, int work, Position at, Total (&totals)[Run::kLength]) const {
    Sum sums[Run::kLength] = {};
    if (splits == 1) staged.read(at, sums);
    HALFTILE_UNROLL
    for (int i = 0; i < Run::kLength; ++i) totals[i] = sums[i];
    if (splits == 1) return;
    for (int split = 0; split < splits; ++split) {
      const kernel::Chunk<Sum>* theirs = partial(work / splits * splits + split, at);
      const kernel::Chunk<Sum> halves[2] = {theirs[0], theirs[1]};
      HALFTILE_UNROLL
      for (int i = 0; i < Run::kLength; ++i) totals[i] += halves[i / 4].items[i % 4];
    }
  }

  HALFTILE_DEVICE void finish(Position at, const Run& run, Total (&totals)[Run::kLength]) const {
    Scales::subtract_zero_points(b, at, run.down, totals);
    if constexpr (kInt8) {
      if (const MatrixView& d = epilogue.terms().d; d.dtype == DType::i32) {
        int* first = kernel::address<int>(d, run.row, run.col);
        HALFTILE_UNROLL
        for (int i = 0; i < Run::kLength; ++i) {
          if (i < run.count) first[i * run.stride(d)] = static_cast<int>(totals[i]);
        }
        return;
      }
    }
    Run::Values values;
    Scales::apply(at, run.down, totals, values);
    epilogue.finish(run, values);
  }
};

}  // namespace halftile::gpu::inline HALFTILE_TARGET
