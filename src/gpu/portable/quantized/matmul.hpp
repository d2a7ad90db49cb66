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
//
// and may have `kFuses`, if it also loads from a `FusedWeightStep`, and `kOrdersStep`, if it has a `multiply_step`.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <halftile/kernel/arrival.hpp>
#include <halftile/kernel/main_loop.hpp>

#include "gpu/portable/quantized/feeder.hpp"
#include "gpu/portable/quantized/scales.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

template <class Tile, class Instruction>
struct QuantizedMatmul {
  /// The threads that multiply come first.
  static constexpr int kConsumers = kernel::detail::Waves<Tile, Instruction>::kThreads;
  static constexpr int kProducers = Tile::kProducerWaves * kernel::kWaveLanes;
  static constexpr int kThreads = kConsumers + kProducers;

  PackedWeight a;
  Tokens b;
  kernel::SnakeOrder order;
  kernel::FusedEpilogue<> epilogue;
  /// Split-K: this many blocks share the K of each tile, and reduce through `scratch_bytes(...)` of aligned memory.
  kernel::detail::Divisor splits;
  std::byte* scratch;
  /// There is a block for each split of each tile, but they may come in several launches.
  int first_block = 0;

 private:
  using Token = typename Instruction::Token;
  static constexpr bool kInt8 = std::is_same_v<Token, std::int8_t>;
  static constexpr bool kOrdersStep = requires { requires Instruction::kOrdersStep; };

  using Position = kernel::Position;
  using Run = kernel::detail::Run;
  using Waves = kernel::detail::Waves<Tile, Instruction>;
  using TileA = WeightTile<Instruction::kCode, Instruction::kSparse, !kInt8, Tile::kM, Tile::kK>;
  static constexpr int kCopiers = kProducers > 0 ? kProducers : kConsumers;
  static_assert(kConsumers % kCopiers == 0, "a loader finds a producer's place as its index modulo their number");
  using Feed = Feeder<WeightLoader<TileA, kCopiers>, TokenLoader<Token, Tile::kN, Tile::kK, kCopiers>, Tile::kStages,
                      (kProducers > 0)>;
  using Steps = kernel::detail::Steps;
  using Staged = kernel::detail::StagedAccumulators<Tile::kM, Tile::kN, Waves::kSlices>;
  // Shared memory holds the stages, which the accumulators then overwrite, and after them the scales.
  using Scales = TileScales<Tile, Instruction, std::max(Feed::kBytes, Staged::kBytes)>;
  using Sum = typename Scales::Sum;
  using Total = typename Scales::Total;

 public:
  static constexpr int kSharedBytes = Scales::kEnd;

  static constexpr std::size_t scratch_bytes(int tiles, int splits) {
    return splits == 1 ? 0 : tiles * (sizeof(Sum) * splits * Tile::kM * Tile::kN + sizeof(std::uint64_t));
  }

  HALFTILE_DEVICE void operator()() const {
    const int work = first_block + kernel::block_index();
    const Position tile = order.at(tile_of(work));
    const std::int64_t row = std::int64_t{tile.row} * Tile::kM;
    const std::int64_t col = std::int64_t{tile.col} * Tile::kN;
    const Staged staged(epilogue.runs_down());
    const bool is_fused = multiply(staged, row, col, work);

    const auto for_each_run = [&](auto visit) {
      epilogue.template for_each_run<kThreads>(row, col, {Tile::kM, Tile::kN}, kernel::thread_index(), visit);
    };
    if (is_split()) {
      for_each_run([&](Position at, const Run&) { save_partial(staged, work, at); });
      if (!arrival(work).is_last_of(static_cast<int>(splits.value()), 0)) return;
    }
    for_each_run([&](Position at, const Run& run) {
      Total totals[Run::kLength];
      add_up(staged, work, at, totals);
      finish(at, run, totals, is_fused);
    });
  }

 private:
  [[nodiscard]] HALFTILE_DEVICE bool is_split() const { return splits.value() > 1; }
  [[nodiscard]] HALFTILE_DEVICE int tile_of(int work) const { return static_cast<int>(splits.quotient(work)); }

  /// As `Steps::of`, without a division: a block can load nothing before it.
  [[nodiscard]] HALFTILE_DEVICE Steps steps_of(int work) const {
    const auto all = kernel::ceil_div<unsigned>(a.blocks_across, TileA::kBlocks);
    const auto each = static_cast<int>(splits.quotient(all + splits.value() - 1));
    const int first = static_cast<int>(splits.remainder(work)) * each;
    return {first, kernel::detail::clamp(static_cast<int>(all) - first, each)};
  }

  /// Leaves the block's sums in `staged`, and says whether they are those of `FusedExpansion`.
  HALFTILE_DEVICE bool multiply(const Staged& staged, std::int64_t row, std::int64_t col, int work) const {
    const Steps steps = steps_of(work);
    const bool is_consumer = kProducers == 0 || kernel::thread_index() < kConsumers;
    typename Waves::Accumulators acc = {};
    bool is_fused = false;
    if constexpr (kProducers == 0) {
      is_fused = consume(Feed(a, row, b, col, steps), acc, row, col, work);
    } else {
      is_fused =
          is_consumer ? consume(IdleFeeder{}, acc, row, col, work) : produce(Feed(a, row, b, col, steps), steps.count);
    }
    // Of smaller blocks, the next kernel would put several on an idle SM.
    if (kProducers > 0) kernel::allow_next_kernel();
    stage_accumulators<Waves>(acc, Waves::thread_coord(), staged, is_consumer);
    return is_fused;
  }

  HALFTILE_DEVICE bool produce(Feed feeder, int steps) const {
    kernel::wait_for_earlier_kernels();
    const int misfits = misfits_of_fusing();
    feeder.fill();
    for_each_step(feeder, steps, [&](int step) { feeder.start(step); });
    return misfits == 0;
  }

  template <class AnyFeeder>
  HALFTILE_DEVICE bool consume(AnyFeeder feeder, typename Waves::Accumulators& acc, std::int64_t row, std::int64_t col,
                               int work) const {
    const MatrixView& d = epilogue.terms().d;
    kernel::wait_for_earlier_kernels();
    // These loads go first, or the first step would wait for them behind all the stages.
    const auto own_row = Scales::fetch_row(a, [&](int i) { return row + i < d.rows ? row + i : row; });
    const int misfits = misfits_of_fusing();
    feeder.fill();
    Scales::store_row(a, own_row);
    Scales::load_token(b, [&](int i) { return col + i < d.cols ? col + i : col; });
    if (is_split()) arrival(work).prepare();

    const auto run = [&](auto reader_of) {
      for_each_step(feeder, steps_of(work).count, [&](int step) {
        const kernel::detail::ThreadCoord coord = Waves::thread_coord();
        const auto weights = reader_of(Feed::weights(step));
        if constexpr (kOrdersStep) {
          Instruction::template multiply_step<Waves>(acc, coord, weights, Feed::tokens(step),
                                                     [&] { feeder.start(step); });
        } else {
          feeder.start(step);
          Waves::multiply(acc, coord, weights, Feed::tokens(step));
        }
      });
    };
    if constexpr (Scales::kFuses) {
      if (misfits == 0) {
        run([](TileA tile) { return FusedWeightStep<TileA>{tile, Scales::kRowFactors}; });
        return true;
      }
    }
    run([&](TileA tile) { return WeightStep<TileA>{tile, a, Scales::kRowReciprocals}; });
    return false;
  }

  /// `body(step)` must start the feeder.
  template <class AnyFeeder, class Body>
  static HALFTILE_DEVICE void for_each_step(AnyFeeder& feeder, int steps, Body body) {
    HALFTILE_NO_UNROLL
    for (int step = 0; step < steps; ++step) {
      feeder.wait();
      kernel::barrier();  // Every copy of this step has landed, and every wave is done with the step before.
      body(step);
      feeder.finish(step);
    }
  }

  /// 0 if `FusedExpansion` takes the weight. It is no bool, as making one would wait for the load.
  [[nodiscard]] HALFTILE_DEVICE int misfits_of_fusing() const {
    constexpr bool kHalf = std::is_same_v<Token, kernel::Half>;
    const ScaleRecord& record = a.packing.record;
    const bool is_usual = record.scale_dtype == (kHalf ? DType::f16 : DType::bf16) && !record.zero_points &&
                          !record.is_shared && !a.has_half_groups;
    if (!Scales::kFuses || !is_usual) return 1;
    return kHalf ? *reinterpret_cast<const int*>(a.data + a.packing.has_wide_rows) : 0;
  }

  /// Scratch holds a tile of partial sums for each block, in runs, then a counter for each tile.
  [[nodiscard]] HALFTILE_DEVICE kernel::Chunk<Sum>* partial(int work, Position at) const {
    const int index = epilogue.runs_down() ? at.col * Tile::kM + at.row : at.row * Tile::kN + at.col;
    return reinterpret_cast<kernel::Chunk<Sum>*>(scratch) + std::int64_t{work} * (Tile::kM * Tile::kN / 4) + index / 4;
  }
  [[nodiscard]] HALFTILE_DEVICE kernel::detail::ArrivalCounter arrival(int work) const {
    auto* counters = reinterpret_cast<std::uint64_t*>(partial(order.size() * static_cast<int>(splits.value()), {0, 0}));
    return kernel::detail::ArrivalCounter(counters + tile_of(work));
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
    if (!is_split()) staged.read(at, sums);
    HALFTILE_UNROLL
    for (int i = 0; i < Run::kLength; ++i) totals[i] = sums[i];
    if (!is_split()) return;
    const auto count = static_cast<int>(splits.value());
    for (int split = 0; split < count; ++split) {
      const kernel::Chunk<Sum>* theirs = partial(tile_of(work) * count + split, at);
      const kernel::Chunk<Sum> halves[2] = {theirs[0], theirs[1]};
      HALFTILE_UNROLL
      for (int i = 0; i < Run::kLength; ++i) totals[i] += halves[i / 4].items[i % 4];
    }
  }

  HALFTILE_DEVICE void finish(Position at, const Run& run, Total (&totals)[Run::kLength], bool is_fused) const {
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
    Scales::apply(at, run.down, totals, is_fused, values);
    epilogue.finish(run, values);
  }
};

}  // namespace halftile::gpu::inline HALFTILE_TARGET
