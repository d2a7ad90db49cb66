// Device names, buffers, and which hardware this run leaves untested.
#include <algorithm>

#include "support/fixture.hpp"

namespace halftile::test {
namespace {

using Kind = Error::Kind;

class Hardware : public testing::TestWithParam<Target> {};

INSTANTIATE_TEST_SUITE_P(, Hardware,
                         testing::Values(Target{{}, "portable"}, Target{{}, "avx2"}, Target{{}, "avx512"},
                                         Target{{}, "avx512bf16"}, Target{{}, "amx"},
                                         Target{{Device::Kind::cuda}, "portable"},
                                         Target{{Device::Kind::cuda}, "hopper"},
                                         Target{{Device::Kind::hip}, "portable"}),
                         testing::PrintToStringParamName());

// The other suites list only what is present, so this one reports the rest as skipped.
TEST_P(Hardware, IsTested) {
  const auto& [device, kernel, kind] = GetParam();
  try {
    if (std::ranges::count(kernels(device), kernel) == 0) GTEST_SKIP() << describe(device) << " has no " << kernel;
  } catch (const Error& absent) {
    GTEST_SKIP() << absent.what();
  }
  EXPECT_EQ(std::ranges::count(devices(), device), 1);
}

TEST(Devices, TheCpuComesFirst) {
  EXPECT_EQ(devices().at(0), Device{});
  EXPECT_EQ(name(Device{}), "cpu");
}

TEST(Devices, AWrongNameIsQuoted) {
  for (const std::string text : {"", "gpu", "CPU", "cuda:", "cuda:x", "cuda:0 ", "cuda:0:0", "cuda:99999999999",
                                 "emulator:", "emulator:0", "emulator:rdna3"}) {
    EXPECT_TRUE(refuses([&] { find_device(text); }, Kind::value, {'"' + text + '"'})) << text;
  }
}

TEST(Devices, AnAbsentOneIsRefusedByName) {
  for (const std::string text : {"cpu:1", "cuda:99", "cuda:-1", "hip:99"}) {
    EXPECT_TRUE(refuses([&] { find_device(text); }, Kind::device, {text, "not available"})) << text;
  }
  const Device absent{Device::Kind::cuda, 99};
  std::uint16_t memory[3] = {};
  const auto scalar = [&](int index) { return MatrixView{&memory[index], DType::f16, 1, 1, 1, 1, absent}; };
  EXPECT_TRUE(refuses([&] { return Buffer(8, absent); }, Kind::device, {"cuda:99"}));
  EXPECT_TRUE(refuses([&] { matmul(scalar(0), scalar(1), scalar(2)); }, Kind::device, {"cuda:99"}));
  EXPECT_TRUE(refuses([&] { prune(scalar(0), scalar(1)); }, Kind::device, {"cuda:99"}));
  EXPECT_TRUE(refuses([&] { compress(scalar(0)); }, Kind::device, {"cuda:99"}));
}

TEST(Names, ActivationsRoundTrip) {
  for (const Activation activation : kActivations) EXPECT_EQ(find_activation(name(activation)), activation);
  EXPECT_EQ(name(Activation::gelu_tanh), "gelu_tanh");
  EXPECT_TRUE(refuses([] { find_activation("swish"); }, Kind::value, {"\"swish\"", "silu"}));
}

using EachDevice = DeviceTest;
INSTANTIATE_TEST_SUITE_P(, EachDevice, every_device(), testing::PrintToStringParamName());

TEST_P(EachDevice, HasANameADescriptionAndKernels) {
  EXPECT_EQ(find_device(name(device())), device());
  EXPECT_NE(describe(device()), "");
  EXPECT_FALSE(kernels(device()).empty());
}

TEST_P(EachDevice, ABufferKeepsItsBytesWhenMoved) {
  const std::vector bytes{std::byte{1}, std::byte{2}, std::byte{3}};
  Buffer first(bytes.size(), device());
  first.copy_from(bytes);
  const Buffer second = std::move(first);
  std::vector<std::byte> copy(bytes.size());
  second.copy_to(copy);
  EXPECT_EQ(copy, bytes);
  EXPECT_EQ(second.device(), device());
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(second.data()) % 256, 0);
}

TEST_P(EachDevice, ABufferRefusesACopyPastItsEnd) {
  Buffer buffer(3, device());
  std::vector<std::byte> host(4);
  EXPECT_TRUE(refuses([&] { buffer.copy_from(host); }, Kind::value, {"4 bytes", "has 3"}));
  EXPECT_TRUE(refuses([&] { buffer.copy_to(host); }, Kind::value, {"4 bytes", "has 3"}));
}

TEST_P(EachDevice, StillWorksAfterARequestTooLargeForMemory) {
  constexpr std::int64_t kSide = 1 << 25;
  const Buffer element(2, device());
  EXPECT_TRUE(refuses([] { return Buffer(kSide * kSide, device()); }, Kind::memory, {"memory"}));
  EXPECT_TRUE(refuses(
      [&] {
        compress(ConstMatrixView{element.data(), DType::f16, kSide, kSide, 0, 0, device()});
      },
      Kind::memory, {"memory"}));
  check(Cases().shapes({{40, 24, 72}}).each_call());
}

TEST(Checker, FailsOnAResultThatIsAllNan) {
  Case problem;
  problem.m = problem.n = problem.k = 3;
  Trial trial(problem, {});
  EXPECT_TRUE(trial.faults().starts_with("9 of 9 wrong (9 unwritten) in rows 0..2 cols 0..2"));
}

TEST(Checker, FindsAWriteBetweenRows) {
  Matrix matrix({}, DType::f32, 2, 3);
  matrix.fill([](std::int64_t, std::int64_t) { return 1; });
  static_cast<float*>(matrix.view().data)[3] = 1;
  EXPECT_EQ(matrix.faults([](std::int64_t, std::int64_t) { return 1; }),
            "1 writes outside the matrix, the first at data[3]. ");
}

}  // namespace
}  // namespace halftile::test
