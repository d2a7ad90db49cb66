// Chooses the kernel that sums the leaves of a band.
#pragma once

#include "cpu/reduce/long_rows_kernel.hpp"
#include "cpu/reduce/short_rows_kernel.hpp"

namespace halftile::detail::cpu {

template <class Arch, class T>
void sum_leaves_of(const Band& band, void* sums) {
  auto* const reals = static_cast<typename Arch::Real*>(sums);
  if (band.has_short_rows) return ShortRowsKernel<Arch>::template run<T>(band, reals);
  // Each column of a step is a stream of memory, which limits them. A band of one vector needs longer steps.
  if (band.rows <= Arch::kLanes && band.leaf_bits >= 5) return LongRowsKernel<Arch, T, 5>::run(band, reals);
  LongRowsKernel<Arch, T, Band::kMinLeafBits>::run(band, reals);
}

template <class Arch>
void sum_leaves(const Band& band, void* sums) {
  if (band.dtype == DType::f64) return sum_leaves_of<Wide<Arch>, double>(band, sums);
  if (band.dtype == DType::f32) return sum_leaves_of<Arch, float>(band, sums);
  if (band.dtype == DType::f16) return sum_leaves_of<Arch, Half>(band, sums);
  sum_leaves_of<Arch, BFloat16>(band, sums);
}

}  // namespace halftile::detail::cpu
