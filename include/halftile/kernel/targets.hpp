// From a device to the build of a kernel source that runs on it. Any C++ file may include this.
//
//   template <Target> void scale(MatrixView m);              // in a header
//   template <> void scale<kTarget>(MatrixView m) { ... }    // in the source that halftile_add_kernels builds
//   dispatch(m.device, [&]<Target kOn>() { scale<kOn>(m); });
#pragma once

#include <cstdint>
#include <functional>

#include <halftile/device.hpp>
#include <halftile/export.hpp>
#include <halftile/kernel/arch/target.hpp>

namespace halftile::kernel {

enum class Target : std::uint8_t { cuda, hip, cdna3, sm80 };

/// In a kernel source, what it is being built for.
#if defined(__CUDACC__)
constexpr Target kTarget = Target::cuda;
#elif defined(__HIP__)
constexpr Target kTarget = Target::hip;
#elif defined(HALFTILE_EMULATE_CDNA3)
constexpr Target kTarget = Target::cdna3;
#elif defined(HALFTILE_EMULATE_SM80)
constexpr Target kTarget = Target::sm80;
#endif

namespace detail {

/// Calls `run` with the device current, and throws if that returns false.
HALFTILE_API void run_on(Device device, const std::function<bool(Target)>& run);

}  // namespace detail

/// Calls `body.template operator()<target>()` for the device's target, so that its launches go to that device. Throws
/// if the device is absent, or the calling CMake target has no kernels for it.
template <class Body>
void dispatch(Device device, Body body) {
  detail::run_on(device, [&]([[maybe_unused]] Target target) {
    [[maybe_unused]] const auto run_if = [&]<Target kBuilt>() {
      if (target == kBuilt) body.template operator()<kBuilt>();
      return target == kBuilt;
    };
    bool ran = false;
#if defined(HALFTILE_KERNELS_FOR_CUDA)
    ran |= run_if.template operator()<Target::cuda>();
#endif
#if defined(HALFTILE_KERNELS_FOR_HIP)
    ran |= run_if.template operator()<Target::hip>();
#endif
#if defined(HALFTILE_KERNELS_FOR_CDNA3)
    ran |= run_if.template operator()<Target::cdna3>();
#endif
#if defined(HALFTILE_KERNELS_FOR_SM80)
    ran |= run_if.template operator()<Target::sm80>();
#endif
    return ran;
  });
}

}  // namespace halftile::kernel
