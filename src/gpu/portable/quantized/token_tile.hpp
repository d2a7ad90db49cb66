// One K step of the activations in shared memory, and the copy that brings it there.
#pragma once

#include <cstdint>
#include <type_traits>

#include <halftile/kernel/arch/float8.hpp>
#include <halftile/kernel/shared_tile.hpp>

#include "core/problem.hpp"
#include "gpu/portable/quantized/weight_tile.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

/// The activations as a kernel's argument.
struct Tokens {
  explicit Tokens(const detail::Problem& problem)
      : words(problem.b.transposed()),
        scales(problem.quantization.b_scales),
        zero_points(problem.quantization.b_zero_points) {
    if (size_of(words.dtype) == 2) return;
    // A row is whole chunks or a copy that is padded with zeros, so an odd one ends in a zero.
    words.cols = kernel::ceil_div(words.cols, 2);
    words.row_stride /= 2;
  }

  [[nodiscard]] HALFTILE_DEVICE bool has_groups() const { return scales.rows > 1; }

  /// A row for each token, of 16-bit elements: codes go in pairs, so that every type has the same loads.
  ConstMatrixView words;
  ConstMatrixView scales;  ///< As in `Quantization`.
  ConstMatrixView zero_points;
};

/// The tokens' 16-bit words, then for fp8 their f32 scales for each group of the step.
template <class T, int kCols, int kDepth>
struct TokenTile {
  static constexpr int kWords = kDepth * sizeof(T) / 2;
  using Words = kernel::detail::SharedTile<kernel::Layout::k_major, kCols, kWords>;

  static constexpr int kScales = std::is_same_v<T, kernel::Float8> ? kCols * kDepth / detail::kFp8Block : 0;
  static constexpr int kBytes = Words::kBytes + 4 * kScales;

  int base;

  [[nodiscard]] HALFTILE_DEVICE Words words() const { return {base}; }
  [[nodiscard]] HALFTILE_DEVICE int scale(unsigned col, unsigned k) const {
    return base + Words::kBytes + static_cast<int>(4 * (k / detail::kFp8Block * kCols + col));
  }
};

/// One thread's share of copying successive K steps. Scales may have any type and strides, so they go through a
/// register. They are 1 where the tokens have no groups.
template <class T, int kCols, int kDepth, int kThreads>
class TokenLoader {
 public:
  using Tile = TokenTile<T, kCols, kDepth>;
  static_assert(Tile::kScales <= kThreads, "a thread copies one scale: use more waves or a smaller tile");

  HALFTILE_DEVICE TokenLoader(const Tokens& tokens, std::int64_t col, int step)
      : words_(tokens.words, col, std::int64_t{step} * Tile::kWords),
        scales_(tokens.scales),
        col_(col + kernel::thread_index() % kCols),
        group_(step * kGroups + kernel::thread_index() / kCols),
        groups_(tokens.has_groups() && copies_scale() && col_ < scales_.cols ? static_cast<int>(scales_.rows) : 0) {}

  HALFTILE_DEVICE void start(Tile tile) {
    words_.start(tile.words());
    // Only `finish` looks at the bits, as that waits for the load.
    if (Tile::kScales == 0 || group_ >= groups_) return;
    scale_bits_ = scales_.dtype == DType::f32 ? *kernel::address<std::uint32_t>(scales_, group_, col_)
                                              : *kernel::address<std::uint16_t>(scales_, group_, col_);
  }

  HALFTILE_DEVICE void finish(Tile tile) {
    words_.finish(tile.words());
    if (!copies_scale()) return;
    kernel::store_shared(tile.scale(0, 0) + 4 * kernel::thread_index(),
                         group_ < groups_ ? decode_scale(scale_bits_, scales_.dtype) : 1.0F);
    group_ += kGroups;
  }

 private:
  static constexpr int kGroups = Tile::kScales / kCols;

  static HALFTILE_DEVICE bool copies_scale() { return Tile::kScales > 0 && kernel::thread_index() < Tile::kScales; }

  kernel::detail::TileLoader<kernel::Layout::k_major, kCols, Tile::kWords, kThreads> words_;
  const ConstMatrixView& scales_;
  std::int64_t col_;
  int group_;
  int groups_;
  std::uint32_t scale_bits_ = 0;
};

}  // namespace halftile::gpu::inline HALFTILE_TARGET
