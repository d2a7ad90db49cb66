// Instantiates the portable kernel for every pair of formats and every tile.
#pragma once

#include <tuple>
#include <type_traits>

#include <halftile/kernel/matmul.hpp>

#include "gpu/common/grid_parts.hpp"
#include "gpu/portable/entry.hpp"
#include "gpu/portable/kernels.hpp"
#include "gpu/select/format_traits.hpp"
#include "gpu/select/tile_order.hpp"

#if defined(HALFTILE_CDNA)
#include "gpu/portable/cdna_tiles.hpp"
#else
#include "gpu/portable/sm80_tiles.hpp"
#endif

namespace halftile::gpu::inline HALFTILE_TARGET {

template <class Kernels, class Tile, class Instruction, Layout kLayoutA, Layout kLayoutB>
class PortableEntry {
 public:
  static KernelEntry make(Formats formats) { return portable_entry<Kernels, Tile, Kernel>(formats, launch); }

 private:
  using Kernel = kernel::Matmul<Tile, Instruction, kLayoutA, kLayoutB>;

  static void launch([[maybe_unused]] const Chip& chip, const Problem& problem, const Config& config,
                     std::byte* scratch, void* stream) {
    const kernel::SnakeOrder order = tile_order(problem, Tile::kM, Tile::kN, 2 * chip.processors);
    Kernel matmul{problem.a, problem.b, order, epilogue_of(problem), config.splits, scratch};
#if defined(HALFTILE_CDNA)
    launch_in_parts(matmul.grid().blocks, chip.max_grid_blocks(Kernel::kThreads), [&](int first, int count) {
      matmul.first_block = first;
      kernel::launch_early(matmul, {count, Kernel::kSharedBytes}, stream);
    });
#else
    kernel::launch_early(matmul, matmul.grid(), stream);
#endif
  }
};

/// Appends an entry for each of the tiles that `Kernels` has for one row of `kGpuFormats`.
template <class Kernels, int kRow>
void add_portable_tiles(KernelTable& table) {
  constexpr Formats kFormats = kGpuFormats[kRow];
  constexpr bool kDense = kFormats.a.sparsity == Sparsity::dense;
  using T = Element<kFormats.a.element>;
  using Instruction =
      std::conditional_t<kDense, typename Kernels::template Dense<T>, typename Kernels::template Sparse<T>>;
  using Tiles = std::conditional_t<kDense, typename Kernels::DenseTiles, typename Kernels::SparseTiles>;
  for_each_index<0, int{std::tuple_size_v<Tiles>}>([&]<int kIndex>() {
    constexpr Formats kOwn = kGpuFormats[kRow];
    using Tile = std::tuple_element_t<kIndex, Tiles>;
    table.push_back(PortableEntry<Kernels, Tile, Instruction, kOwn.a.layout, kOwn.b.layout>::make(kOwn));
  });
}

template <int kPart>
void add_portable_kernels(KernelTable& table) {
  for_each_index<0, int{std::tuple_size_v<PortableKernels>}>([&]<int kKind>() {
    for_each_index<kPart, int{kGpuFormats.size()}, kPortableParts>(
        [&]<int kRow>() { add_portable_tiles<std::tuple_element_t<kKind, PortableKernels>, kRow>(table); });
  });
}

}  // namespace halftile::gpu::inline HALFTILE_TARGET
