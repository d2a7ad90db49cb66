#include "target.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "measure/timing.hpp"
#include "text.hpp"

namespace halftile::cli {

using detail::fail;

Device best_device() {
  const std::vector<Device> present = devices();
  const auto gpu = std::ranges::find_if(present, measure::is_gpu);
  return gpu == present.end() ? Device{} : *gpu;
}

void Target::declare(Arguments& arguments) {
  arguments.option("--device", "DEVICE", device_, "Such as cpu or cuda:0 (default: the first GPU, or else the CPU)");
  arguments.option("--kernel", "NAME", kernel_, "Force one of the kernels that `halftile devices` lists");
}

Device Target::device() const {
  const Device device = device_.empty() ? best_device() : find_device(device_);
  const std::vector<std::string> names = kernels(device);
  // A configuration follows the colon. Only the product itself can tell whether that fits.
  if (!kernel_.empty() && std::ranges::count(names, kernel_.substr(0, kernel_.find(':'))) == 0) {
    const char* const hint = device == Device{} ? ". That depends on the processor, and on HALFTILE_CPU_ISA" : "";
    fail(Error::Kind::value, name(device), " has no kernel \"", kernel_, "\"; it has ", list_text(names), hint);
  }
  return device;
}

void check_dtype(DType dtype, Device device) {
  if (dtype == DType::f32 && device != Device{}) {
    fail(Error::Kind::type, name(device), " multiplies 16-bit floats, not f32; use --dtype f16, --dtype bf16 or ",
         "--device cpu");
  }
}

std::string device_text(Device device) { return name(device) + ": " + describe(device); }

}  // namespace halftile::cli
