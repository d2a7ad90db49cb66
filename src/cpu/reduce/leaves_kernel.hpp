// Chooses the kernel that sums the leaves of a band.
#pragma once

#include "cpu/reduce/few_rows_kernel.hpp"
#include "cpu/reduce/long_rows_kernel.hpp"
#include "cpu/reduce/short_rows_kernel.hpp"

namespace halftile::detail::cpu {

/// Takes as many columns as it can of a band that fills half a vector at most, and returns their count.
template <class Arch, class T>
std::int64_t sum_few_rows(const Band& band, typename Arch::Real* sums) {
  if constexpr (sizeof(T) < 8) {
    // With the longest leaves there is only one round, which wants them all.
    const auto& cols = band.axes->at[0];
    if (band.leaf_bits < Band::kMaxLeafBits || cols.size != band.row_length) return 0;
    if (band.row_stride != 1 || cols.strides[0] != band.rows) return 0;
    if (band.rows == 2) return FewRowsKernel<Arch, T, 2>::run(band, sums);
    if (band.rows == 3) return FewRowsKernel<Arch, T, 3>::run(band, sums);
  }
  if constexpr (sizeof(T) == 2) {  // Four rows of f32 wait for memory in either kernel.
    if (band.rows == 4) return FewRowsKernel<Arch, T, 4>::run(band, sums);
  }
  return 0;
}

template <class Arch, class T>
void sum_leaves_of(Band band, void* sums) {
  auto* const reals = static_cast<typename Arch::Real*>(sums);
  if (band.has_short_rows) return ShortRowsKernel<Arch>::template run<T>(band, reals);
  const std::int64_t done = sum_few_rows<Arch, T>(band, reals);
  band.start += done;
  band.cols -= done;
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
