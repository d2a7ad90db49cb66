// How the tiled kernel applies a quantised product's scales.
#pragma once

#include "gpu/hopper/epilogue/scales.cuh"
#include "gpu/hopper/schedulers.cuh"

namespace halftile::gpu::hopper {

/// For a product that is not quantised.
struct NoTiledScales {
  struct Loaded {};

  NoTiledScales(const Problem& /*problem*/, const Config& /*config*/, int /*tables*/) {}

  [[nodiscard]] static int table_bytes() { return 0; }
  [[nodiscard]] static HALFTILE_DEVICE TokenTable table(int /*consumer*/) { return {}; }
  [[nodiscard]] static HALFTILE_DEVICE Loaded load(ConsumerTile /*tile*/) { return {}; }
  [[nodiscard]] static HALFTILE_DEVICE auto share(Loaded /*loaded*/, float /*factor*/, TokenTable /*table*/,
                                                  int /*cols*/) {
    return [](auto& /*values*/, int /*block*/, int /*col*/) {};
  }
};

/// The epilogue scales the accumulators as it reads them. To write them back would serialise a
/// main loop that leaves a step in flight (C7515).
template <Variant kVariant>
class TiledScales {
  using Scales = SumScales<kVariant.formats>;
  static constexpr bool kHasTokens = kVariant.formats.b.is_quantized();
  static constexpr int kOwnTokens = ceil_div(kVariant.max_cols, kWarpgroupThreads);
  static constexpr int kBlocks = tiled::consumer_blocks(kVariant.rows);

 public:
  /// The consumers' tables start at the offset `tables`.
  TiledScales(const Problem& problem, const Config& config, int tables)
      : scales_(problem), tables_(tables), table_bytes_(tiled::token_table_bytes(problem, config.cols)) {}

  [[nodiscard]] int table_bytes() const { return table_bytes_; }
  [[nodiscard]] HALFTILE_DEVICE TokenTable table(int consumer) const {
    return {tables_ + consumer * table_bytes_, consumer};
  }

  /// A thread's rows, and its share of the tokens.
  struct Loaded {
    Term rows[2 * kBlocks];
    Term tokens[kOwnTokens];
  };

  [[nodiscard]] HALFTILE_DEVICE Loaded load(ConsumerTile tile) const {
    Loaded loaded;
    HALFTILE_UNROLL
    for (int i = 0; i < 2 * kBlocks; ++i)
      loaded.rows[i] = scales_.row(tile.corner.row + tile.bands.row(i), tile.bands.offsets[i / 2]);
    HALFTILE_UNROLL
    for (int i = 0; i < kOwnTokens; ++i) {
      loaded.tokens[i] = scales_.token(tile.corner.col + warpgroup_thread() + i * kWarpgroupThreads);
    }
    return loaded;
  }

  /// Returns a function that scales a thread's accumulators of a block of rows, from a column on.
  [[nodiscard]] HALFTILE_DEVICE auto share(const Loaded& loaded, float factor, TokenTable table, int cols) const {
    const int zero_points = table.offset + table_bytes_ / 2;
    if constexpr (kHasTokens) {
      table.barrier();  // Nobody still reads what was there.
      HALFTILE_UNROLL
      for (int i = 0; i < kOwnTokens; ++i) {
        const int col = warpgroup_thread() + i * kWarpgroupThreads;
        if (col >= cols) break;
        kernel::store_shared(table.offset + 4 * col, loaded.tokens[i].scale);
        if (scales_.has_zero_points()) kernel::store_shared(zero_points + 4 * col, loaded.tokens[i].offset);
      }
      table.barrier();
    }
    return [=, this]<int kCount>(float(&values)[kCount], int block, int col) HALFTILE_INLINE_LAMBDA {
      const Term rows[] = {block == 0 ? loaded.rows[0] : loaded.rows[2 * kBlocks - 2],
                           block == 0 ? loaded.rows[1] : loaded.rows[2 * kBlocks - 1]};
      const int first = 4 * (col + accumulator_col());
      HALFTILE_UNROLL
      for (int i = 0; i < kCount; i += 4) {
        const int own = first + 8 * i;
        const float2 scales = kHasTokens ? kernel::load_shared<float2>(table.offset + own) : float2{};
        const int2 offsets = scales_.has_zero_points() ? kernel::load_shared<int2>(zero_points + own) : int2{};
        HALFTILE_UNROLL
        for (int j = 0; j < 4; ++j) {
          const Term token = j % 2 == 0 ? Term{scales.x, offsets.x} : Term{scales.y, offsets.y};
          values[i + j] = Scales::apply(values[i + j], factor, rows[j / 2], token);
        }
      }
    };
  }

 private:
  Scales scales_;
  int tables_;
  int table_bytes_;
};

}  // namespace halftile::gpu::hopper
