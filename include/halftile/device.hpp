#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <halftile/export.hpp>

namespace halftile {

/// Where memory lives and an operation runs. The default is the CPU.
struct Device {
  enum class Kind : std::uint8_t { cpu, cuda, hip, emulator };

  Kind kind = Kind::cpu;
  int index = 0;

  friend bool operator==(Device, Device) = default;
};

/// Reads a name such as "cpu", "cuda:1", "hip" (which is "hip:0") or "emulator:sm80". Throws if there is no such
/// device here.
HALFTILE_API Device find_device(std::string_view name);

/// The name that `find_device` reads.
HALFTILE_API std::string name(Device device);

/// The hardware in words, such as "NVIDIA H100 80GB HBM3 (sm_90, 132 SMs, 79 GiB)".
HALFTILE_API std::string describe(Device device);

/// Every usable device, the CPU first.
HALFTILE_API std::vector<Device> devices();

/// The last argument of every operation.
struct Context {
  /// A CUDA or HIP stream. Null is the default stream.
  void* stream = nullptr;
  /// Scratch memory on the operands' device, with any content and alignment. Given this, a product or a reduction
  /// neither allocates nor synchronises. Two calls in flight must not share it.
  std::span<std::byte> workspace{};
  /// CPU threads; 0 is OpenMP's default, within a container's CPU quota. Results do not depend on it.
  int threads = 0;
  /// Forces one of `kernels(device)` on a product, for tests and benchmarks.
  std::string_view kernel{};
  /// Lets an fp8 x fp8 product keep its sums in Hopper's tensor cores, where they drift towards zero.
  bool fast_accumulation = false;
};

/// Waits for the work queued on the context's stream, and throws if it failed.
HALFTILE_API void synchronize(Device device, const Context& context = {});

}  // namespace halftile
