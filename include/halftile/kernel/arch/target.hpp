// What a kernel source is being built for, and function qualifiers that mean the same under every compiler.
#pragma once

#if defined(__CUDACC__) || defined(__HIP__)
#define HALFTILE_DEVICE __attribute__((device, always_inline)) inline
#define HALFTILE_HOST_DEVICE __attribute__((host, device, always_inline)) inline
#define HALFTILE_UNROLL _Pragma("unroll")
#define HALFTILE_NO_UNROLL _Pragma("unroll 1")
#elif defined(__CCE__)  // Huawei's compiler, whose kernels share only the tile order.
#define HALFTILE_HOST_DEVICE __aicore__ inline
#else
#define HALFTILE_DEVICE inline
#define HALFTILE_HOST_DEVICE __attribute__((always_inline)) inline
#define HALFTILE_UNROLL
#define HALFTILE_NO_UNROLL
#endif

#define HALFTILE_INLINE_LAMBDA __attribute__((always_inline))

// Device code lives in an inline namespace of this name, so that one program can hold a kernel for several targets.
#if defined(__CUDACC__)
#define HALFTILE_TARGET cuda
#elif defined(__HIP__)
#define HALFTILE_TARGET hip
#define HALFTILE_CDNA
#elif defined(HALFTILE_EMULATE_CDNA3)
#define HALFTILE_TARGET emulated_cdna3
#define HALFTILE_CDNA
#define HALFTILE_EMULATED
#elif defined(HALFTILE_EMULATE_SM80)
#define HALFTILE_TARGET emulated_sm80
#define HALFTILE_EMULATED
#endif
