// The 16-bit warp-level matrix instructions of sm_80 and later. T is Half or BFloat16.
#pragma once

#include <cstdint>

#include <halftile/kernel/arch/float16.hpp>
#include <halftile/kernel/arch/simt.hpp>

#if defined(HALFTILE_EMULATED)
#include <halftile/kernel/arch/emulated/sm80.hpp>
#else

namespace halftile::kernel::inline HALFTILE_TARGET::sm80 {

/// Loads four 8x8 matrices. Lane l gives the offset of row l % 8 of matrix l / 8, and receives elements 2 (l % 4) and
/// the next of row l / 4 of each matrix, or of its transpose.
template <bool kTranspose>
HALFTILE_DEVICE void ldmatrix(std::uint32_t (&r)[4], int offset) {
  const std::uint32_t address = cuda_detail::shared_address(offset);
  if constexpr (kTranspose) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(address));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(address));
  }
}

template <class T>
inline constexpr char kOperandTypes[] = "f16.f16";
template <>
inline constexpr char kOperandTypes<BFloat16>[] = "bf16.bf16";

/// d (16x8) += a (16x16) · b (16x8)
template <class T>
HALFTILE_DEVICE void mma_m16n8k16(float (&d)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) {
  static_assert(kernel::detail::kIsFloat16<T>, "this instruction takes Half or BFloat16");
  asm("mma.sync.aligned.m16n8k16.row.col.f32.%10.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "C"(kOperandTypes<T>));
}

/// d (16x8) += a (16x32, 2:4) · b (32x8). Of each four lanes, 2 kSelector and the next give the sparsity metadata.
template <class T, int kSelector>
HALFTILE_DEVICE void mma_sp_m16n8k32(float (&d)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[4],
                                     std::uint32_t metadata) {
  static_assert(kernel::detail::kIsFloat16<T>, "this instruction takes Half or BFloat16");
  asm("mma.sp::ordered_metadata.sync.aligned.m16n8k32.row.col.f32.%14.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9, %10, %11}, {%0, %1, %2, %3}, %12, %13;"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "r"(b[2]), "r"(b[3]), "r"(metadata),
        "n"(kSelector), "C"(kOperandTypes<T>));
}

}  // namespace halftile::kernel::inline HALFTILE_TARGET::sm80

#endif
