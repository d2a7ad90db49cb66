// Virtual GPUs have no memory pools. HALFTILE_MEMORY_POOLS=0 takes their path on any GPU; it is read once in a process.
#include <thread>

#include "cuda/fixture.hpp"

namespace halftile::test {
namespace {

class CudaPools : public CudaTest {
 protected:
  /// The zero of T if the driver does not know the address.
  template <class T>
  static T attribute(CUpointer_attribute which, const std::byte* memory) {
    T value{};
    const CUresult status =
        TRY_DRIVER(cuPointerGetAttribute, 4000, &value, which, reinterpret_cast<CUdeviceptr>(memory));
    return status == CUDA_SUCCESS ? value : T{};
  }

  static bool scratch_is_from_a_pool() {
    bool pooled = false;
    runtime().as_current(nullptr, [&] {
      const detail::Scratch scratch(runtime(), 8, {});
      runtime().synchronize(nullptr);
      pooled = attribute<CUmemoryPool>(CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, scratch.data()) != nullptr;
    });
    return pooled;
  }

  static void expect_without_pools(const std::function<std::string()>& find_faults) {
    expect_in_new_process([&]() -> std::string {
      setenv("HALFTILE_MEMORY_POOLS", "0", 1);
      cudaSetDevice(0);  // For the test's own questions to the driver.
      return scratch_is_from_a_pool() ? "A pool was used." : find_faults();
    });
  }
};

TEST_F(CudaPools, AreUsedWhereTheyExist) {
  if (std::getenv("HALFTILE_MEMORY_POOLS") != nullptr) GTEST_SKIP() << "HALFTILE_MEMORY_POOLS is set";
  int supported = 0;
  ASSERT_EQ(cudaDeviceGetAttribute(&supported, cudaDevAttrMemoryPoolsSupported, 0), cudaSuccess);
  EXPECT_EQ(scratch_is_from_a_pool(), supported != 0);
}

TEST_F(CudaPools, NoCallNeedsOne) {
  expect_without_pools([] { return faults_of_all_calls(kGpu); });
}

TEST_F(CudaPools, NoGraphNeedsOne) {
  expect_without_pools([] {
    std::string faults;
    const Cases cases = products();
    for (const Case& problem : cases.list()) {
      Trial trial(problem, {kGpu, "portable"});
      watch(trial.describe());
      const detail::Replay replay = runtime().record([&](void* stream) { trial.call({.stream = stream}); });
      for (int round = 0; round < 2; ++round) {
        trial.call();  // Were the graph's memory free, this would take it.
        trial.reload();
        replay(1);
        faults += trial.faults();
      }
    }
    return faults;
  });
}

TEST_F(CudaPools, WithoutOneAGraphKeepsItsMemoryUntilItIsDestroyed) {
  expect_without_pools([]() -> std::string {
    Trial trial(products().list().front(), {kGpu});
    const std::byte* memory = nullptr;
    detail::Replay replay = runtime().record([&](void* stream) {
      const detail::Scratch scratch(runtime(), 1 << 20, {.stream = stream});
      memory = scratch.data();
      trial.call({.stream = stream});
    });
    // An address may be given out again, but not the ID of an allocation.
    const auto allocation = [&] {
      const detail::Scratch frees_what_it_can(runtime(), 8, {});
      return attribute<unsigned long long>(CU_POINTER_ATTRIBUTE_BUFFER_ID, memory);
    };
    const auto graphs = attribute<unsigned long long>(CU_POINTER_ATTRIBUTE_BUFFER_ID, memory);
    replay(1);
    if (graphs == 0 || allocation() != graphs) return "The memory of a live graph was freed.";
    replay = {};
    watch("the memory of a destroyed graph to be freed");
    while (allocation() == graphs) std::this_thread::yield();  // The driver tells of it from a thread of its own.
    return "";
  });
}

}  // namespace
}  // namespace halftile::test
