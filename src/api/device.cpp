// Device names, and the back end behind each.
#include <halftile/device.hpp>

#include <algorithm>
#include <array>
#include <charconv>
#include <mutex>
#include <utility>

#include "api/find_backend.hpp"
#include "ascend/backend.hpp"
#include "core/fail.hpp"

namespace halftile {
namespace {

using detail::fail;
using detail::Platform;

[[maybe_unused]] Platform not_built() { return {{}, "this build of halftile does not include that back end"}; }

#ifdef HALFTILE_WITH_EMULATOR
Platform open_emulators() {
  Platform platform = detail::open_emulator();
  platform.slots.push_back({ascend::make_emulated_backend(), {}});
  return platform;
}
#endif

struct PlatformEntry {
  std::string_view prefix;
  Platform (*open)();
};

// In the order of Device::Kind.
constexpr std::array<PlatformEntry, 4> kPlatforms{{
    {"cpu", detail::open_cpu},
#ifdef HALFTILE_WITH_CUDA
    {"cuda", detail::open_cuda},
#else
    {"cuda", not_built},
#endif
#ifdef HALFTILE_WITH_HIP
    {"hip", detail::open_hip},
#else
    {"hip", not_built},
#endif
#ifdef HALFTILE_WITH_EMULATOR
    {"emulator", open_emulators},
#else
    {"emulator", not_built},
#endif
}};

// Emulators go by name, in the order of their indices.
constexpr std::array<std::string_view, 3> kEmulators{"cdna3", "sm80", "ascend"};

/// Reads what follows the colon in a device's name.
bool parse_index(std::string_view text, Device& device) {
  if (device.kind == Device::Kind::emulator) {
    device.index = static_cast<int>(std::find(kEmulators.begin(), kEmulators.end(), text) - kEmulators.begin());
    return device.index < std::ssize(kEmulators);
  }
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), device.index);
  return parsed.ec == std::errc{} && parsed.ptr == text.data() + text.size();
}

const Platform& platform(Device::Kind kind) {
  static std::array<std::once_flag, kPlatforms.size()> opened;
  // Never destroyed, as a caller's static Buffer may outlive it.
  static auto& platforms = *new std::array<Platform, kPlatforms.size()>;
  const auto index = static_cast<std::size_t>(kind);
  std::call_once(opened.at(index), [&] { platforms[index] = kPlatforms[index].open(); });
  return platforms[index];
}

}  // namespace

const detail::Backend& detail::backend(Device device) {
  const auto& [slots, why_empty] = platform(device.kind);
  const auto absent = [&](const std::string& why) {
    fail(Error::Kind::device, "device ", name(device), " is not available: ", why);
  };
  if (slots.empty()) absent(why_empty);
  if (device.index < 0 || device.index >= std::ssize(slots)) {
    absent("the last one is " + name(Device{device.kind, static_cast<int>(slots.size() - 1)}));
  }
  const Platform::Slot& slot = slots[device.index];
  if (!slot.backend.runtime) absent(slot.refusal);
  return slot.backend;
}

detail::Support detail::supports(Device device, Feature feature) {
  const Backend& parts = backend(device);
  // In the order of Feature.
  const std::array<std::pair<bool, const char*>, 4> features{{{parts.packer != nullptr, "2:4 weights"},
                                                              {parts.quantizer && parts.prepacker, "quantised values"},
                                                              {parts.reducer != nullptr, "reductions"},
                                                              {parts.byte_math != nullptr, "packed math"}}};
  const auto [is_present, words] = features.at(static_cast<std::size_t>(feature));
  return {is_present ? "" : concat(name(device), " has no kernels for ", words, ": use another device")};
}

const detail::Backend& detail::backend(Device device, Feature feature) {
  if (const Support support = supports(device, feature); !support) fail(Error::Kind::device, support.reason);
  return backend(device);
}

Device find_device(std::string_view name) {
  const std::string_view prefix = name.substr(0, name.find(':'));
  if (prefix == "ascend") fail(Error::Kind::device, "no Ascend card is supported: its kernel runs on emulator:ascend");
  const auto* entry =
      std::find_if(kPlatforms.begin(), kPlatforms.end(), [&](PlatformEntry each) { return each.prefix == prefix; });
  Device device{static_cast<Device::Kind>(entry - kPlatforms.begin())};
  if (entry == kPlatforms.end() || (prefix != name && !parse_index(name.substr(prefix.size() + 1), device))) {
    fail(Error::Kind::value, "\"", name,
         "\" is not a device name such as cpu, cuda:0, hip:0, emulator:cdna3, emulator:sm80 or emulator:ascend");
  }
  detail::backend(device);
  return device;
}

std::string name(Device device) {
  const std::string prefix(kPlatforms.at(static_cast<std::size_t>(device.kind)).prefix);
  if (device.kind == Device::Kind::emulator && device.index >= 0 && device.index < std::ssize(kEmulators)) {
    return prefix + ":" + std::string(kEmulators[device.index]);
  }
  return device == Device{} ? prefix : prefix + ":" + std::to_string(device.index);
}

std::string describe(Device device) { return detail::backend(device).runtime->description(); }

std::vector<Device> devices() {
  std::vector<Device> found;
  for (std::size_t entry = 0; entry < kPlatforms.size(); ++entry) {
    const auto kind = static_cast<Device::Kind>(entry);
    const auto& slots = platform(kind).slots;
    for (std::size_t index = 0; index < slots.size(); ++index) {
      if (slots[index].backend.runtime) found.push_back({kind, static_cast<int>(index)});
    }
  }
  return found;
}

void synchronize(Device device, const Context& context) {
  detail::backend(device).runtime->synchronize(context.stream);
}

}  // namespace halftile
