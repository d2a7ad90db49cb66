// A call runs in its caller's CUDA context, leaves the thread's current one as it was, and touches no other device.
#include <algorithm>
#include <future>

#include "cuda/fixture.hpp"

namespace halftile::test {
namespace {

bool has_primary_context(int device) {
  unsigned flags = 0;
  int active = 0;
  DRIVER(cuDevicePrimaryCtxGetState, 7000, device, &flags, &active);
  return active != 0;
}

/// Current from its creation.
class DriverContext {
 public:
  explicit DriverContext(int device) { DRIVER(cuCtxCreate, 3020, &context_, 0, device); }
  DriverContext(const DriverContext&) = delete;
  DriverContext& operator=(const DriverContext&) = delete;
  ~DriverContext() { destroy_(context_); }

  [[nodiscard]] CUcontext handle() const { return context_; }

 private:
  PFN_cuCtxDestroy_v4000 destroy_ = reinterpret_cast<PFN_cuCtxDestroy_v4000>(driver_function("cuCtxDestroy", 4000));
  CUcontext context_ = nullptr;
};

/// Runs `body` on a new thread, which has no context.
template <class Body>
auto on_new_thread(const Body& body) {
  return std::async(std::launch::async, body).get();
}

using CudaContexts = CudaTest;

TEST_F(CudaContexts, AThreadWithoutOneIsLeftWithout) {
  on_new_thread([] {
    ASSERT_EQ(current_context(), nullptr);
    EXPECT_EQ(faults_of_all_calls(kGpu), "");
  });
}

TEST_F(CudaContexts, TheCallersOwnIsUsedAndStaysOnTopOfItsStack) {
  on_new_thread([] {
    const DriverContext below(0);
    // The second may get the handle of the first, but must not get anything that was remembered about it.
    for (int round = 0; round < 2; ++round) {
      const DriverContext own(0);
      const Buffer buffer(8, kGpu);
      CUcontext owner = nullptr;
      DRIVER(cuPointerGetAttribute, 4000, &owner, CU_POINTER_ATTRIBUTE_CONTEXT,
             reinterpret_cast<CUdeviceptr>(buffer.data()));
      EXPECT_EQ(owner, own.handle());
      EXPECT_EQ(faults_of_all_calls(kGpu), "");
    }
    EXPECT_EQ(current_context(), below.handle());
  });
}

TEST_F(CudaContexts, ARefusedCallLeavesItToo) {
  on_new_thread([] {
    EXPECT_TRUE(refuses([] { return Buffer(std::size_t{1} << 50, kGpu); }, Error::Kind::memory, {"memory"}));
    EXPECT_EQ(current_context(), nullptr);
  });
}

TEST_F(CudaContexts, NoPrimaryOneIsCreatedBesideTheCallers) {
  expect_in_new_process([]() -> std::string {
    if (has_primary_context(0)) return "Listing the devices created a context.";
    const DriverContext own(0);
    const std::string faults = faults_of_all_calls(kGpu);
    return has_primary_context(0) ? faults + "A call created the primary context." : faults;
  });
}

TEST_F(CudaContexts, ACallOnTheSecondGpuCreatesNoneOnTheFirst) {
  constexpr Device kSecond{Device::Kind::cuda, 1};
  if (std::ranges::count(devices(), kSecond) == 0) GTEST_SKIP() << "there is only one GPU";
  expect_in_new_process([&] {
    std::string faults = faults_of_all_calls(kSecond);
    const DriverContext on_the_first(0);
    faults += faults_of_all_calls(kSecond);
    return has_primary_context(0) ? faults + "A call created a context on the first GPU." : faults;
  });
}

struct Share {
  const char* name;
  unsigned processors;
  unsigned flags;
};

std::ostream& operator<<(std::ostream& stream, const Share& share) { return stream << share.name; }

class GreenContexts : public CudaTest, public testing::WithParamInterface<Share> {
 protected:
  void SetUp() override {
    CudaTest::SetUp();
    if (IsSkipped()) return;
    synchronize(kGpu);  // This creates the primary context, of which a green one is a part.
    CUdevResource all{};
    CUdevResource part{};
    unsigned parts = 1;
    if (TRY_DRIVER(cuDeviceGetDevResource, 12040, 0, &all, CU_DEV_RESOURCE_TYPE_SM) != CUDA_SUCCESS ||
        TRY_DRIVER(cuDevSmResourceSplitByCount, 12040, &part, &parts, &all, nullptr, GetParam().flags,
                   GetParam().processors) != CUDA_SUCCESS ||
        parts == 0) {
      GTEST_SKIP() << "this GPU cannot be divided so";
    }
    CUdevResourceDesc description = nullptr;
    DRIVER(cuDevResourceGenerateDesc, 12040, &description, &part, 1);
    DRIVER(cuGreenCtxCreate, 12040, &green_, description, 0, CU_GREEN_CTX_DEFAULT_STREAM);
    DRIVER(cuCtxFromGreenCtx, 12040, &context_, green_);
    processors_ = static_cast<int>(part.sm.smCount);
  }

  void TearDown() override {
    if (green_ != nullptr) DRIVER(cuGreenCtxDestroy, 12040, green_);
  }

  /// Pushes the context around `body` and pops it, as PyTorch does.
  void in_green_context(const std::function<void()>& body) const {
    on_new_thread([&] {
      DRIVER(cuCtxPushCurrent, 4000, context_);
      body();
      CUcontext popped = nullptr;
      DRIVER(cuCtxPopCurrent, 4000, &popped);
      EXPECT_EQ(popped, context_);
      EXPECT_EQ(current_context(), nullptr);
    });
  }

  static detail::Partition partition_of(void* stream) {
    detail::Partition partition;
    runtime().as_current(stream, [&] { partition = runtime().partition(); });
    return partition;
  }

  CUgreenCtx green_ = nullptr;
  CUcontext context_ = nullptr;
  int processors_ = 0;
};

// SMs that are not scheduled together cannot run large clusters.
INSTANTIATE_TEST_SUITE_P(Cuda, GreenContexts,
                         testing::Values(Share{"eight", 8, 0},
                                         Share{"two", 2, CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING},
                                         Share{"scattered", 14, CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING}),
                         testing::PrintToStringParamName());

TEST_P(GreenContexts, CallsAreRightInOne) {
  in_green_context([&] {
    EXPECT_EQ(partition_of(nullptr).processors, processors_);
    EXPECT_EQ(faults_of_all_calls(kGpu), "");
  });
}

TEST_P(GreenContexts, EveryConfigurationThatIsOfferedRuns) {
  in_green_context([] {
    const Cases cases = Cases().shapes({{520, 136, 200}, {72, 16, 2048}}).each(&Case::sparse, {false, true});
    for (const Case& problem : cases.list()) {
      Trial trial(problem, {kGpu});
      for (const std::string& configuration : trial.configurations()) {
        watch(configuration);
        trial.reset_result();
        ASSERT_NO_THROW(trial.call({.kernel = configuration})) << configuration;
        ASSERT_EQ(trial.faults(), "") << configuration;
      }
    }
  });
}

TEST_P(GreenContexts, ItsStreamIsEnough) {
  CUstream stream = nullptr;
  DRIVER(cuGreenCtxStreamCreate, 12050, &stream, green_, CU_STREAM_NON_BLOCKING, 0);
  on_new_thread([&] {
    ASSERT_EQ(cudaSetDevice(0), cudaSuccess);
    EXPECT_EQ(partition_of(stream).processors, processors_);
    EXPECT_EQ(faults_of_all_calls(kGpu, stream), "");
    DRIVER(cuStreamDestroy, 4000, stream);
  });
}

TEST_P(GreenContexts, WhatIsChosenInOneIsNotRememberedForTheWholeGpu) {
  const Case problem = Cases().shapes({{2048, 256, 512}}).list().front();
  const std::string whole = on_new_thread([&] { return Trial(problem, {kGpu}).describe(); });
  in_green_context([&] {
    const std::string part = Trial(problem, {kGpu}).describe();
    CUcontext popped = nullptr;
    DRIVER(cuCtxPopCurrent, 4000, &popped);
    EXPECT_GT(partition_of(nullptr).processors, processors_);
    EXPECT_EQ(Trial(problem, {kGpu}).describe(), whole) << "after " << part;
    DRIVER(cuCtxPushCurrent, 4000, popped);
  });
}

}  // namespace
}  // namespace halftile::test
