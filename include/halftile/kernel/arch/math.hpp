// The two transcendental instructions that activations are built from.
#pragma once

#include <halftile/kernel/arch/target.hpp>

namespace halftile::kernel {

struct ScalarMath {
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
};

}  // namespace halftile::kernel
