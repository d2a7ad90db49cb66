// The 8-bit warp-level matrix instructions: for int8 from sm_80, and for fp8 from sm_89. The accumulators' type chooses
// between them: int for int8, and float for OCP's e4m3.
#pragma once

#include <cstdint>
#include <type_traits>

#include <halftile/kernel/arch/simt.hpp>

namespace halftile::kernel::inline HALFTILE_TARGET::sm80 {

/// Whether the code is being built for a chip that has the fp8 forms.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
inline constexpr bool kHasFp8 = true;
#else
inline constexpr bool kHasFp8 = false;
#endif

#if defined(HALFTILE_EMULATED)

inline void mma_m16n8k32(int (&d)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2],
                         machine::Site site = machine::Site::caller()) {
  machine::multiply({&kByteMma, DType::int8, d, a, b}, site);
}

inline void mma_sp_m16n8k64(int (&d)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[4],
                            std::uint32_t metadata, machine::Site site = machine::Site::caller()) {
  machine::multiply({&kByteMmaSp, DType::int8, d, a, b, metadata}, site);
}

#else

/// d (16x8) += a (16x32) · b (32x8)
HALFTILE_DEVICE void mma_m16n8k32(int (&d)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

HALFTILE_DEVICE void mma_m16n8k32(float (&d)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) {
  asm("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

/// d (16x8) += a (16x64, 2:4) · b (64x8). Every lane gives sparsity metadata, so the selector is 0.
HALFTILE_DEVICE void mma_sp_m16n8k64(int (&d)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[4],
                                     std::uint32_t metadata) {
  asm("mma.sp::ordered_metadata.sync.aligned.m16n8k64.row.col.s32.s8.s8.s32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9, %10, %11}, {%0, %1, %2, %3}, %12, 0;"
      : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "r"(b[2]), "r"(b[3]), "r"(metadata));
}

HALFTILE_DEVICE void mma_sp_m16n8k64(float (&d)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[4],
                                     std::uint32_t metadata) {
  asm("mma.sp::ordered_metadata.sync.aligned.m16n8k64.row.col.f32.e4m3.e4m3.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9, %10, %11}, {%0, %1, %2, %3}, %12, 0;"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "r"(b[2]), "r"(b[3]), "r"(metadata));
}

#endif

}  // namespace halftile::kernel::inline HALFTILE_TARGET::sm80
