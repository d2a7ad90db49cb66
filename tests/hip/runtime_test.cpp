// The HIP back end's host code, on a stand-in for the runtime that is loaded first and privately, as Python loads
// PyTorch's. No kernel runs, so operands need an address but no memory.
#include <dlfcn.h>

#include <fstream>
#include <functional>

#include <gtest/gtest.h>

#include <halftile/halftile.hpp>

#include "fake_hip.hpp"

namespace halftile {
namespace {

constexpr Device kWithPools{Device::Kind::hip, 0};
constexpr Device kWithoutPools{Device::Kind::hip, 1};

constexpr std::int64_t two_to(int bits) { return std::int64_t{1} << bits; }

void* somewhere(int operand) {
  return reinterpret_cast<void*>(operand * two_to(44));  // NOLINT(performance-no-int-to-ptr)
}

MatrixView matrix(int operand, std::int64_t rows, std::int64_t cols, Device device = kWithPools) {
  return {somewhere(operand), DType::f16, rows, cols, cols, 1, device};
}

ArrayView array(int operand, DType dtype, const std::vector<std::int64_t>& shape, Device device = kWithPools) {
  return {somewhere(operand), dtype, shape, device};
}

class HipRuntime : public testing::Test {
 protected:
  void SetUp() override {
    void* runtime = dlopen(FAKE_HIP_LIBRARY, RTLD_NOW | RTLD_LOCAL);
    ASSERT_NE(runtime, nullptr) << dlerror();
    hip_ = &reinterpret_cast<decltype(&fake_hip)>(dlsym(runtime, "fake_hip"))();
    *hip_ = {.launches = {}, .modules = hip_->modules};
  }

  /// Packing, a product with a misaligned operand, and a sum in pieces.
  static void call_with_scratch(Device device) {
    compress(matrix(1, 64, 64, device));
    matmul(matrix(1, 64, 65, device), matrix(2, 65, 64, device), matrix(3, 64, 64, device));
    sum(array(1, DType::f32, {1 << 20}, device), array(2, DType::f32, {}, device));
  }

  /// The blocks of all of a call's launches, each of which must be one that HIP takes.
  std::int64_t blocks_of(const std::function<void()>& call) {
    hip_->launches.clear();
    call();
    std::int64_t blocks = 0;
    for (const FakeHip::Launch& launch : hip_->launches) {
      EXPECT_LT(launch.blocks * launch.block_threads, two_to(32));
      blocks += launch.blocks;
    }
    return blocks;
  }

  FakeHip* hip_ = nullptr;
};

TEST_F(HipRuntime, TheOneInTheProcessIsShared) {
  EXPECT_TRUE(describe(kWithPools).starts_with("Fake"));
  EXPECT_EQ(hip_->modules, 1);
  std::ifstream mappings("/proc/self/maps");
  for (std::string line; std::getline(mappings, line);) {
    EXPECT_EQ(line.find("libamdhip64.so"), std::string::npos) << "a second runtime was loaded: " << line;
  }
}

TEST_F(HipRuntime, ACallLeavesTheCurrentDeviceAsItWas) {
  call_with_scratch(kWithoutPools);
  EXPECT_EQ(hip_->current_device, 0);
  ASSERT_FALSE(hip_->launches.empty());
  for (const FakeHip::Launch& launch : hip_->launches) EXPECT_EQ(launch.device, 1);
}

TEST_F(HipRuntime, ScratchComesFromAPoolWhereThereIsOne) {
  call_with_scratch(kWithPools);
  EXPECT_EQ(hip_->pool_allocations, 3);
  EXPECT_EQ(hip_->live_allocations, 0);
}

TEST_F(HipRuntime, WithoutAPoolScratchIsFreedAfterItsKernels) {
  call_with_scratch(kWithoutPools);
  EXPECT_EQ(hip_->pool_allocations, 0);
  EXPECT_EQ(hip_->live_allocations, 0);
  EXPECT_EQ(hip_->early_frees, 0);
}

TEST_F(HipRuntime, WithoutAPoolAGraphKeepsItsScratch) {
  hip_->capturing = true;
  sum(array(1, DType::f32, {1 << 20}, kWithoutPools), array(2, DType::f32, {}, kWithoutPools));
  EXPECT_EQ(hip_->live_allocations, 1);
  EXPECT_TRUE(hip_->busy) << "the call waited for a stream that is capturing";
}

TEST_F(HipRuntime, AProductTooLargeForOneGridTakesSeveral) {
  const auto product = [] {
    matmul(matrix(1, two_to(20), 8), matrix(2, 8, two_to(17)), matrix(3, two_to(20), two_to(17)), {},
           {.kernel = "portable-16x16:64x64/stages2"});
  };
  EXPECT_EQ(blocks_of(product), two_to(25));
}

TEST_F(HipRuntime, AReductionTooLargeForOneGridTakesSeveral) {
  const auto reduction = [] { max(array(1, DType::u8, {two_to(33), 16}), array(2, DType::u8, {two_to(33)}), 1); };
  EXPECT_EQ(blocks_of(reduction), two_to(25));
}

TEST_F(HipRuntime, KernelsThatLoopOverTheirWorkKeepToOneGrid) {
  const MatrixView dense = matrix(1, two_to(20), two_to(19));
  const SparseView sparse{somewhere(2), DType::f16, dense.rows, dense.cols, kWithPools};
  MatrixView image = matrix(1, two_to(18), two_to(16));
  image.dtype = DType::u8;
  const std::function<void()> calls[] = {
      [&] { prune(dense, dense); }, [&] { decompress(sparse, dense); },
      [&] { decompress(sparse, matrix(1, dense.cols, dense.rows).transposed()); },
      [] { quantize_u8(array(1, DType::f32, {two_to(36)}), array(2, DType::u8, {two_to(36)})); },
      [&] {
        match_blocks(image, image, array(2, DType::i32, {two_to(15), two_to(13), 2}),
                     array(3, DType::i32, {two_to(15), two_to(13)}), {.block = 8});
      }};
  for (const auto& call : calls) {
    EXPECT_GE(blocks_of(call), two_to(20));
    EXPECT_EQ(hip_->launches.size(), 1);
  }
}

}  // namespace
}  // namespace halftile
