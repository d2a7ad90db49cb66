// D = activation(alpha * A·B + beta * X + bias) on an Atlas A2. It has been emulated, and never compiled for the chip.
//
// A and B hold T, which is `half` or `bfloat16_t`; D, X and the bias hold T or f32. Each is row- or column-major, at
// any shape. Accumulators stay f32 until the result is rounded, once. D may be exactly X. Reruns give the same bits, on
// any number of cores.
//
// A cube core multiplies one tile after another. It passes each through a slot of the workspace to its two vector
// cores, which finish that tile while it multiplies the next.
#pragma once

#include <cstddef>

#include "ascend/kernel/epilogue.hpp"
#include "ascend/kernel/main_loop.hpp"
#include "ascend/kernel/tiles.hpp"

namespace halftile::ascend {

template <class T, class Policy = DefaultPolicy>
class Matmul {
  // The ids of the flags between the cores: a slot has become full, or free.
  static constexpr int kFullFlag = 0;
  static constexpr int kFreeFlag = 1;
  static_assert(Policy::kSlots >= 1 && Policy::kSlots <= 15,
                "kSlots must be from 1 to 15, which is as far as a flag counts");
  static_assert(Policy::kBand >= 1, "kBand must be at least 1");

 public:
  /// For each cube core.
  static constexpr std::size_t kWorkspaceBytes = Policy::kSlots * Policy::kM * Policy::kN * sizeof(float);

  static __aicore__ void on_cube_core(const Arguments& given) {
    const Arguments arguments = begin(given);
    const TileOrder<Policy> tiles(arguments);
    MainLoop<T, Policy> main_loop(arguments);
    for (int turn = 0; turn < tiles.size(); ++turn) {
      const Tile tile = tiles.at(turn);
      main_loop.multiply(tile);
      if (turn >= Policy::kSlots) wait_flag_dev(kFreeFlag);  // Both vector cores have read this slot's last tile.
      main_loop.store(tile);
      ffts_cross_core_sync(PIPE_FIX, kPeersMessage | kFullFlag << 8);
    }
    // The last tiles' flags must not stay set for the next kernel.
    for (int slot = 0; slot < piece(tiles.size(), Policy::kSlots); ++slot) wait_flag_dev(kFreeFlag);
    main_loop.drain();
  }

  static __aicore__ void on_vector_core(const Arguments& given) {
    const Arguments arguments = begin(given);
    const TileOrder<Policy> tiles(arguments);
    const Epilogue<T, Policy> epilogue(arguments);
    for (int turn = 0; turn < tiles.size(); ++turn) {
      const Tile tile = epilogue.share_of(tiles.at(turn));
      wait_flag_dev(kFullFlag);  // The cube core has stored this tile.
      if (tile.rows > 0) epilogue.load(tile);
      // The cube core waits for both vector cores, so one without rows must answer too.
      ffts_cross_core_sync(PIPE_MTE2, kPeersMessage | kFreeFlag << 8);
      if (tile.rows == 0) continue;
      epilogue.compute(tile);
      epilogue.store(tile);
    }
    epilogue.drain();
  }

 private:
  /// A kernel inherits the registers that the one before it left.
  static __aicore__ Arguments begin(const Arguments& given) {
    set_ffts_base_addr(given.ffts_address);
    set_atomic_none();
    set_ctrl(sbitset1(get_ctrl(), kKeepInfAndNanBit));
    return given.with_row_major_result();
  }
};

}  // namespace halftile::ascend
