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

#include <halftile/kernel/arch/early_launch.hpp>
#include <halftile/kernel/arrival.hpp>
#include <halftile/kernel/epilogue.hpp>
#include <halftile/kernel/shared_tile.hpp>
#include <halftile/kernel/tile_order.hpp>

#if defined(HALFTILE_CDNA)
#include <halftile/kernel/transposing_loader.hpp>
#endif

namespace halftile::kernel::detail {

template <class Tile, class = int>
inline constexpr int kWavesAlongK = 1;
template <class Tile>
inline constexpr int kWavesAlongK<Tile, decltype(+Tile::kWavesK)> = Tile::kWavesK;

}  // namespace halftile::kernel::detail

namespace halftile::kernel::inline HALFTILE_TARGET {

template <class Tile, class Instruction, Layout kLayoutA, Layout kLayoutB, class Order = SnakeOrder,
          class Epilogue = FusedEpilogue<>>
struct Matmul {
  static constexpr int kThreads = Tile::kWavesM * Tile::kWavesN * detail::kWavesAlongK<Tile> * Instruction::kLanes;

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
  using TileA = typename LoaderA::Tile;
  using TileB = typename LoaderB::Tile;

  static constexpr int kWavesK = detail::kWavesAlongK<Tile>;
  static constexpr int kWaveDepth = Tile::kK / kWavesK;
  static constexpr int kWaveRows = Tile::kM / Tile::kWavesM;
  static constexpr int kWaveCols = Tile::kN / Tile::kWavesN;
  static constexpr int kFragmentsM = kWaveRows / Instruction::kM;
  static constexpr int kFragmentsN = kWaveCols / Instruction::kN;
  static constexpr int kPartialFloats = Tile::kM * Tile::kN * kWavesK;
  static constexpr int kStageBytes = TileA::kBytes + TileB::kBytes;

  // Whether a block loops over tiles. On CDNA, what the compiler hoists out of that loop costs 60 vector registers and
  // spills scalar ones.
  static constexpr bool kPersistent = Instruction::kLanes != 64;

  // The epilogue reuses the stages to stage the accumulators: all at once if they fit, else a row of waves at a time.
  // Lines are padded by one chunk, to spread a fragment's rows over the banks.
  static constexpr int staging_bytes(int rows) {
    return 4 * (rows * Tile::kN + 4 * (rows > Tile::kN ? rows : Tile::kN));
  }
  static constexpr int kStagedRows =
      kWavesK * staging_bytes(Tile::kM) <= Tile::kStages * kStageBytes ? Tile::kM : kWaveRows;

  static_assert(Instruction::kLanes == kWaveLanes, "this instruction is for another target");
  static_assert(Instruction::kSparse == (kLayoutA == Layout::packed) && kLayoutB != Layout::packed,
                "a sparse instruction goes with a packed A, and B is always dense");
  static_assert(kWaveRows % Instruction::kM == 0 && kWaveCols % Instruction::kN == 0 &&
                    kWaveDepth % Instruction::kK == 0,
                "a wave's part of the tile must be made of whole instructions: enlarge the tile or use fewer waves");
  static_assert(kLayoutA != Layout::strided && kLayoutB != Layout::strided, "one stride of each operand must be 1");
  static_assert(Tile::kStages >= 2, "one stage is loaded while another is multiplied: raise kStages");
  static_assert(kWavesK * staging_bytes(kStagedRows) <= Tile::kStages * kStageBytes,
                "the accumulators do not fit where the stages were: raise kStages, kK or kWavesM");

  using Accumulators = typename Instruction::Accumulator[kFragmentsM][kFragmentsN];

  /// Where a thread is in its block's tile.
  struct ThreadCoord {
    int lane;
    int wave_row;
    int wave_col;
    int k_slice;  ///< Which part of each K step its wave takes.
  };

 public:
  static constexpr int kSharedBytes = Tile::kStages * kStageBytes;

  static constexpr std::size_t scratch_bytes(int tiles, int splits) {
    return splits == 1 ? 0 : tiles * (sizeof(float) * splits * kPartialFloats + sizeof(std::uint64_t));
  }

  /// One block for each split of each tile. Except on CDNA, fewer blocks work too.
  [[nodiscard]] Grid grid() const { return {order.size() * splits, kSharedBytes}; }

  HALFTILE_DEVICE void operator()() const {
    const unsigned thread = thread_index();
    const auto wave = static_cast<int>(thread / Instruction::kLanes);
    const int k_slice = kWavesK == 1 ? 0 : wave / (Tile::kWavesM * Tile::kWavesN);
    const ThreadCoord coord{static_cast<int>(thread % Instruction::kLanes), wave % Tile::kWavesM * kWaveRows,
                            (wave / Tile::kWavesM - k_slice * Tile::kWavesN) * kWaveCols, k_slice};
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
  static HALFTILE_DEVICE TileA tile_a(int stage) { return {stage * kStageBytes}; }
  static HALFTILE_DEVICE TileB tile_b(int stage) { return {stage * kStageBytes + TileA::kBytes}; }

  /// Calls body(value, index, position) for each of a thread's accumulators. Positions are within the wave's tile.
  template <class Body>
  static HALFTILE_DEVICE void for_each_accumulator(Accumulators& acc, int lane, Body body) {
    HALFTILE_UNROLL
    for (int index = 0; index < kFragmentsM * kFragmentsN * Instruction::kSums; ++index) {
      const int i = index % Instruction::kSums;
      const int m = index / Instruction::kSums / kFragmentsN;
      const int n = index / Instruction::kSums % kFragmentsN;
      const Position at = Instruction::position(lane, i);
      body(acc[m][n][i], index, Position{m * Instruction::kM + at.row, n * Instruction::kN + at.col});
    }
  }

  HALFTILE_DEVICE void main_loop(Accumulators& acc, ThreadCoord coord, std::int64_t row, std::int64_t col,
                                 int work) const {
    const auto all_steps = static_cast<int>(ceil_div(a.cols, Tile::kK));
    const int split_steps = ceil_div(all_steps, splits);
    const int first = work % splits * split_steps;
    const int steps = all_steps - first < split_steps ? all_steps - first : split_steps;
    LoaderA loader_a(a, row, std::int64_t{first} * Tile::kK);
    LoaderB loader_b(b.transposed(), col, std::int64_t{first} * Tile::kK);

    // Loads step `next` into a stage around other work. A group is committed even if empty, so that the wait count
    // holds.
    const auto load_during = [&](int next, int stage, auto other_work) {
      if (next < steps) {
        loader_a.start(tile_a(stage));
        loader_b.start(tile_b(stage));
      }
      other_work();
      if (next < steps) {
        loader_a.finish(tile_a(stage));
        loader_b.finish(tile_b(stage));
      }
      commit_copies();
    };

    wait_for_earlier_kernels();
    HALFTILE_NO_UNROLL
    for (int stage = 0; stage < Tile::kStages - 1; ++stage) load_during(stage, stage, [] {});
    if (splits > 1) arrival(work).prepare();

    int stage = 0;
    int free_stage = Tile::kStages - 1;
    HALFTILE_NO_UNROLL
    for (int step = 0; step < steps; ++step) {
      wait_for_copies<Tile::kStages - 2>();
      barrier();  // Every thread's copies of this step have landed, and every wave is done with the step before.
      load_during(step + Tile::kStages - 1, free_stage, [&] { multiply_stage(acc, coord, stage); });
      free_stage = stage;
      stage = stage + 1 == Tile::kStages ? 0 : stage + 1;
    }
  }

  static HALFTILE_DEVICE void multiply_stage(Accumulators& acc, ThreadCoord coord, int stage) {
    HALFTILE_UNROLL
    for (int within = 0; within < kWaveDepth; within += Instruction::kK) {
      const int k = coord.k_slice * kWaveDepth + within;
      typename Instruction::FragmentA a[kFragmentsM];
      HALFTILE_UNROLL
      for (int m = 0; m < kFragmentsM; ++m) {
        a[m] = Instruction::load_a(tile_a(stage), coord.wave_row + m * Instruction::kM, k, coord.lane);
      }
      HALFTILE_UNROLL
      for (int n = 0; n < kFragmentsN; ++n) {
        const auto b = Instruction::load_b(tile_b(stage), coord.wave_col + n * Instruction::kN, k, coord.lane);
        HALFTILE_UNROLL
        for (int m = 0; m < kFragmentsM; ++m) Instruction::multiply(acc[m][n], a[m], b);
      }
    }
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
    for_each_accumulator(acc, 0, [&](float& value, int index, Position) {
      mine[index * kThreads] = value;
      value = 0;
    });
    if (!arrival(work).is_last_of(splits, 0)) return false;
    for (int split = 0; split < splits; ++split) {
      const float* theirs = partial(work / splits * splits + split) + thread_index();
      for_each_accumulator(acc, 0, [&](float& value, int index, Position) { value += theirs[index * kThreads]; });
    }
    return true;
  }

  HALFTILE_DEVICE void run_epilogue(Accumulators& acc, ThreadCoord coord, std::int64_t row, std::int64_t col) const {
    const int row_bytes = epilogue.runs_down() ? 4 : 4 * Tile::kN + 16;
    const int col_bytes = epilogue.runs_down() ? 4 * kStagedRows + 16 : 4;
    const auto offset = [&](int k_slice, Position at) {
      return k_slice * staging_bytes(kStagedRows) + at.row * row_bytes + at.col * col_bytes;
    };
    const auto read_run = [&](Position at, detail::Run::Values& values) {
      HALFTILE_UNROLL
      for (int index = 0; index < kWavesK * detail::Run::kLength; index += 4) {
        const int k_slice = index / detail::Run::kLength;
        const int i = index % detail::Run::kLength;
        const auto chunk = load_shared<Chunk<float>>(offset(k_slice, at) + 4 * i);
        HALFTILE_UNROLL
        for (int j = 0; j < 4; ++j) values[i + j] = k_slice == 0 ? chunk.items[j] : values[i + j] + chunk.items[j];
      }
    };
    HALFTILE_NO_UNROLL
    for (int top = 0; top < Tile::kM; top += kStagedRows) {
      barrier();  // Nobody still reads the stages, or the rows staged before.
      if (coord.wave_row / kStagedRows == top / kStagedRows) {
        for_each_accumulator(acc, coord.lane, [&](float& value, int, Position at) {
          store_shared(offset(coord.k_slice, {coord.wave_row - top + at.row, coord.wave_col + at.col}), value);
        });
      }
      barrier();
      epilogue.template finish_tile<kThreads>(row + top, col, {kStagedRows, Tile::kN}, thread_index(), read_run);
    }
  }
};

}  // namespace halftile::kernel::inline HALFTILE_TARGET
