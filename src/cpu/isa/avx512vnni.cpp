// Integer products with AVX-512 VNNI. The tile size was measured on an Intel Ice Lake.
#include "cpu/isa/avx512.hpp"
#include "cpu/matmul/int4_dot.hpp"
#include "cpu/matmul/int8_dot.hpp"

namespace halftile::detail::cpu {
namespace {

struct Vnni : Avx512Singles<Vnni> {
  static constexpr bool kHasVnni = true;
  static constexpr int narrow_vectors(int /*cols*/) { return 4; }
  static constexpr int kInt8TileCols = 6;
  static constexpr int int8_vectors(int /*cols*/) { return 4; }

  /// This is the form that does not saturate. With its intrinsic, g++ 12 copies each sum twice.
  static Words dot(Words unsigned_bytes, Words signed_bytes, Words sum) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(unsigned_bytes), "v"(signed_bytes));
    return sum;
  }

  static Words subtract_bytes(Words a, Words b) {
    return bit_cast<Words>(_mm512_sub_epi8(bit_cast<__m512i>(a), bit_cast<__m512i>(b)));
  }

  /// From a table of 16.
  static Words pick_bytes(const void* table, Words indices) {
    return shuffle_bytes(bit_cast<Words>(_mm512_broadcast_i32x4(load<__m128i>(table))), indices);
  }
};

}  // namespace

void use_avx512vnni(QuantizedMethods& methods) {
  methods.int8 = Int8Dot<Vnni>::method();
  if (!methods.int4.exists()) return;
  methods.int4 = Int4Dot<Vnni>::method();
  methods.sparse_int4 = Int4Dot<Vnni, true>::method();
}

}  // namespace halftile::detail::cpu
