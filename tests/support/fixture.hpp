// Tests that run once for each device, or once for each kernel of each device.
//
//   using Suite = DeviceTest;
//   INSTANTIATE_TEST_SUITE_P(, Suite, every_kernel(), testing::PrintToStringParamName());
//
// Their names end in the target, such as "/cuda_0_portable". Those with "Large" in the name need gigabytes of address
// space or a whole GPU, and are best left out under a sanitizer. The environment can set:
//
//   HALFTILE_TEST_TRACE=1      print each product before it runs
//   HALFTILE_TEST_SAMPLE=N     run only N products of each list
//   HALFTILE_TEST_EMULATED=N   on an emulator, sample each list up to N million multiply-adds
//   HALFTILE_TEST_PROBLEMS=N   the number of random problems, and HALFTILE_TEST_SEED their seed
#pragma once

#include <functional>
#include <ostream>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include <halftile/halftile.hpp>

#include "support/cases.hpp"
#include "support/trial.hpp"

namespace halftile::test {

std::ostream& operator<<(std::ostream& stream, const Target& target);

using Targets = decltype(testing::ValuesIn(std::vector<Target>{}));

/// The devices that have every feature. The lists of targets take only those, but for the two that say "dense".
std::vector<Device> complete_devices();

Targets every_dense_device();
Targets every_dense_kernel();
Targets every_device();
Targets every_kernel();
/// Each device once, but the CPU once for each instruction set.
Targets every_instruction_set();
Targets every_kernel_on(Device::Kind kind);

/// A number from the environment.
std::uint64_t setting(const char* variable, std::uint64_t otherwise);

/// Ends the process if neither the next call nor the end of the test comes in time: nothing else stops a hung GPU.
void watch(const std::string& work);

class DeviceTest : public testing::TestWithParam<Target> {
 protected:
  /// Says what went wrong in a trial; empty if nothing did.
  using Procedure = std::function<std::string(Trial&)>;

  ~DeviceTest() override;
  void SetUp() override;

  [[nodiscard]] static Device device() { return GetParam().device; }
  [[nodiscard]] static Context context() { return {.kernel = GetParam().kernel}; }
  [[nodiscard]] static std::vector<Types> types() { return types_on(device()); }
  [[nodiscard]] static bool on_cpu() { return device().kind == Device::Kind::cpu; }
  [[nodiscard]] static bool on_emulator() { return device().kind == Device::Kind::emulator; }
  [[nodiscard]] static bool on_gpu() { return !on_cpu() && !on_emulator(); }

  /// Runs each case and checks its result, with a workspace for about half of them. On a device without 2:4 weights
  /// or without the case's activation, a case is dense or has relu.
  static void check(const Cases& cases);
  /// Reports each case that fails, and stops at the third. An emulator gets a sample of the small cases.
  static void check(const Cases& cases, const Procedure& procedure);
};

/// Whether the call throws an `Error` of this kind, whose message holds each of the phrases.
testing::AssertionResult refuses(const std::function<void()>& call, Error::Kind kind,
                                 const std::vector<std::string>& phrases);

}  // namespace halftile::test
