// The instantiations of the Hopper kernels. The build, the dispatch and the cost model's fitter all read these rows.
#pragma once

#include <array>
#include <string_view>

#include "gpu/hopper/shared_memory.hpp"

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
  /// The 16-bit type that its epilogue writes quickly.
  DType result = formats.b.element;
  /// Whether it adds up its fp8 sums in f32 registers, every 128 of K.
  bool promotes = false;
  int min_cols = 8;  ///< Narrower tiles are left to another variant.

  [[nodiscard]] constexpr int widths() const { return max_cols / col_step; }
};

/// Calls `add(formats, result)` for each quantised product. An 8-bit B leaves the result's type open.
template <class Add>
constexpr void for_each_quantized(Add add) {
  for (const Formats formats : kQuantizedGpuFormats) {
    for (const DType result : {DType::f16, DType::bf16}) {
      if (formats.b.is_quantized() || formats.b.element == result) add(formats, result);
    }
  }
}

inline constexpr auto kTiledVariants = [] {
  std::array<Variant, 66> rows{};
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
  for_each_quantized([&](Formats formats, DType result) {
    rows.at(count++) = {formats, 128, 32, 256, true, result};
    const bool is_dense = formats.a.sparsity == Sparsity::dense;
    if (formats.a.element == DType::int4) {
      rows.at(count++) = {formats, is_dense ? 192 : 256, 16, is_dense ? 160 : 192, false, result, false, 64};
    }
    if (formats.b.element != DType::fp8) return;
    // Promoted sums take the registers of one more block of rows.
    rows.at(count++) = {formats, 128, 16, 128, true, result, true};
    if (is_dense) rows.at(count++) = {formats, 192, 16, 128, false, result, true, 64};
    rows.at(count++) = {formats, 256, 16, 128, false, result, true, 64};
  });
  return rows;
}();

inline constexpr auto kStreamingVariants = [] {
  std::array<Variant, 64> rows{};
  std::size_t count = 0;
  for (const Formats formats : kGpuFormats) rows.at(count++) = {formats, 128, 8, 128, true};
  // Fast fp8 sums have no variants here: the wide tiles choose their main loop at run time.
  for_each_quantized([&](Formats formats, DType result) {
    const auto add = [&](int step, int min_cols, int max_cols) {
      rows.at(count++) = {formats, 128, step, max_cols, true, result, formats.b.element == DType::fp8, min_cols};
    };
    // The widths of one variant share its number of resident blocks, and the depth of its stages.
    add(16, 16, streaming::kNarrowCols);
    if (expands_a(formats)) add(16, 48, 64);
    add(32, expands_a(formats) ? 96 : 64, streaming::kMaxQuantizedCols);
  });
  return rows;
}();

/// The build reads these numbers, and generates one source for each part, so that none is slow to compile.
inline constexpr int kTiledParts = 19;
inline constexpr int kStreamingParts = 9;

/// Each appends the entries for one part of its variants.
template <int kPart>
void add_tiled_kernels(KernelTable& table);
template <int kPart>
void add_streaming_kernels(KernelTable& table);

}  // namespace halftile::gpu::hopper
