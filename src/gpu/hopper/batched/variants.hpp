// The instantiations of the batched kernel.
#pragma once

#include <array>

#include "gpu/hopper/variants.hpp"

namespace halftile::gpu::hopper {

/// Its `rows` are those of A in a tile: with a gate, half of them are the gate's and half are `up`'s. Each tile runs at
/// the narrowest width that holds its columns.
struct BatchedVariant : Variant {
  /// In a stage. With few tokens, expanding codes needs long steps.
  int k_blocks = 1;

  [[nodiscard]] constexpr bool is_streaming() const { return k_blocks > 1; }
  [[nodiscard]] constexpr std::string_view name() const { return is_streaming() ? kStreamingName : kTiledName; }
  /// A second block fills the gaps that expanding leaves, where the registers allow it.
  [[nodiscard]] constexpr int resident_blocks() const { return max_cols <= 64 ? 2 : 1; }
};

inline constexpr auto kBatchedVariants = [] {
  std::array<BatchedVariant, 80> rows{};
  std::size_t count = 0;
  const auto add = [&](Formats formats, DType result, int tile_rows, int step, int min_cols,
                       int max_cols) -> BatchedVariant& {
    return rows.at(count++) = {{formats, tile_rows, step, max_cols, false, result, false, min_cols}};
  };
  for (const Formats formats : kGpuFormats) {
    // An N-major B comes in whole lines. It is only found in batches, whose members are all alike.
    const int step = formats.b.layout == Layout::mn_major ? 64 : formats.a.layout == Layout::mn_major ? 32 : 16;
    add(formats, formats.b.element, 128, step, step, 256);
    if (step == 16 && formats.a.is_packed()) add(formats, formats.b.element, 256, step, 64, 192);
  }
  for_each_quantized([&](Formats formats, DType result) {
    add(formats, result, 128, 32, expands_a(formats) ? 96 : 32, 256);
    if (expands_a(formats)) {
      add(formats, result, 128, 16, 16, 16).k_blocks = 4;
      add(formats, result, 128, 16, 32, 64).k_blocks = 2;
      add(formats, result, 128, 16, 64, 128).k_blocks = 2;
    }
    if (formats.a.element == DType::int4 && formats.a.sparsity == Sparsity::two_of_four)
      add(formats, result, 256, 16, 64, 192);
    if (formats.b.element != DType::fp8) return;
    add(formats, result, 128, 16, 16, 128).promotes = true;
    add(formats, result, 256, 16, 64, 128).promotes = true;
  });
  return rows;
}();

/// The build generates one source for each part.
inline constexpr int kBatchedParts = 13;

template <int kPart>
void add_batched_kernels(KernelTable& table);

}  // namespace halftile::gpu::hopper
