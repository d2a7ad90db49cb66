// The array kernels on 16-byte vectors in the compiler's own notation, for any CPU. This is also the model of an
// `Arch`.
#include "cpu/bytes/map_kernel.hpp"
#include "cpu/bytes/search_kernel.hpp"
#include "cpu/reduce/leaves_kernel.hpp"
#include "cpu/reduce/reduce_kernel.hpp"

namespace halftile::detail::cpu {
namespace {

struct Portable : VectorTypes<16> {
  static constexpr bool kHasSlidingSad = false;

  // Loads widen one vector's worth of elements, and the store narrows them.

  static Ints load_u8(const std::uint8_t* from) { return Ints{from[0], from[1], from[2], from[3]}; }

  static Words load_u16(const void* from) {
    return bit_cast<Words>(
        __builtin_shufflevector(bit_cast<Shorts>(Longs{load<std::uint64_t>(from)}), Shorts{}, 0, 8, 1, 8, 2, 8, 3, 8));
  }

  static Longs load_u32(const char* from) { return Longs{load<std::uint32_t>(from), load<std::uint32_t>(from + 4)}; }

  [[gnu::noinline]] static Floats load_f16(const Half* from) {
    Floats values;
    for (int i = 0; i < kLanes; ++i) values[i] = kernel::to_float(load<Half>(from + i));
    return values;
  }

  static void store_u8(std::uint8_t* to, Words bytes) {
    for (int i = 0; i < kLanes; ++i) to[i] = bytes[i];
  }

  /// A store that need not pass through the caches, aligned to 16 bytes.
  static void stream(char* to, Words words) { store(to, words); }

  /// a0 + a1, a2 + a3, ..., b0 + b1, ...
  static Floats add_pairs(Floats a, Floats b) {
    return __builtin_shufflevector(a, b, 0, 2, 4, 6) + __builtin_shufflevector(a, b, 1, 3, 5, 7);
  }

  /// Lane i is the sum of vector i, as a tree of neighbours.
  static Floats fold(const Floats (&v)[kLanes]) { return add_pairs(add_pairs(v[0], v[1]), add_pairs(v[2], v[3])); }
  static Doubles fold(const Doubles (&v)[2]) { return Doubles{v[0][0], v[1][0]} + Doubles{v[0][1], v[1][1]}; }

  /// The two products in each word, added. The factors are signed.
  static Words dot_pairs(Shorts a, Shorts b) {
    const auto x = bit_cast<Words>(a);
    const auto y = bit_cast<Words>(b);
    const auto high = [](Words words) { return bit_cast<Ints>(words) >> 16; };
    return bit_cast<Words>(high(x << 16) * high(y << 16) + high(x) * high(y));
  }

  /// The SAD of each eight bytes, in the lowest field of their lane.
  static Shorts sad(Bytes a, Bytes b) {
    const auto distances = bit_cast<Shorts>(greater(a, b) - lesser(a, b));
    auto sums = bit_cast<Longs>((distances & 0xff) + (distances >> 8));
    sums += sums >> 32;
    return bit_cast<Shorts>((sums + (sums >> 16)) & 0xffff);
  }

  static bool none_less(Words a, Words b) {
    const auto less = bit_cast<Longs>(a < b);
    return (less[0] | less[1]) == 0;
  }

  /// Swaps neighbouring 64-bit lanes.
  static Shorts swap_lane_pairs(Shorts x) { return __builtin_shufflevector(x, x, 4, 5, 6, 7, 0, 1, 2, 3); }
};

}  // namespace

ArrayKernels portable_array_kernels() {
  return {reduce_pieces<Portable, false>, reduce_pieces<Portable, true>, sum_leaves<Portable>,
          MapKernels<Portable>::map, search_tile<Portable>};
}

}  // namespace halftile::detail::cpu
