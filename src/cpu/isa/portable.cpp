// The portable kernels for floats.
#include "cpu/isa/portable.hpp"
#include "cpu/matmul/methods.hpp"

namespace halftile::detail::cpu {
namespace {

struct Portable : PortableBase<Portable> {};

}  // namespace

Methods portable_methods() { return methods_for<Portable>(portable_quantized_methods()); }

}  // namespace halftile::detail::cpu
