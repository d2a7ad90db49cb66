// The instructions that the epilogue and its activations are built from.
#pragma once

#include <halftile/kernel/arch/target.hpp>

namespace halftile::kernel {

struct ScalarMath {
  static HALFTILE_HOST_DEVICE float multiply_add(float a, float b, float c) { return a * b + c; }

  static HALFTILE_HOST_DEVICE float exp2(float x) {
#if defined(__CUDA_ARCH__)
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
#elif defined(__HIP_DEVICE_COMPILE__)
    return __builtin_amdgcn_exp2f(x);
#else
    return __builtin_exp2f(x);
#endif
  }

  static HALFTILE_HOST_DEVICE float reciprocal(float x) {
#if defined(__CUDA_ARCH__)
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
#elif defined(__HIP_DEVICE_COMPILE__)
    return __builtin_amdgcn_rcpf(x);
#else
    return 1 / x;
#endif
  }

  /// min(|x|, limit), or the limit for NaN.
  static HALFTILE_HOST_DEVICE float magnitude_up_to(float x, float limit) {
    return __builtin_fminf(__builtin_fabsf(x), limit);
  }

  /// max(x, 0), or NaN for NaN.
  static HALFTILE_HOST_DEVICE float positive_part(float x) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    asm("max.NaN.f32 %0, %0, 0f00000000;" : "+f"(x));
    return x;
#else
    return x < 0 ? 0 : x;
#endif
  }
};

}  // namespace halftile::kernel
