#include <halftile/kernel/targets.hpp>

#include "api/find_backend.hpp"
#include "core/fail.hpp"

namespace halftile::kernel {

void detail::run_on(Device device, const std::function<bool(Target)>& run) {
  const Target emulated = device.index == 0 ? Target::cdna3 : Target::sm80;
  const bool is_gpu = device.kind == Device::Kind::emulator ? device.index <= 1 : device.kind != Device::Kind::cpu;
  const Target target = device.kind == Device::Kind::cuda  ? Target::cuda
                        : device.kind == Device::Kind::hip ? Target::hip
                                                           : emulated;
  halftile::detail::backend(device).runtime->as_current(nullptr, [&] {
    if (is_gpu && run(target)) return;
    halftile::detail::fail(Error::Kind::device, "this program's kernels were not built for ", name(device));
  });
}

}  // namespace halftile::kernel
