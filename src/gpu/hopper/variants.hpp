// The instantiations of the Hopper kernels. The build, the dispatch and the cost model's fitter all read these rows.
#pragma once

#include <array>
#include <string_view>

#include "gpu/select/kernel_table.hpp"

namespace halftile::gpu::hopper {

inline constexpr std::string_view kTiledName = "hopper-tiled";
inline constexpr std::string_view kStreamingName = "hopper-streaming";

/// Each tile width is another `wgmma` instruction, and so another main loop to compile.
struct Variant {
  Formats formats;
  int rows;      ///< Of a tile. The streaming kernel also takes half as many.
  int col_step;  ///< Tile widths are the multiples of this,
  int max_cols;  ///< up to this.
  /// Whether it also writes a result that TMA cannot: f32, unaligned, or laid out unlike the addend.
  bool writes_any_result;

  [[nodiscard]] constexpr int widths() const { return max_cols / col_step; }
};

inline constexpr auto kTiledVariants = [] {
  std::array<Variant, 32> rows{};
  std::size_t count = 0;
  for (const Formats formats : kGpuFormats) {
    // A column-major A is rare: a dense product can often be transposed instead.
    const int step = formats.a.layout == Layout::mn_major ? 32 : 16;
    // Finer widths leave fewer SMs idle in the last wave. That gains up to 9% in the two places that have them.
    const int fine_step = step == 16 && formats.b.layout == Layout::k_major ? 8 : step;
    // The taller tiles are limited by their registers. With 200 columns of 256 rows, ptxas is one away from serialising
    // the main loop.
    if (formats.a.sparsity == Sparsity::dense) {
      rows.at(count++) = {formats, 64, fine_step, 256, false};
      rows.at(count++) = {formats, 128, step, 256, true};
      rows.at(count++) = {formats, 192, step, 192, false};
    } else {
      rows.at(count++) = {formats, 128, step, 256, true};
      rows.at(count++) = {formats, 256, fine_step, 192, false};
    }
  }
  return rows;
}();

inline constexpr auto kStreamingVariants = [] {
  std::array<Variant, kGpuFormats.size()> rows{};
  for (std::size_t i = 0; i < rows.size(); ++i) rows.at(i) = {kGpuFormats.at(i), 128, 8, 128, true};
  return rows;
}();

/// The build reads these numbers, and generates one source for each part, so that none is slow to compile.
inline constexpr int kTiledParts = 8;
inline constexpr int kStreamingParts = 2;

/// Each appends the entries for one part of its variants.
template <int kPart>
void add_tiled_kernels(KernelTable& table);
template <int kPart>
void add_streaming_kernels(KernelTable& table);

}  // namespace halftile::gpu::hopper
