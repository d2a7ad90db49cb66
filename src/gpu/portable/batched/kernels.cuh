// Instantiates the batched kernel for every pair of formats and every tile.
#pragma once

#include <cstddef>
#include <tuple>
#include <type_traits>

#include "gpu/portable/batched/matmul.hpp"
#include "gpu/portable/quantized/kernels.cuh"

namespace halftile::gpu::inline HALFTILE_TARGET {

template <class Tile, class Factors>
void launch_batched(const Chip& chip, const Problem& problem, const Config& /*config*/, std::byte* /*scratch*/,
                    void* stream) {
  using Kernel = BatchedMatmul<Tile, Factors>;
  const int rows = problem.batch.is_gated ? Tile::kM / 2 : Tile::kM;
  Kernel matmul{Factors(problem), {problem, rows, 2 * chip.processors}, epilogue_of(problem)};
  launch_in_parts(matmul.scheduler.blocks(), chip.max_grid_blocks(Kernel::kThreads), [&](int first, int count) {
    matmul.first_block = first;
    kernel::launch_early(matmul, {count, Kernel::kSharedBytes}, stream);
  });
}

template <class Kernels, class Tile, class Factors>
KernelEntry batched_entry(Formats formats) {
  KernelEntry entry =
      portable_entry<Kernels, Tile, BatchedMatmul<Tile, Factors>>(formats, launch_batched<Tile, Factors>);
  entry.is_batched = true;
  return entry;
}

/// The rows of both tables, one after the other.
constexpr Formats batched_formats(std::size_t row) {
  return row < kGpuFormats.size() ? kGpuFormats[row] : kQuantizedGpuFormats[row - kGpuFormats.size()];
}

template <class Kernels, int kRow, class... Tiles>
void add_batched_tiles(KernelTable& table, std::tuple<Tiles...> /*tiles*/) {
  constexpr Formats kFormats = batched_formats(kRow);
  if constexpr (kFormats.a.is_quantized()) {
    using Instruction = QuantizedInstruction<Kernels, kRow - kGpuFormats.size()>;
    (table.push_back(batched_entry<Kernels, Tiles, QuantizedFactors<Tiles, Instruction>>(kFormats)), ...);
  } else {
    using T = Element<kFormats.a.element>;
    using Instruction = std::conditional_t<kFormats.a.is_packed(), typename Kernels::template Sparse<T>,
                                           typename Kernels::template Dense<T>>;
    constexpr Layout kA = kFormats.a.layout;
    constexpr Layout kB = kFormats.b.layout;
    (table.push_back(batched_entry<Kernels, Tiles, FloatFactors<Tiles, Instruction, kA, kB>>(kFormats)), ...);
  }
}

template <int kPart>
void add_batched_kernels(KernelTable& table) {
  for_each_index<0, int{std::tuple_size_v<QuantizedKernels>}>([&]<int kKind>() {
    for_each_index<kPart, int{kGpuFormats.size() + kQuantizedGpuFormats.size()}, kBatchedParts>([&]<int kRow>() {
      using Kernels = std::tuple_element_t<kKind, QuantizedKernels>;
      using Tiles = typename Kernels::template BatchedTiles<batched_formats(kRow).a.is_quantized(),
                                                            size_of(batched_formats(kRow).b.element)>;
      add_batched_tiles<Kernels, kRow>(table, Tiles{});
    });
  });
}

}  // namespace halftile::gpu::inline HALFTILE_TARGET
