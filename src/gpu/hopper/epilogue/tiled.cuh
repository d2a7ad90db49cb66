// The tiled kernel's epilogue, for each of its roles: by TMA in boxes if the result allows, and else element by
// element.
#pragma once

#include <optional>

#include "gpu/hopper/epilogue/boxes.cuh"
#include "gpu/hopper/epilogue/elements.cuh"
#include "gpu/hopper/epilogue/result_maps.cuh"
#include "gpu/hopper/epilogue/store_thread.cuh"
#include "gpu/hopper/variants.hpp"

namespace halftile::gpu::hopper {

template <Variant kVariant>
class TiledEpilogue {
  static constexpr int kRows = kVariant.rows;
  static constexpr int kMaxCols = kVariant.max_cols;
  static constexpr bool kWritesAnyResult = kVariant.writes_any_result;
  static_assert(!kWritesAnyResult || tiled::consumer_blocks(kRows) == 1, "ElementEpilogue takes one block of rows");
  using T = Element<kVariant.result>;
  using Buffers = BoxBuffers<tiled::consumers(kRows)>;
  using Boxes = BoxEpilogue<kVariant>;

 public:
  TiledEpilogue(const Problem& problem, const Config& config, int pipeline_bytes)
      : TiledEpilogue(problem, config, pipeline_bytes, aligned_result(problem)) {}

  [[nodiscard]] int shared_bytes() const { return buffers_.shared_bytes(); }
  [[nodiscard]] HALFTILE_DEVICE int reused_stages() const { return buffers_.counts().reused_stages; }

  /// One thread calls this.
  HALFTILE_DEVICE void init() const {
    buffers_.init();
    if (by_tma()) maps_.prefetch();
  }

  /// The producer's part of a tile.
  HALFTILE_DEVICE void take_stages(Pipeline& pipeline) const { buffers_.take_stages(pipeline); }

  /// The store thread's part, with `pipeline` at the first reused stage.
  HALFTILE_DEVICE void store(int consumer, ConsumerTile tile, Pipeline pipeline, Phases& phases) const {
    if (by_tma()) return store_boxes(buffers_, consumer, maps_.boxes<kRows>(tile), pipeline, phases);
    elements_.prefetch_addend(tile.corner, tile.cols);
    // Keeps this thread one tile ahead of its consumer, and no further.
    Buffers::ready(consumer).arrive();
    phases.wait(Buffers::filled(consumer, 0));
  }

  /// The consumer's part before its main loop.
  [[nodiscard]] HALFTILE_DEVICE typename Boxes::Bias load_bias(ConsumerTile tile) const {
    return by_tma() ? boxes_.load_bias(tile) : typename Boxes::Bias{};
  }

  /// The consumer's part after its main loop. `scale` applies a quantised product's scales.
  template <class Scale>
  HALFTILE_DEVICE void write(int consumer, ConsumerTile tile, typename Boxes::Bias bias, const Scale& scale,
                             Phases& phases) const {
    phases.wait(Buffers::ready(consumer));
    if (by_tma()) return boxes_.write(consumer, tile, bias, scale);
    warp_barrier();  // All lanes have seen `ready`, which this arrival lets flip again.
    if (lane_index() == 0) Buffers::filled(consumer, 0).arrive();
    elements_.template write<kMaxCols>(tile.corner, tile.cols, scale, buffers_.own_box(consumer, 0), 1 + consumer);
  }

 private:
  TiledEpilogue(const Problem& problem, const Config& config, int pipeline_bytes,
                const std::optional<AlignedResult>& aligned)
      : buffers_({problem, config}, config, pipeline_bytes, aligned.has_value()),
        by_tma_(aligned.has_value()),
        boxes_(problem.epilogue, aligned && aligned->column_major),
        elements_(problem),
        maps_(aligned ? ResultMaps(*aligned, config.cols) : ResultMaps()) {}

  [[nodiscard]] HALFTILE_DEVICE bool by_tma() const { return !kWritesAnyResult || by_tma_; }

  Buffers buffers_;
  bool by_tma_;
  Boxes boxes_;
  ElementEpilogue<T, kVariant.formats.b.is_quantized()> elements_;
  ResultMaps maps_;
};

}  // namespace halftile::gpu::hopper
