// The exhaustive block search. A thread block takes a row of eight image blocks, with 32 threads for each. It stages
// the part of the reference that a rectangle of offsets reaches; then each thread slides its image block over four
// neighbouring dx at a time, which is what AMD's quad SAD computes.
#pragma once

#include <algorithm>
#include <cstdint>

#include <halftile/kernel/arch/packed.hpp>
#include <halftile/kernel/reduce.hpp>

#include "core/bytes_problem.hpp"
#include "gpu/common/packet.hpp"
#include "gpu/select/kernel_table.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

/// The costs of four neighbouring dx. Without a quad SAD instruction, keeping them in one word would double the work.
template <bool kMasked>
class QuadCosts {
 public:
#if defined(HALFTILE_CDNA)
  HALFTILE_DEVICE void add(std::uint64_t window, std::uint32_t pixels) {
    fields_ =
        kMasked ? kernel::mqsad_pk_u16_u8(window, pixels, fields_) : kernel::qsad_pk_u16_u8(window, pixels, fields_);
  }

  [[nodiscard]] HALFTILE_DEVICE std::uint32_t at(int j) const { return fields_ >> 16 * j & 0xffff; }

 private:
  std::uint64_t fields_ = 0;
#else
  HALFTILE_DEVICE void add(std::uint64_t window, std::uint32_t pixels) {
    HALFTILE_UNROLL
    for (int j = 0; j < 4; ++j) {
      const auto bytes = static_cast<std::uint32_t>(window >> 8 * j);
      costs_[j] = kMasked ? kernel::msad_u8(bytes, pixels, costs_[j]) : kernel::sad_u8(bytes, pixels, costs_[j]);
    }
  }

  [[nodiscard]] HALFTILE_DEVICE std::uint32_t at(int j) const { return costs_[j]; }

 private:
  std::uint32_t costs_[4] = {};
#endif
};

template <int kBlock, bool kMasked>
struct MatchKernel {
  static constexpr int kTeam = 32;
  static constexpr int kTeams = 8;
  static constexpr int kThreads = kTeam * kTeams;

  detail::MatchProblem problem;

  static void launch(const detail::MatchProblem& problem, const Chip& chip, void* stream) {
    const std::int64_t tasks = problem.block_rows() * kernel::ceil_div(problem.block_cols(), kTeams);
    const std::int64_t blocks = std::min<std::int64_t>(tasks, chip.max_grid_blocks(kThreads));
    kernel::launch(MatchKernel{problem}, {static_cast<int>(blocks), kSharedBytes}, stream);
  }

  HALFTILE_DEVICE void operator()() const {
    const std::int64_t per_row = kernel::ceil_div(problem.block_cols(), kTeams);
    for (std::int64_t task = kernel::block_index(); task < problem.block_rows() * per_row;
         task += kernel::block_count()) {
      search(task / per_row * kBlock, task % per_row * kTeams * kBlock);
    }
  }

 private:
  static constexpr int kWords = kBlock / 4;
  // The offsets that are staged at once: rows of dy, and fours of dx. All those of a radius of 16 fit.
  static constexpr int kTileRows = 33;
  static constexpr int kTileQuads = 9;
  /// In words. Modulo 32 it is `kTileQuads`, so the threads of a team read different banks.
  static constexpr int kPitch = 41;
  static constexpr int kCurrent = 0;
  static constexpr int kWindow = kBlock * kTeams * kBlock;
  static constexpr int kSharedBytes = kWindow + (kBlock + kTileRows - 1) * kPitch * 4;

  HALFTILE_DEVICE void search(std::int64_t top, std::int64_t left) const {
    const int team = kernel::thread_index() / kTeam;
    const int rows = problem.extent(top, problem.current.rows);
    const int cols = problem.extent(left + team * kBlock, problem.current.cols);
    const detail::OffsetRange down = problem.range(top, problem.current.rows);
    const detail::OffsetRange across = problem.range(left + team * kBlock, problem.current.cols);
    const int first_dx = problem.range(left + (kTeams - 1) * kBlock, problem.current.cols).first;
    const int last_dx = problem.range(left, problem.current.cols).last;

    stage<kTeams * kWords, kTeams * kWords>(problem.current, top, left, rows, kCurrent);
    std::uint64_t best = UINT64_MAX;
    for (int tile_dy = down.first; tile_dy <= down.last; tile_dy += kTileRows) {
      const int tile_rows = down.last - tile_dy < kTileRows ? down.last - tile_dy + 1 : kTileRows;
      for (int tile_dx = first_dx; tile_dx <= last_dx; tile_dx += 4 * kTileQuads) {
        stage<kTeams * kWords + kTileQuads, kPitch>(problem.reference, top + tile_dy, left + tile_dx,
                                                    rows + tile_rows - 1, kWindow);
        kernel::barrier();
        for (int item = kernel::thread_index() % kTeam; cols > 0 && item < tile_rows * kTileQuads; item += kTeam) {
          const int dx = tile_dx + item % kTileQuads * 4;
          if (dx > across.last) continue;
          std::uint32_t costs[4];
          const int window = kWindow + 4 * (item / kTileQuads * kPitch + item % kTileQuads + team * kWords);
          if (rows == kBlock && cols == kBlock) {
            whole_costs(kCurrent + team * kBlock, window, costs);
          } else {
            clipped_costs(kCurrent + team * kBlock, window, rows, cols, costs);
          }
          HALFTILE_UNROLL
          for (int j = 0; j < 4; ++j) {
            const std::uint64_t score = detail::MatchProblem::score(costs[j], tile_dy + item / kTileQuads, dx + j);
            if (dx + j >= across.first && dx + j <= across.last && score < best) best = score;
          }
        }
        kernel::barrier();  // The next rectangle, or the next row of blocks, replaces what was staged.
      }
    }
    best = kernel::wave_reduce(
        best, [](std::uint64_t a, std::uint64_t b) { return a < b ? a : b; }, kTeam);
    if (cols > 0 && kernel::thread_index() % kTeam == 0) problem.store(top / kBlock, left / kBlock + team, best);
  }

  /// Copies rows of the image to shared memory, with zeros for the pixels to its left and right.
  template <int kRowWords, int kRowPitch>
  static HALFTILE_DEVICE void stage(const ConstMatrixView& image, std::int64_t top, std::int64_t left, int rows,
                                    int to) {
    for (int i = kernel::thread_index(); i < rows * kRowWords; i += kThreads) {
      std::uint32_t word = 0;
      HALFTILE_UNROLL
      for (int byte = 0; byte < 4; ++byte) {
        const std::int64_t col = left + i % kRowWords * 4 + byte;
        if (col < 0 || col >= image.cols) continue;
        word |= std::uint32_t{*kernel::address<std::uint8_t>(image, top + i / kRowWords, col)} << 8 * byte;
      }
      kernel::store_shared(to + 4 * (i / kRowWords * kRowPitch + i % kRowWords), word);
    }
  }

  static HALFTILE_DEVICE void whole_costs(int current, int window, std::uint32_t (&costs)[4]) {
    QuadCosts<kMasked> sums;
    HALFTILE_NO_UNROLL
    for (int first = 0; first < kBlock; first += 4) {
      HALFTILE_UNROLL
      for (int row = first; row < first + 4; ++row) {
        const auto pixels = kernel::load_shared<Packet<std::uint32_t, kWords>>(current + row * kTeams * kBlock);
        auto low = kernel::load_shared<std::uint32_t>(window + 4 * row * kPitch);
        HALFTILE_UNROLL
        for (int word = 0; word < kWords; ++word) {
          const auto high = kernel::load_shared<std::uint32_t>(window + 4 * (row * kPitch + word + 1));
          sums.add(std::uint64_t{high} << 32 | low, pixels.items[word]);
          low = high;
        }
      }
    }
    HALFTILE_UNROLL
    for (int j = 0; j < 4; ++j) costs[j] = sums.at(j);
  }

  static HALFTILE_DEVICE void clipped_costs(int current, int window, int rows, int cols, std::uint32_t (&costs)[4]) {
    HALFTILE_UNROLL
    for (std::uint32_t& cost : costs) cost = 0;
    HALFTILE_NO_UNROLL
    for (int row = 0; row < rows; ++row) {
      HALFTILE_UNROLL
      for (int col = 0; col < kBlock; col += 4) {
        const auto pixels = kernel::load_shared<std::uint32_t>(current + row * kTeams * kBlock + col);
        const std::uint64_t low = kernel::load_shared<std::uint32_t>(window + 4 * row * kPitch + col);
        const std::uint64_t high = kernel::load_shared<std::uint32_t>(window + 4 * row * kPitch + col + 4);
        const std::uint32_t inside = cols >= col + 4 ? ~0U : cols > col ? (1U << 8 * (cols - col)) - 1 : 0;
        const std::uint32_t counted = kMasked ? kernel::bytes_detail::nonzero_bytes(pixels) : inside;
        HALFTILE_UNROLL
        for (int j = 0; j < 4; ++j) costs[j] = kernel::sad_u8((high << 32 | low) >> 8 * j & counted, pixels, costs[j]);
      }
    }
  }
};

}  // namespace halftile::gpu::inline HALFTILE_TARGET
