// The portable matmul kernel: one main loop for every wave-level matrix instruction.
//
// d = epilogue(a · b), with 16-bit operands and f32 accumulators, which the epilogue rounds once. The order of
// additions depends only on the policies and `splits`, so reruns give the same bits.
//
//   Tile         kM, kN, kK: one block's part of d, and its step along K.
//                kWavesM, kWavesN: how its waves share that part.   kStages: the steps that shared memory holds.
//                kWavesK, which is optional: how many such groups of waves divide each step among them.
//   Instruction  kLanes, kM, kN, kK, kSparse;  FragmentA, FragmentB, and an Accumulator of kSums floats a lane;
//                load_a, load_b, multiply;  position(lane, i) of accumulator i in the instruction's result.
//   Order        size() and at(index), as SnakeOrder.
//   Epilogue     a FusedEpilogue.
#pragma once

#include <cstddef>
#include <cstdint>

#include <halftile/kernel/arrival.hpp>
#include <halftile/kernel/epilogue.hpp>
#include <halftile/kernel/main_loop.hpp>
#include <halftile/kernel/shared_tile.hpp>
#include <halftile/kernel/tile_order.hpp>

#if defined(HALFTILE_CDNA)
#include <halftile/kernel/transposing_loader.hpp>
#endif

namespace halftile::kernel::inline HALFTILE_TARGET {

template <class Tile, class Instruction, Layout kLayoutA, Layout kLayoutB, class Order = SnakeOrder,
          class Epilogue = FusedEpilogue<>>
struct Matmul {
  static constexpr int kThreads = detail::Waves<Tile, Instruction>::kThreads;

  /// M x K and K x N, with their lines aligned to 16 bytes. On AMD, all of a line's last 16 bytes are read. If `a` is
  /// packed, its strides are not used.
  ConstMatrixView a;
  ConstMatrixView b;
  Order order;
  Epilogue epilogue;
  /// Split-K: this many blocks share the K of each tile, and reduce through `scratch_bytes(...)` of aligned memory.
  int splits = 1;
  std::byte* scratch = nullptr;
#if defined(HALFTILE_CDNA)
  /// HIP limits a grid to 2^32 - 1 threads. A larger `grid()` is launched in parts, each told of its first block here.
  int first_block = 0;
#else
  static constexpr int first_block = 0;  // NOLINT(readability-identifier-naming): a member on CDNA.
#endif

 private:
  using LoaderA = detail::TileLoader<kLayoutA, Tile::kM, Tile::kK, kThreads>;
  using LoaderB = detail::TileLoader<kLayoutB, Tile::kN, Tile::kK, kThreads>;
  using Pipeline = detail::Pipeline<Tile::kStages, LoaderA, LoaderB>;
  using Waves = detail::Waves<Tile, Instruction>;
  using Accumulators = typename Waves::Accumulators;
  using ThreadCoord = detail::ThreadCoord;

  static constexpr int kPartialFloats = Tile::kM * Tile::kN * Waves::kSlices;

  // Whether a block loops over tiles. On CDNA, what the compiler hoists out of that loop costs 60 vector registers and
  // spills scalar ones.
  static constexpr bool kPersistent = Instruction::kLanes != 64;

  // The epilogue reuses the stages to stage the accumulators: all at once if they fit, else a row of waves at a time.
  template <int kRows>
  using Staged = detail::StagedAccumulators<kRows, Tile::kN, Waves::kSlices>;
  static constexpr int kStagedRows = Staged<Tile::kM>::kBytes <= Pipeline::kBytes ? Tile::kM : Waves::kRows;

  static_assert(Instruction::kSparse == (kLayoutA == Layout::packed) && kLayoutB != Layout::packed,
                "a sparse instruction goes with a packed A, and B is always dense");
  static_assert(kLayoutA != Layout::strided && kLayoutB != Layout::strided, "one stride of each operand must be 1");
  static_assert(Staged<kStagedRows>::kBytes <= Pipeline::kBytes,
                "the accumulators do not fit where the stages were: raise kStages, kK or kWavesM");

 public:
  static constexpr int kSharedBytes = Pipeline::kBytes;

  static constexpr std::size_t scratch_bytes(int tiles, int splits) {
    return splits == 1 ? 0 : tiles * (sizeof(float) * splits * kPartialFloats + sizeof(std::uint64_t));
  }

  /// One block for each split of each tile. Except on CDNA, fewer blocks work too.
  [[nodiscard]] Grid grid() const { return {order.size() * splits, kSharedBytes}; }

  HALFTILE_DEVICE void operator()() const {
    const ThreadCoord coord = Waves::thread_coord();
    for (int work = first_block + block_index(); work < order.size() * splits; work += block_count()) {
      const Position tile = order.at(work / splits);
      const std::int64_t row = std::int64_t{tile.row} * Tile::kM;
      const std::int64_t col = std::int64_t{tile.col} * Tile::kN;
      Accumulators acc = {};
      main_loop(acc, coord, row, col, work);
      if (splits == 1 || reduce_split_k(acc, work)) run_epilogue(acc, coord, row, col);
      if constexpr (!kPersistent) break;
      barrier();  // The next tile's copies overwrite the staged accumulators.
    }
  }

 private:
  HALFTILE_DEVICE void main_loop(Accumulators& acc, ThreadCoord coord, std::int64_t row, std::int64_t col,
                                 int work) const {
    const auto steps = detail::Steps::of(static_cast<int>(ceil_div(a.cols, Tile::kK)), work % splits, splits);
    LoaderA loader_a(a, row, std::int64_t{steps.first} * Tile::kK);
    LoaderB loader_b(b.transposed(), col, std::int64_t{steps.first} * Tile::kK);
    Pipeline::run(
        loader_a, loader_b, steps.count,
        [&] {
          if (splits > 1) arrival(work).prepare();
        },
        [&](int stage, int /*step*/) {
          Waves::multiply(acc, coord, Pipeline::tile_a(stage), Pipeline::tile_b(stage));
        });
  }

  /// Scratch holds the partial accumulators of each split, then a counter for each tile.
  [[nodiscard]] HALFTILE_DEVICE float* partial(int work) const {
    return reinterpret_cast<float*>(scratch) + std::int64_t{work} * kPartialFloats;
  }
  [[nodiscard]] HALFTILE_DEVICE detail::ArrivalCounter arrival(int work) const {
    return detail::ArrivalCounter(reinterpret_cast<std::uint64_t*>(partial(order.size() * splits)) + work / splits);
  }

  /// The last of a tile's blocks to finish adds up all the splits, in a fixed order, and returns true.
  HALFTILE_DEVICE bool reduce_split_k(Accumulators& acc, int work) const {
    float* mine = partial(work) + thread_index();
    Waves::for_each_accumulator(acc, 0, [&](float& value, int index, Position) {
      mine[index * kThreads] = value;
      value = 0;
    });
    if (!arrival(work).is_last_of(splits, 0)) return false;
    for (int split = 0; split < splits; ++split) {
      const float* theirs = partial(work / splits * splits + split) + thread_index();
      Waves::for_each_accumulator(acc, 0,
                                  [&](float& value, int index, Position) { value += theirs[index * kThreads]; });
    }
    return true;
  }

  HALFTILE_DEVICE void run_epilogue(Accumulators& acc, ThreadCoord coord, std::int64_t row, std::int64_t col) const {
    const Staged<kStagedRows> staged(epilogue.runs_down());
    const auto read_run = [&](Position at, detail::Run::Values& values) { staged.read(at, values); };
    HALFTILE_NO_UNROLL
    for (int top = 0; top < Tile::kM; top += kStagedRows) {
      barrier();  // Nobody still reads the stages, or the rows staged before.
      if (coord.wave_row / kStagedRows == top / kStagedRows) {
        Waves::for_each_accumulator(acc, coord.lane, [&](float& value, int, Position at) {
          store_shared(staged.offset(coord.k_slice, {coord.wave_row - top + at.row, coord.wave_col + at.col}), value);
        });
      }
      barrier();
      epilogue.template finish_tile<kThreads>(row + top, col, {kStagedRows, Tile::kN}, thread_index(), read_run);
    }
  }
};

}  // namespace halftile::kernel::inline HALFTILE_TARGET
