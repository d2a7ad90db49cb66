#include "cpu/isa/array_kernels.hpp"

#include "cpu/isa/isa.hpp"

namespace halftile::detail::cpu {

ArrayKernels array_kernels([[maybe_unused]] const Context& context) {
#ifdef __x86_64__
  Isa isa = best_isa();
  for (const Isa lower : {Isa::portable, Isa::avx2}) {
    if (lower < isa && context.kernel == name(lower)) isa = lower;
  }
  if (isa >= Isa::avx2) {
    ArrayKernels kernels = avx2_array_kernels();
    if (isa >= Isa::avx512) kernels.search = avx512_search;  // The others wait for memory, not for wider vectors.
    return kernels;
  }
#endif
  return portable_array_kernels();
}

}  // namespace halftile::detail::cpu
