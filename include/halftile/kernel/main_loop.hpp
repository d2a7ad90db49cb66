// What the portable kernels share: how a block's waves divide its tile, the pipeline of stages that feeds them, and the
// place where their accumulators meet afterwards. matmul.hpp describes the policies.
#pragma once

#include <cstdint>

#include <halftile/kernel/arch/early_launch.hpp>
#include <halftile/kernel/epilogue.hpp>
#include <halftile/kernel/tile_order.hpp>

namespace halftile::kernel::detail {

template <class Tile, class = int>
inline constexpr int kWavesAlongK = 1;
template <class Tile>
inline constexpr int kWavesAlongK<Tile, decltype(+Tile::kWavesK)> = Tile::kWavesK;

}  // namespace halftile::kernel::detail

namespace halftile::kernel::detail::inline HALFTILE_TARGET {

/// Where a thread is in its block's tile.
struct ThreadCoord {
  int lane;
  int wave_row;
  int wave_col;
  int k_slice;  ///< Which part of each K step its wave takes.
};

/// The waves of a block, and what each multiplies in a step.
template <class Tile, class Instruction>
struct Waves {
  static constexpr int kSlices = kWavesAlongK<Tile>;
  static constexpr int kThreads = Tile::kWavesM * Tile::kWavesN * kSlices * Instruction::kLanes;
  static constexpr int kDepth = Tile::kK / kSlices;
  static constexpr int kRows = Tile::kM / Tile::kWavesM;
  static constexpr int kCols = Tile::kN / Tile::kWavesN;
  static constexpr int kFragmentsM = kRows / Instruction::kM;
  static constexpr int kFragmentsN = kCols / Instruction::kN;

  static_assert(Instruction::kLanes == kWaveLanes, "this instruction is for another target");
  static_assert(kRows % Instruction::kM == 0 && kCols % Instruction::kN == 0 && kDepth % Instruction::kK == 0,
                "a wave's part of the tile must be made of whole instructions: enlarge the tile or use fewer waves");

  using Accumulators = typename Instruction::Accumulator[kFragmentsM][kFragmentsN];

  static HALFTILE_DEVICE ThreadCoord thread_coord() {
    const unsigned thread = thread_index();
    const auto wave = static_cast<int>(thread / Instruction::kLanes);
    const int k_slice = kSlices == 1 ? 0 : wave / (Tile::kWavesM * Tile::kWavesN);
    return {static_cast<int>(thread % Instruction::kLanes), wave % Tile::kWavesM * kRows,
            (wave / Tile::kWavesM - k_slice * Tile::kWavesN) * kCols, k_slice};
  }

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

  template <class TileA, class TileB>
  static HALFTILE_DEVICE void multiply(Accumulators& acc, ThreadCoord coord, TileA tile_a, TileB tile_b) {
    HALFTILE_UNROLL
    for (int within = 0; within < kDepth; within += Instruction::kK) {
      const int k = coord.k_slice * kDepth + within;
      typename Instruction::FragmentA a[kFragmentsM];
      HALFTILE_UNROLL
      for (int m = 0; m < kFragmentsM; ++m) {
        a[m] = Instruction::load_a(tile_a, coord.wave_row + m * Instruction::kM, k, coord.lane);
      }
      HALFTILE_UNROLL
      for (int n = 0; n < kFragmentsN; ++n) {
        const auto b = Instruction::load_b(tile_b, coord.wave_col + n * Instruction::kN, k, coord.lane);
        HALFTILE_UNROLL
        for (int m = 0; m < kFragmentsM; ++m) Instruction::multiply(acc[m][n], a[m], b);
      }
    }
  }
};

/// The steps along K of one of the blocks that split a tile. The last blocks may have none.
struct Steps {
  int first;
  int count;

  static HALFTILE_DEVICE Steps of(int all, int split, int splits) {
    const int each = ceil_div(all, splits);
    const int first = split * each;
    return {first, all - first < each ? all - first : each};
  }
};

/// A ring of stages at the start of shared memory, each with one step of both operands.
template <int kStages, class LoaderA, class LoaderB>
struct Pipeline {
  using TileA = typename LoaderA::Tile;
  using TileB = typename LoaderB::Tile;

  static constexpr int kStageBytes = TileA::kBytes + TileB::kBytes;
  static constexpr int kBytes = kStages * kStageBytes;
  static_assert(kStages >= 2, "one stage is loaded while another is multiplied: raise kStages");

  static HALFTILE_DEVICE TileA tile_a(int stage) { return {stage * kStageBytes}; }
  static HALFTILE_DEVICE TileB tile_b(int stage) { return {stage * kStageBytes + TileA::kBytes}; }

  /// Calls `prepare()` while the first steps are on their way, and then `multiply(stage, step)` for each step.
  template <class Prepare, class Multiply>
  static HALFTILE_DEVICE void run(LoaderA& loader_a, LoaderB& loader_b, int steps, Prepare prepare, Multiply multiply) {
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
    for (int stage = 0; stage < kStages - 1; ++stage) load_during(stage, stage, [] {});
    prepare();

    int stage = 0;
    int free_stage = kStages - 1;
    HALFTILE_NO_UNROLL
    for (int step = 0; step < steps; ++step) {
      wait_for_copies<kStages - 2>();
      barrier();  // Every thread's copies of this step have landed, and every wave is done with the step before.
      load_during(step + kStages - 1, free_stage, [&] { multiply(stage, step); });
      free_stage = stage;
      stage = stage + 1 == kStages ? 0 : stage + 1;
    }
  }
};

/// kRows x kCols 32-bit accumulators of each slice of K, at the start of shared memory, in lines that follow the
/// epilogue's runs. Lines are padded by one chunk, to spread a fragment's rows over the banks.
template <int kRows, int kCols, int kSlices>
class StagedAccumulators {
  static constexpr int kSliceBytes = 4 * (kRows * kCols + 4 * (kRows > kCols ? kRows : kCols));

 public:
  static constexpr int kBytes = kSlices * kSliceBytes;

  HALFTILE_DEVICE explicit StagedAccumulators(bool runs_down)
      : row_bytes_(runs_down ? 4 : 4 * kCols + 16), col_bytes_(runs_down ? 4 * kRows + 16 : 4) {}

  [[nodiscard]] HALFTILE_DEVICE int offset(int k_slice, Position at) const {
    return k_slice * kSliceBytes + at.row * row_bytes_ + at.col * col_bytes_;
  }

  /// The run that starts at a position, added up over the slices.
  template <class Sum>
  HALFTILE_DEVICE void read(Position at, Sum (&values)[Run::kLength]) const {
    HALFTILE_UNROLL
    for (int index = 0; index < kSlices * Run::kLength; index += 4) {
      const int k_slice = index / Run::kLength;
      const int i = index % Run::kLength;
      const auto chunk = load_shared<Chunk<Sum>>(offset(k_slice, at) + 4 * i);
      HALFTILE_UNROLL
      for (int j = 0; j < 4; ++j) values[i + j] = k_slice == 0 ? chunk.items[j] : values[i + j] + chunk.items[j];
    }
  }

 private:
  int row_bytes_;
  int col_bytes_;
};

}  // namespace halftile::kernel::detail::inline HALFTILE_TARGET
