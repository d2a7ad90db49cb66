// Instantiates the quantised kernel for every pair of formats and every tile.
#pragma once

#include <cstddef>
#include <tuple>
#include <type_traits>

#include "gpu/common/grid_parts.hpp"
#include "gpu/portable/entry.hpp"
#include "gpu/portable/kernels.hpp"
#include "gpu/portable/quantized/matmul.hpp"
#include "gpu/select/format_traits.hpp"
#include "gpu/select/tile_order.hpp"

#if defined(HALFTILE_CDNA)
#include "gpu/portable/quantized/cdna_tiles.hpp"
#else
#include "gpu/portable/quantized/sm80_tiles.hpp"
#endif

namespace halftile::gpu::inline HALFTILE_TARGET {

template <class Tile, class Instruction>
void launch_quantized(const Chip& chip, const Problem& problem, const Config& config, std::byte* scratch,
                      void* stream) {
  using Kernel = QuantizedMatmul<Tile, Instruction>;
  const kernel::SnakeOrder order = tile_order(problem, Tile::kM, Tile::kN, 2 * chip.processors);
  Kernel matmul{PackedWeight(problem.weight()),         Tokens(problem), order, epilogue_of(problem),
                kernel::detail::Divisor(config.splits), scratch};
  launch_in_parts(order.size() * config.splits, chip.max_grid_blocks(Kernel::kThreads), [&](int first, int count) {
    matmul.first_block = first;
    kernel::launch_early(matmul, {count, Kernel::kSharedBytes}, stream);
  });
}

template <class Kernels, class Instruction, class... Tiles>
void add_quantized_tiles(KernelTable& table, Formats formats, std::tuple<Tiles...> /*tiles*/) {
  (table.push_back(portable_entry<Kernels, Tiles, QuantizedMatmul<Tiles, Instruction>>(
       formats, launch_quantized<Tiles, Instruction>)),
   ...);
}

template <class Kernels, int kRow>
auto quantized_instruction() {
  constexpr Formats kFormats = kQuantizedGpuFormats[kRow];
  constexpr bool kSparse = kFormats.a.sparsity == Sparsity::two_of_four;
  if constexpr (kFormats.b.element == DType::int8) {
    return typename Kernels::template Int8<kSparse>{};
  } else if constexpr (kFormats.b.element == DType::fp8) {
    return typename Kernels::template Fp8<kSparse>{};
  } else {
    return typename Kernels::template Expanding<kFormats.a.element, Element<kFormats.b.element>, kSparse>{};
  }
}

/// The instruction policy that `Kernels` has for one row of `kQuantizedGpuFormats`.
template <class Kernels, int kRow>
using QuantizedInstruction = decltype(quantized_instruction<Kernels, kRow>());

template <class Kernels, int kRow>
void add_quantized_row(KernelTable& table) {
  constexpr Formats kFormats = kQuantizedGpuFormats[kRow];
  using Tiles = std::conditional_t<kFormats.b.is_quantized(), typename Kernels::ByteTiles,
                                   typename Kernels::template ExpandingTiles<kFormats.a.element>>;
  add_quantized_tiles<Kernels, QuantizedInstruction<Kernels, kRow>>(table, kFormats, Tiles{});
}

template <int kPart>
void add_quantized_kernels(KernelTable& table) {
  for_each_index<0, int{std::tuple_size_v<QuantizedKernels>}>([&]<int kKind>() {
    for_each_index<kPart, int{kQuantizedGpuFormats.size()}, kQuantizedParts>(
        [&]<int kRow>() { add_quantized_row<std::tuple_element_t<kKind, QuantizedKernels>, kRow>(table); });
  });
}

}  // namespace halftile::gpu::inline HALFTILE_TARGET
