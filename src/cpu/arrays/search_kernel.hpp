// The exhaustive search over one `SearchTile`. A vector holds a row of neighbouring blocks, and the SAD instruction
// gives one 64-bit lane for each eight pixels. Its lowest 16-bit field is their cost; a sliding SAD fills the other
// three with the costs of the next three dx.
#pragma once

#include "cpu/arrays/vectors.hpp"

namespace halftile::detail::cpu {

template <class Arch, int kBlock, bool kMasked>
class BlockSearcher {
 public:
  static void search(const SearchTile& tile, std::uint32_t* keys) {
    for (int x = 0; x < SearchTile::kWidth; x += sizeof(Bytes)) {
      const auto first_dx = load<Ints>(tile.first_dx + x / 4);
      const auto last_dx = load<Ints>(tile.last_dx + x / 4);
      Words best = Words{} + kNoMatch;
      for (int dx = 0; dx < tile.dx_count; dx += kSlides ? 4 : 1) {
        Words fields[2] = {Words{} + kNoMatch, Words{} + kNoMatch};
        search_column(tile, x, dx, fields);
        HALFTILE_UNROLL_FULLY
        for (int field = 0; field < (kSlides ? 2 : 1); ++field) {
          // The high word of a lane holds the fields two further on, or nothing.
          const auto word_dx = bit_cast<Ints>(Longs{} + (std::uint64_t{kSlides ? 2 : 0x100} << 32)) + dx + field;
          const auto outside = bit_cast<Words>((word_dx < first_dx) | (word_dx > last_dx));
          best = lesser(best, fields[field] | bit_cast<Words>(word_dx) | outside);
        }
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

  /// Tries every dy at one dx, and keeps the least `cost << 16 | dy << 8` of the even and of the odd fields.
  HALFTILE_INLINE static void search_column(const SearchTile& tile, int x, int dx, Words (&best)[2]) {
    Bytes column[kPasses][kBlock + SearchTile::kMaxOffsets - 1];  // An aligned copy, as each row is read many times.
    const int rows = kBlock + round_up(tile.dy_count, kGroup) - 1;
    for (int pass = 0; pass < kPasses; ++pass) {
#pragma GCC unroll 4
      for (int row = 0; row < rows; ++row) column[pass][row] = load<Bytes>(&tile.window[row][x + dx + 4 * pass]);
    }
    for (int dy = 0; dy < tile.dy_count; dy += kGroup) {
      Shorts costs[kGroup];
      HALFTILE_UNROLL_FULLY
      for (Shorts& cost : costs) cost = Shorts{};
      HALFTILE_UNROLL_FULLY
      for (int pass = 0; pass < kPasses; ++pass) {
#pragma GCC unroll 1
        for (int row = 0; row < kBlock; row += 2) add_two_rows(tile, x, row, pass, &column[pass][dy + row], costs);
      }
      HALFTILE_UNROLL_FULLY
      for (int i = 0; i < kGroup; ++i) {
        if (dy + i >= tile.dy_count) break;
        const auto fields = bit_cast<Words>(kBlock == 16 ? costs[i] + Arch::swap_lane_pairs(costs[i]) : costs[i]);
        best[0] = lesser(best[0], fields << 16 | (dy + i) << 8);
        if constexpr (kSlides) best[1] = lesser(best[1], (fields & 0xffff0000) | (dy + i) << 8);
      }
    }
  }

  /// Two at once, so that each load of the reference serves two instructions.
  HALFTILE_INLINE static void add_two_rows(const SearchTile& tile, int x, int row, int pass, const Bytes* reference,
                                           Shorts (&costs)[kGroup]) {
    asm("" : "+r"(reference));  // Or g++ keeps the rows for the next call in registers, and spills the costs.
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
      const Bytes pixels = reference[i];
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
