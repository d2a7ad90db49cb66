// int8 x int8 with AVX-512 VNNI. The tile size was measured on an Intel Ice Lake.
#include "cpu/isa/avx512.hpp"
#include "cpu/matmul/int8_dot.hpp"

namespace halftile::detail::cpu {
namespace {

struct Vnni : Avx512Singles<Vnni> {
  static constexpr int kInt8TileCols = 6;
  static constexpr int int8_vectors(int /*cols*/) { return 4; }

  /// This is the form that does not saturate. With its intrinsic, g++ 12 copies each sum twice.
  static Words dot(Words unsigned_bytes, Words signed_bytes, Words sum) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(unsigned_bytes), "v"(signed_bytes));
    return sum;
  }
};

}  // namespace

Method avx512vnni_int8_method() { return Int8Dot<Vnni>::method(); }

}  // namespace halftile::detail::cpu
