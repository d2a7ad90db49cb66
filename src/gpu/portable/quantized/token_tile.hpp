// One K step of the activations in shared memory, and the copy that brings it there.
#pragma once

#include <algorithm>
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

  /// From a multiple of 8 tokens on, where the swizzle repeats. The compiler would work it out again for each load.
  [[nodiscard]] HALFTILE_DEVICE Words words(int col = 0) const { return {base + col * 2 * kWords}; }
  [[nodiscard]] HALFTILE_DEVICE int scale(unsigned col, unsigned k) const {
    return base + Words::kBytes + static_cast<int>(4 * (k / detail::kFp8Block * kCols + col));
  }
};

/// One thread's share of copying successive K steps of the words. What lies outside them arrives as zeros. Unlike
/// `TileLoader` it takes only rows of whole chunks, and keeps a thread on few lines, so most offsets are constants.
template <int kCols, int kWords, int kThreads>
class WordLoader {
 public:
  using Tile = kernel::detail::SharedTile<kernel::Layout::k_major, kCols, kWords>;

  HALFTILE_DEVICE WordLoader(const ConstMatrixView& words, std::int64_t col, int step)
      : line_(static_cast<unsigned>(kernel::thread_index()) % kThreads / kLanes),
        chunk_(static_cast<unsigned>(kernel::thread_index()) % kLanes),
        stride_(kLinesAtOnce * words.row_stride),
        next_(static_cast<const std::uint16_t*>(words.data) + (col + line_) * words.row_stride +
              std::int64_t{step} * kWords + 8 * chunk_),
        lines_left_(kernel::detail::clamp(words.rows - col, kCols) - static_cast<int>(line_)),
        turns_left_(static_cast<int>(static_cast<std::uint64_t>(words.cols + (kTurn - 1 - 8 * chunk_)) / kTurn) -
                    step * kAlong) {}

  HALFTILE_DEVICE void start(Tile tile) {
    for_each_copy(tile, [&](int down, int along, int to) {
      const bool exists = kDown > kAlong ? down * kLinesAtOnce < (along < turns_left_ ? lines_left_ : 0)
                                         : along < (down * kLinesAtOnce < lines_left_ ? turns_left_ : 0);
      copies_[down][along].start(to, next_ + down * stride_ + along * kTurn, exists ? 16 : 0);
    });
    next_ += kWords;
    turns_left_ -= kAlong;
  }

  HALFTILE_DEVICE void finish(Tile tile) {
    for_each_copy(tile, [&](int down, int along, int to) { copies_[down][along].finish(to); });
  }

 private:
  /// The threads of a line, which copy at least 128 bytes of it in each turn.
  static constexpr int kLanes = std::clamp<int>(kThreads / kCols, 8, Tile::kLineChunks);
  static constexpr int kTurn = 8 * kLanes;
  static constexpr int kAlong = kWords / kTurn;
  static constexpr int kLinesAtOnce = kThreads / kLanes;
  static constexpr int kDown = kernel::ceil_div(kCols, kLinesAtOnce);
  static_assert(Tile::kLineChunks >= 8 && kLinesAtOnce % 8 == 0, "the swizzle must repeat between a thread's copies");

  template <class Body>
  HALFTILE_DEVICE void for_each_copy(Tile tile, Body body) const {
    if (kLinesAtOnce > kCols && line_ >= kCols) return;
    HALFTILE_UNROLL
    for (int i = 0; i < kDown * kAlong; ++i) {
      const int down = i / kAlong;
      const int along = i % kAlong;
      body(down, along, tile.chunk(line_, chunk_) + 2 * (down * kLinesAtOnce * kWords + along * kTurn));
    }
  }

  unsigned line_;
  unsigned chunk_;
  std::int64_t stride_;
  const std::uint16_t* next_;
  int lines_left_;
  int turns_left_;  ///< In which its chunk is inside the rows.
  kernel::ChunkCopy copies_[kDown][kAlong];
};

/// The same with the scales. They may have any type and strides, so they go through a
/// register. They are 1 where the tokens have no groups.
template <class T, int kCols, int kDepth, int kThreads>
class TokenLoader {
 public:
  using Tile = TokenTile<T, kCols, kDepth>;
  static_assert(Tile::kScales <= kThreads, "a thread copies one scale: use more waves or a smaller tile");

  HALFTILE_DEVICE TokenLoader(const Tokens& tokens, std::int64_t col, int step)
      : words_(tokens.words, col, step),
        scales_(tokens.scales),
        col_(col + member() % kCols),
        group_(step * kGroups + member() / kCols),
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
    kernel::store_shared(tile.scale(0, 0) + 4 * member(),
                         group_ < groups_ ? decode_scale(scale_bits_, scales_.dtype) : 1.0F);
    group_ += kGroups;
  }

 private:
  static constexpr int kGroups = Tile::kScales / kCols;

  static HALFTILE_DEVICE int member() {
    return static_cast<int>(static_cast<unsigned>(kernel::thread_index()) % kThreads);
  }
  static HALFTILE_DEVICE bool copies_scale() { return Tile::kScales > 0 && member() < Tile::kScales; }

  WordLoader<kCols, Tile::kWords, kThreads> words_;
  const ConstMatrixView& scales_;
  std::int64_t col_;
  int group_;
  int groups_;
  std::uint32_t scale_bits_ = 0;
};

}  // namespace halftile::gpu::inline HALFTILE_TARGET
