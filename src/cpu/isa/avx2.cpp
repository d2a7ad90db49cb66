// AVX2 for floats.
#include "cpu/isa/avx2.hpp"
#include "cpu/matmul/methods.hpp"

namespace halftile::detail::cpu {
namespace {

struct Avx2 : Avx2Base<Avx2> {};

}  // namespace

Methods avx2_methods() { return methods_for<Avx2>(avx2_quantized_methods()); }

}  // namespace halftile::detail::cpu
