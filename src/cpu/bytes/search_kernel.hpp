// The exhaustive search over one `SearchTile`. A vector holds a row of neighbouring blocks, and the SAD instruction
// gives one 64-bit lane for each eight pixels. Its lowest 16-bit field is their cost; a sliding SAD fills the other
// three with the costs of the next three dx.
//
// Offsets are dropped once part of a block costs more than the best whole, which changes no result. Most motion is
// small, so dx goes from the middle outwards.
#pragma once

#include "cpu/isa/array_vectors.hpp"

namespace halftile::detail::cpu {

template <class Arch, int kBlock, bool kMasked>
class BlockSearcher {
 public:
  static void search(const SearchTile& tile, std::uint32_t* keys) {
    constexpr int kStep = kSlides ? 4 : 1;
    const int columns = ceil_div(tile.dx_count, kStep);
    for (int x = 0; x < SearchTile::kWidth; x += sizeof(Bytes)) {
      Words best = Words{} + kNoMatch;
      for (int i = 0; i < columns; ++i) {
        best = search_column(tile, x, kStep * (columns / 2 + (i % 2 == 0 ? i / 2 : -1 - i / 2)), best);
      }
      store(keys + x / 4, best);
    }
  }

 private:
  using Bytes = typename Arch::Bytes;
  using Shorts = typename Arch::Shorts;
  using Words = typename Arch::Words;
  using Ints = typename Arch::Ints;
  using Longs = typename Arch::Longs;

  static constexpr bool kSlides = Arch::kHasSlidingSad && !kMasked;
  static constexpr int kPasses = kSlides ? 2 : 1;  ///< A sliding SAD takes four of the eight pixels.
  static constexpr int kGroup = 11;                ///< Costs in registers, for as many dy
  static_assert(SearchTile::kMaxOffsets % kGroup == 0);

  using Column = Bytes[kBlock + SearchTile::kMaxOffsets - 1];

  /// Tries every dy at one dx. Each word of `best` is its block's least key so far.
  HALFTILE_INLINE static Words search_column(const SearchTile& tile, int x, int dx, Words best) {
    Column columns[kPasses];  // Aligned copies, as each row is read many times.
    const int rows = kBlock + round_up(tile.dy_count, kGroup) - 1;
    for (int pass = 0; pass < kPasses; ++pass) {
#pragma GCC unroll 4
      for (int row = 0; row < rows; ++row) columns[pass][row] = load<Bytes>(&tile.window[row][x + dx + 4 * pass]);
    }
    const Words tags[2] = {tag(tile, x, dx), tag(tile, x, dx + 1)};
    for (int dy = 0; dy < tile.dy_count; dy += kGroup) {
      Shorts costs[kGroup];
      HALFTILE_UNROLL_FULLY
      for (Shorts& cost : costs) cost = Shorts{};
      int row = 0;
#pragma GCC unroll 1
      for (; row < kBlock; row += 2) {
        if (kBlock == 16 && (row == 4 || row == 8) && all_lose(costs, tags, best)) break;
        HALFTILE_UNROLL_FULLY
        for (int pass = 0; pass < kPasses; ++pass) add_two_rows(tile, x, row, pass, &columns[pass][dy + row], costs);
      }
      if (row == kBlock) best = keep_best(costs, tags, dy, tile.dy_count - dy, best);
    }
    return best;
  }

  /// The dx of each word's low field, or `kNoMatch` if its block may not take it.
  HALFTILE_INLINE static Words tag(const SearchTile& tile, int x, int dx) {
    // The high word of a lane holds the fields two further on, or nothing.
    const auto word_dx = bit_cast<Ints>(Longs{} + (std::uint64_t{kSlides ? 2 : 0x100} << 32)) + dx;
    return bit_cast<Words>(word_dx | (word_dx < load<Ints>(tile.first_dx + x / 4)) |
                           (word_dx > load<Ints>(tile.last_dx + x / 4)));
  }

  /// The lesser key of each word's fields, without dy.
  HALFTILE_INLINE static Words keys_of(Shorts costs, const Words (&tags)[2]) {
    const auto fields = bit_cast<Words>(kBlock == 16 ? costs + Arch::swap_lane_pairs(costs) : costs);
    const Words low = fields << 16 | tags[0];
    return kSlides ? lesser(low, (fields & 0xffff0000) | tags[1]) : low;
  }

  /// The least costs of a block's two halves, even at different dy, are a lower bound of every offset's.
  HALFTILE_INLINE static bool all_lose(const Shorts (&costs)[kGroup], const Words (&tags)[2], Words best) {
    Shorts least = costs[0];
    HALFTILE_UNROLL_FULLY
    for (const Shorts& cost : costs) least = lesser(least, cost);
    return Arch::none_less(keys_of(least, tags), best);
  }

  HALFTILE_INLINE static Words keep_best(const Shorts (&costs)[kGroup], const Words (&tags)[2], int dy, int count,
                                         Words best) {
    Words least = Words{} + kNoMatch;
    HALFTILE_UNROLL_FULLY
    for (int i = 0; i < kGroup; ++i) {
      if (i < count) least = lesser(least, keys_of(costs[i], tags) | i << 8);
    }
    const auto pairs = bit_cast<Longs>(least == kNoMatch ? least : least + (dy << 8));
    return lesser(best, lesser(bit_cast<Words>(pairs), bit_cast<Words>(pairs << 32 | pairs >> 32)));
  }

  /// Two at once, so that each load of the reference serves two instructions.
  HALFTILE_INLINE static void add_two_rows(const SearchTile& tile, int x, int row, int pass, const Bytes* reference,
                                           Shorts (&costs)[kGroup]) {
    const Bytes current[2] = {load<Bytes>(&tile.current[row][x]), load<Bytes>(&tile.current[row + 1][x])};
    const auto sad = [&](int i, Bytes pixels) __attribute__((always_inline)) {
      if constexpr (kMasked) pixels &= load<Bytes>(&tile.mask[row + i][x]);
      if constexpr (kSlides) {
        return Arch::sliding_sad(current[i], pass, pixels);
      } else {
        return Arch::sad(current[i], pixels);
      }
    };
    HALFTILE_UNROLL_FULLY
    for (int i = 0; i <= kGroup; ++i) {
      // Without `volatile`, g++ loads it twice, or keeps it for the next call and spills the costs.
      const Bytes pixels = static_cast<const volatile Bytes*>(reference)[i];
      if (i > 0) costs[i - 1] += sad(1, pixels);
      if (i < kGroup) costs[i] += sad(0, pixels);
    }
  }
};

template <class Arch>
void search_tile(const SearchTile& tile, std::uint32_t* keys) {
  if (tile.block == 8) {
    (tile.needs_mask ? BlockSearcher<Arch, 8, true>::search : BlockSearcher<Arch, 8, false>::search)(tile, keys);
  } else {
    (tile.needs_mask ? BlockSearcher<Arch, 16, true>::search : BlockSearcher<Arch, 16, false>::search)(tile, keys);
  }
}

}  // namespace halftile::detail::cpu
