// Calls on a caller's own CUDA streams.
#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <future>
#include <semaphore>

#include <cuda_runtime_api.h>

#include "api/find_backend.hpp"
#include "support/array.hpp"
#include "support/fixture.hpp"

namespace halftile::test {
namespace {

/// Problems that may need scratch memory, for a split of K or a copy of an operand, and problems that do not.
Cases with_and_without_scratch() {
  return Cases()
      .shapes({{264, 200, 328}, {128, 16, 8192}})
      .each(&Case::sparse, {false, true})
      .each(&Case::b_spacing, {Spacing::padded, Spacing::shifted});
}

/// A stream that holds back all its work until it is opened, or for two seconds.
class GatedStream {
 public:
  GatedStream() {
    EXPECT_EQ(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), cudaSuccess);
    const auto wait = [](void* self) {
      auto& stream = *static_cast<GatedStream*>(self);
      stream.timed_out_ = !stream.gate_.try_acquire_for(std::chrono::seconds(2));
    };
    EXPECT_EQ(cudaLaunchHostFunc(stream_, wait, this), cudaSuccess);
  }
  GatedStream(const GatedStream&) = delete;
  GatedStream& operator=(const GatedStream&) = delete;
  ~GatedStream() {
    cudaStreamSynchronize(stream_);
    cudaStreamDestroy(stream_);
  }

  [[nodiscard]] void* handle() const { return stream_; }
  [[nodiscard]] bool timed_out() const { return timed_out_; }
  void open() { gate_.release(); }

 private:
  cudaStream_t stream_ = nullptr;
  std::binary_semaphore gate_{0};
  std::atomic<bool> timed_out_ = false;
};

class Streams : public DeviceTest {
 protected:
  void SetUp() override {
    if (device().kind != Device::Kind::cuda) GTEST_SKIP() << "not a CUDA device";
    DeviceTest::SetUp();
    if (IsSkipped()) return;
    ASSERT_EQ(cudaSetDevice(device().index), cudaSuccess);
  }
};

INSTANTIATE_TEST_SUITE_P(, Streams, every_kernel_on(Device::Kind::cuda), testing::PrintToStringParamName());
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Streams);

TEST_P(Streams, ACallWithAWorkspaceIsAsynchronous) {
  check(with_and_without_scratch(), [](Trial& trial) -> std::string {
    const RawMemory workspace(device(), trial.workspace_bytes(), 0);
    trial.call();  // Loading a kernel for the first time may synchronise.
    trial.reset_result();
    GatedStream stream;
    const Context context{.stream = stream.handle(), .workspace = workspace.span()};
    trial.call(context);
    if (stream.timed_out()) return "The call waited for its stream.";
    stream.open();
    return trial.faults(context);
  });
}

// Each stream has its own inputs, so scratch memory that two of them shared would mix their results.
TEST_P(Streams, ManyAtOnceShareNothing) {
  constexpr int kStreams = 8;
  const Cases cases = with_and_without_scratch();
  for (Case problem : cases.list()) {
    std::vector<Trial> trials;
    for (int i = 0; i < kStreams; ++i, ++problem.seed) trials.emplace_back(problem, GetParam());
    std::array<cudaStream_t, kStreams> streams{};
    for (cudaStream_t& stream : streams) ASSERT_EQ(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), 0);
    std::vector<std::future<std::string>> threads(kStreams);
    for (int i = 0; i < kStreams; ++i) {
      threads[i] = std::async(std::launch::async, [&, i] {
        for (int run = 0; run < 20; ++run) trials[i].call({.stream = streams[i]});
        return trials[i].faults({.stream = streams[i]});
      });
    }
    for (int i = 0; i < kStreams; ++i) {
      ASSERT_EQ(threads[i].get(), "") << trials[i].describe();
      cudaStreamDestroy(streams[i]);
    }
  }
}

/// A sum of several pieces, which takes scratch memory. Every element is `value`.
struct Sum {
  static constexpr std::int64_t kCount = 1 << 18;

  Sum(Device device, int value)
      : x(device, DType::i32, {kCount}, Elements(kCount, value)), out(device, DType::i64, {}) {}
  void call(const Context& context) const { sum(x.view(), out.view(), {}, context); }

  InputArray x;
  OutputArray out;
};

using ArrayStreams = Streams;
INSTANTIATE_TEST_SUITE_P(, ArrayStreams, every_device(), testing::PrintToStringParamName());

TEST_P(ArrayStreams, ASumIsAsynchronousAndAReplaySeesNewInputs) {
  const Sum work(device(), 1);
  const RawMemory workspace(device(), 1 << 20, 0);
  work.call({});  // Loading a kernel for the first time may synchronise.
  {
    GatedStream stream;
    work.call({.stream = stream.handle(), .workspace = workspace.span()});
    EXPECT_FALSE(stream.timed_out());
    stream.open();
  }
  const detail::Runtime& runtime = *detail::backend(device()).runtime;
  for (int value = 2; const std::span<std::byte> scratch : {workspace.span(), std::span<std::byte>{}}) {
    const detail::Replay replay = runtime.record([&](void* stream) { work.call({stream, scratch}); });
    for (const int last = value + 2; value < last; ++value) {
      const std::vector<std::int32_t> values(Sum::kCount, value);
      runtime.copy(const_cast<void*>(work.x.view().data), values.data(), 4 * values.size(), nullptr);
      replay(3);
      EXPECT_EQ(work.out.faults(Elements(1, value * Sum::kCount)), "");
    }
  }
}

/// Sums the columns of two matrices in turn. Each result replaces the last row of the other matrix, so it is one more
/// than the result before it. Returns the last one. `run` gets a function that makes the calls in a context.
template <class Run>
float last_of_chained_sums(Device device, int calls, std::int64_t cols, int shift, const Run& run) {
  constexpr std::int64_t kCount = 1 << 18;
  std::vector<float> values(shift + 2 * kCount);
  for (const std::int64_t matrix : {0, 1}) std::fill_n(&values[shift + matrix * kCount], cols, 1);
  Buffer buffer(values.size() * sizeof(float), device);
  buffer.copy_from(std::as_bytes(std::span(values)));
  float* const matrices = reinterpret_cast<float*>(buffer.data()) + shift;
  run([&](const Context& context) {
    for (int call = 0; call < calls; ++call) {
      sum({matrices + call % 2 * kCount, DType::f32, {kCount / cols, cols}, {}, device},
          {matrices + (2 - call % 2) * kCount - cols, DType::f32, {cols}, device}, 0, context);
    }
  });
  buffer.copy_to(std::as_writable_bytes(std::span(values)));
  return values[shift + (1 + calls % 2) * kCount - 1];
}

TEST_P(ArrayStreams, ASumSeesTheResultOfTheOneBeforeIt) {
  constexpr int kCalls = 100;
  const RawMemory workspace(device(), 1 << 20, 0);
  const detail::Runtime& runtime = *detail::backend(device()).runtime;
  for (const std::span<std::byte> scratch : {workspace.span(), std::span<std::byte>{}}) {
    const auto in_a_graph = [&](const auto& calls) {
      runtime.record([&](void* stream) { calls({stream, scratch}); })(1);
    };
    const auto in_a_stream = [&](const auto& calls) {
      cudaStream_t stream = nullptr;
      ASSERT_EQ(cudaStreamCreate(&stream), cudaSuccess);
      calls({stream, scratch});
      EXPECT_EQ(cudaStreamSynchronize(stream), cudaSuccess);
      cudaStreamDestroy(stream);
    };
    // One for each kernel: an aligned line, one that is not, and interleaved lines.
    for (const auto& [cols, shift] : {std::pair{1, 0}, {1, 1}, {4, 0}}) {
      EXPECT_EQ(last_of_chained_sums(device(), kCalls, cols, shift, in_a_graph), kCalls);
      EXPECT_EQ(last_of_chained_sums(device(), kCalls, cols, shift, in_a_stream), kCalls);
    }
  }
}

TEST_P(ArrayStreams, ManySumsAtOnceShareNothing) {
  std::vector<Sum> sums;
  std::array<cudaStream_t, 8> streams{};
  for (cudaStream_t& stream : streams) {
    sums.emplace_back(device(), sums.size() + 1);
    ASSERT_EQ(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaSuccess);
  }
  std::vector<std::future<std::string>> threads;
  threads.reserve(streams.size());
  for (std::size_t i = 0; i < streams.size(); ++i) {
    threads.push_back(std::async(std::launch::async, [&, i] {
      for (int run = 0; run < 200; ++run) sums[i].call({.stream = streams[i]});
      return sums[i].out.faults({(i + 1) * Sum::kCount}, {.stream = streams[i]});
    }));
  }
  for (std::size_t i = 0; i < streams.size(); ++i) {
    EXPECT_EQ(threads[i].get(), "");
    cudaStreamDestroy(streams[i]);
  }
}

}  // namespace
}  // namespace halftile::test
