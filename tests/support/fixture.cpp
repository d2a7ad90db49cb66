#include "support/fixture.hpp"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <tuple>

#include "api/find_backend.hpp"
#include "core/fail.hpp"
#include "cpu/matmul/kernel_sets.hpp"
#include "cpu/tile_model.hpp"
#include "support/random.hpp"

namespace halftile::test {
namespace {

constexpr int kMaxFailures = 3;

// In millions of multiply-adds: an emulator's sample of a list, and the longest list that it can afford whole.
#if defined(__SANITIZE_ADDRESS__)
constexpr std::int64_t kSampleMillions = 25;
constexpr std::int64_t kWholeMillions = kSampleMillions;
#else
constexpr std::int64_t kSampleMillions = 150;
constexpr std::int64_t kWholeMillions = 1000;
#endif
// A quantised list runs once for each of ten kinds of product.
constexpr std::int64_t kQuantizedMillions = std::max<std::int64_t>(kSampleMillions / 20, 2);

std::int64_t emulated_cost(const Case& one) {
  const auto padded = [](std::int64_t size) { return std::max<std::int64_t>(1, (size + 63) / 64) * 64; };
  return padded(one.m) * padded(one.n) * padded(one.k);
}

std::int64_t emulated_budget(const std::vector<Case>& cases, std::int64_t whole_millions) {
  if (!cases.empty() && detail::is_code(cases.front().types.a)) {
    return 1'000'000 * static_cast<std::int64_t>(setting("HALFTILE_TEST_EMULATED", kQuantizedMillions));
  }
  std::int64_t total = 0;
  for (const Case& one : cases) total += emulated_cost(one);
  const std::int64_t millions = total <= 1'000'000 * whole_millions ? whole_millions : kSampleMillions;
  return 1'000'000 * static_cast<std::int64_t>(setting("HALFTILE_TEST_EMULATED", millions));
}

bool is_modelled(const Target& target) {
  return target.device.kind == Device::Kind::emulator || target.kernel == kAmxModel;
}

/// All the cases, or a random few.
std::vector<Case> sample(std::vector<Case> cases, bool emulated, std::int64_t whole_millions) {
  const std::uint64_t limit = setting("HALFTILE_TEST_SAMPLE", cases.size());
  if (!emulated && limit >= cases.size()) return cases;
  std::int64_t budget = emulated ? emulated_budget(cases, whole_millions) : INT64_MAX;
  std::ranges::sort(cases, {}, &Case::seed);
  std::vector<Case> chosen;
  for (const Case& one : cases) {
    const std::int64_t cost = emulated_cost(one);
    if (cost > budget || chosen.size() == limit) continue;
    budget -= cost;
    chosen.push_back(one);
  }
  return chosen;
}

std::string call_and_check(Trial& trial, bool with_workspace, Device device) {
  const std::size_t bytes = with_workspace ? trial.workspace_bytes() : 0;
  if (bytes == 0) {
    trial.call();
    return trial.faults();
  }
  const RawMemory workspace(device, bytes, 1);
  trial.call({.workspace = workspace.span()});
  std::string faults = trial.faults();
  if (!workspace.guards_intact()) faults += "Writes outside the workspace. ";
  return faults.empty() ? "" : faults + "With a workspace of " + std::to_string(bytes) + " bytes.";
}

void check_each(const std::vector<Case>& list, const Target& target, bool watched,
                const std::function<std::string(Trial&)>& procedure) {
  const bool trace = setting("HALFTILE_TEST_TRACE", 0) != 0;
  if (list.empty()) GTEST_SKIP() << "too much work for an emulator";
  int passed = 0;
  int failed = 0;
  for (const Case& one : list) {
    std::string problem = testing::PrintToString(std::vector{one.m, one.n, one.k}) + ", before the call";
    std::string faults;
    try {
      Trial trial(one, target);
      problem = trial.describe();
      if (trace) std::cout << problem << '\n' << std::flush;
      if (watched) watch(problem);
      faults = procedure(trial);
    } catch (const Error& error) {
      faults = error.what();
    }
    passed += faults.empty() ? 1 : 0;
    if (faults.empty()) continue;
    ADD_FAILURE() << problem << ": " << faults << " [" << passed << " passed before it]";
    if (++failed == kMaxFailures) return;
  }
}

std::vector<Case> adapted(std::vector<Case> cases, Device device) {
  const bool has_sparse = static_cast<bool>(supports(device, detail::Feature::two_of_four));
  for (Case& one : cases) {
    one.sparse = one.sparse && has_sparse;
    const detail::Problem problem{.a = {}, .b = {}, .d = {}, .epilogue = {.activation = one.activation}};
    if (!detail::backend(device).multiplier->supports(problem)) one.activation = Activation::relu;
  }
  return cases;
}

Targets defaults_of(const std::vector<Device>& list) {
  std::vector<Target> targets;
  targets.reserve(list.size());
  for (const Device device : list) targets.push_back({device});
  return testing::ValuesIn(targets);
}

std::vector<Target> kernels_of(const std::vector<Device>& list) {
  std::vector<Target> targets;
  for (const Device device : list) {
    for (const std::string& kernel : kernels(device)) targets.push_back({device, kernel});
  }
  for (const auto& model : detail::cpu::unlisted_sets()) targets.push_back({{}, std::string(model.name)});
  return targets;
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Target& target) {
  std::string text = name(target.device) + (target.kernel.empty() ? "" : "_" + target.kernel);
  if (const auto& kind = target.kind) {
    text += detail::concat("_", name(kind->weight), kind->sparse ? "_sparse_x_" : "_dense_x_",
                           kind->quantized_tokens ? "codes" : "floats");
  }
  std::ranges::replace_if(
      text, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '_');
  return stream << text;
}

std::vector<Device> complete_devices() {
  using enum detail::Feature;
  std::vector<Device> list = devices();
  for (const detail::Feature feature : {two_of_four, quantization, reductions, byte_math}) {
    std::erase_if(list, [&](Device device) { return !supports(device, feature); });
  }
  return list;
}

Targets every_dense_device() { return defaults_of(devices()); }

Targets every_dense_kernel() { return testing::ValuesIn(kernels_of(devices())); }

Targets every_device() { return defaults_of(complete_devices()); }

Targets every_kernel() { return testing::ValuesIn(kernels_of(complete_devices())); }

Targets every_instruction_set() {
  std::vector<Target> targets;
  for (const std::string& kernel : kernels({})) targets.push_back({{}, kernel});
  for (const Device device : complete_devices()) {
    if (device != Device{}) targets.push_back({device});
  }
  return testing::ValuesIn(targets);
}

Targets every_kernel_on(Device::Kind kind) {
  std::vector<Target> targets = kernels_of(complete_devices());
  std::erase_if(targets, [&](const Target& target) { return target.device.kind != kind; });
  return testing::ValuesIn(targets);
}

std::uint64_t setting(const char* variable, std::uint64_t otherwise) {
  const char* text = std::getenv(variable);
  return text == nullptr ? otherwise : std::stoull(text);
}

void watch(const std::string& work) {
  static std::string message;
  message = "No answer in 30 s: " + work + "\n";
  std::signal(SIGALRM, [](int) {
    std::ignore = write(STDOUT_FILENO, message.data(), message.size());
    _exit(1);
  });
  alarm(30);
}

DeviceTest::~DeviceTest() { alarm(0); }

void DeviceTest::SetUp() {
  if (on_gpu()) watch(testing::UnitTest::GetInstance()->current_test_info()->name());
  try {
    synchronize(device());
  } catch (const Error&) {
    if (!testing::UnitTest::GetInstance()->Failed()) throw;
    GTEST_SKIP() << "an earlier failure left the device unusable";
  }
}

void DeviceTest::check(const Cases& cases) {
  int count = 0;
  check_each(sample(adapted(cases.list(), device()), is_modelled(GetParam()), kWholeMillions), GetParam(), on_gpu(),
             [&](Trial& trial) { return call_and_check(trial, hash(0, ++count) % 2 == 0, device()); });
}

// A procedure makes several calls for each case, so an emulator can afford fewer cases.
void DeviceTest::check(const Cases& cases, const Procedure& procedure) {
  check_each(sample(adapted(cases.list(), device()), is_modelled(GetParam()), kSampleMillions), GetParam(), on_gpu(),
             procedure);
}

testing::AssertionResult refuses(const std::function<void()>& call, Error::Kind kind,
                                 const std::vector<std::string>& phrases) {
  try {
    call();
  } catch (const Error& error) {
    const std::string message = error.what();
    if (error.kind() != kind) return testing::AssertionFailure() << "the wrong kind of error: " << message;
    for (const std::string& phrase : phrases) {
      if (message.find(phrase) != std::string::npos) continue;
      return testing::AssertionFailure() << "no \"" << phrase << "\" in: " << message;
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "the call was accepted";
}

}  // namespace halftile::test
