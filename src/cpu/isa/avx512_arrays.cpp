// The block search on AVX-512.
#include <immintrin.h>

#include "cpu/bytes/search_kernel.hpp"

namespace halftile::detail::cpu {
namespace {

struct Avx512 : VectorTypes<64> {
  static constexpr bool kHasSlidingSad = true;

  static Shorts sad(Bytes a, Bytes b) {
    return bit_cast<Shorts>(_mm512_sad_epu8(bit_cast<__m512i>(a), bit_cast<__m512i>(b)));
  }

  /// Field j of each lane is the SAD of word `word` of that lane of `a` with bytes j to j + 3 of that lane of `window`.
  /// The instruction takes fields 0 and 1 from a lane's low word and the others from its high one, so both get a copy.
  static Shorts sliding_sad(Bytes a, int word, Bytes window) {
    constexpr int kInOrder = 0xe4;
    const auto words = bit_cast<__m512i>(a);
    const __m512i twice =
        word == 0 ? _mm512_shuffle_epi32(words, _MM_PERM_CCAA) : _mm512_shuffle_epi32(words, _MM_PERM_DDBB);
    return bit_cast<Shorts>(_mm512_dbsad_epu8(twice, bit_cast<__m512i>(window), kInOrder));
  }

  static bool none_less(Words a, Words b) {
    return _mm512_cmplt_epu32_mask(bit_cast<__m512i>(a), bit_cast<__m512i>(b)) == 0;
  }

  static Shorts swap_lane_pairs(Shorts x) {
    return bit_cast<Shorts>(_mm512_shuffle_epi32(bit_cast<__m512i>(x), _MM_PERM_BADC));
  }
};

}  // namespace

void avx512_search(const SearchTile& tile, std::uint32_t* keys) { search_tile<Avx512>(tile, keys); }

}  // namespace halftile::detail::cpu
