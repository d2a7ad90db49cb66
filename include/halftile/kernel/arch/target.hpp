// Function qualifiers that mean the same under every compiler.
#pragma once

#if defined(__CUDACC__) || defined(__HIP__)
#define HALFTILE_DEVICE __attribute__((device, always_inline)) inline
#define HALFTILE_HOST_DEVICE __attribute__((host, device, always_inline)) inline
#define HALFTILE_UNROLL _Pragma("unroll")
#define HALFTILE_NO_UNROLL _Pragma("unroll 1")
#else
#define HALFTILE_DEVICE inline
#define HALFTILE_HOST_DEVICE __attribute__((always_inline)) inline
#define HALFTILE_UNROLL
#define HALFTILE_NO_UNROLL
#endif
