// The portable kernels for quantised weights, and the model of what those need beyond the `Arch` of portable.hpp.
#include "cpu/isa/portable.hpp"
#include "cpu/matmul/quantized_methods.hpp"

namespace halftile::detail::cpu {
namespace {

struct Portable : PortableBase<Portable> {
  /// Vectors of rows in a tile that has this many columns
  static constexpr int narrow_vectors(int /*cols*/) { return 4; }
  static constexpr int kNarrowTileCols = 2;
  static constexpr int kMaxNarrowCols = 2;
  static constexpr int kMaxSparseNarrowCols = 1;
  static constexpr int kWideVectors = 2;
  static constexpr int kWideTileCols = 4;
  static constexpr int kWideExpandedWords = 4096;  ///< Of A, which stay in the level 1 cache

  /// As `multiply_add`, but for f32 even in an `Arch` that multiplies pairs.
  static Floats multiply_add_floats(Floats a, Floats b, Floats sum) { return multiply_add(a, b, sum); }

  static Words load_u8(const void* from) {
    const auto* const bytes = static_cast<const std::uint8_t*>(from);
    return Words{bytes[0], bytes[1], bytes[2], bytes[3]};
  }

  /// The first (0) or second (1) code of each of the adjacent pairs.
  static Floats load_fp8(const void* pairs, int which) { return from_fp8<Portable>(load_u16(pairs) >> 8 * which); }
};

}  // namespace

QuantizedMethods portable_quantized_methods() { return quantized_methods_for<Portable>(); }

}  // namespace halftile::detail::cpu
