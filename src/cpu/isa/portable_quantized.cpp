// The portable kernels for quantised weights, and the model of what those need beyond the `Arch` of portable.hpp.
#include "cpu/isa/portable.hpp"
#include "cpu/matmul/quantized_methods.hpp"

namespace halftile::detail::cpu {
namespace {

struct Portable : PortableBase<Portable> {
  static constexpr int kNarrowVectors = 4;
  static constexpr int kNarrowTileCols = 2;
  static constexpr int kMaxNarrowCols = 2;
  static constexpr int kMaxSparseNarrowCols = 1;
  static constexpr int kWideTileCols = 4;

  /// As `multiply_add`, but for f32 even in an `Arch` that multiplies pairs.
  static Floats multiply_add_floats(Floats a, Floats b, Floats sum) { return multiply_add(a, b, sum); }

  static Words load_u8(const void* from) {
    const auto* const bytes = static_cast<const std::uint8_t*>(from);
    return Words{bytes[0], bytes[1], bytes[2], bytes[3]};
  }

  /// Reads NaN as ±480.
  static Floats load_fp8(const void* from) {
    const Words bits = load_u8(from);
    const auto normal = bit_cast<Floats>(((bits & 0x7f) << 20) + ((127 - 7) << 23));
    const Floats subnormal = 2 * normal - 0x1p-6F;  // The smaller just where the exponent is 0
    return bit_cast<Floats>(bit_cast<Words>(subnormal < normal ? subnormal : normal) | bits >> 7 << 31);
  }
};

}  // namespace

QuantizedMethods portable_quantized_methods() { return quantized_methods_for<Portable>(); }

}  // namespace halftile::detail::cpu
