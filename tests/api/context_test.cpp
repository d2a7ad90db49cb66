// Threads, workspaces, graphs and processes change when and where a product runs, but never its bits.
#include <sys/wait.h>
#include <unistd.h>

#include <cfenv>
#include <future>

#include "api/find_backend.hpp"
#include "support/fixture.hpp"
#include "support/random.hpp"

namespace halftile::test {
namespace {

/// Sums that depend on their order: tiled, streamed, split along K, and with operands that may have to be copied.
Cases order_sensitive(Device device) {
  return Cases()
      .shapes({{264, 200, 328}, {520, 9, 1000}, {40, 24, 5000}})
      .each(&Case::sparse, {false, true})
      .each(&Case::b_spacing, {Spacing::padded, Spacing::shifted})
      .each(&Case::data, {Data::uniform})
      .any(&Case::types, types_on(device))
      .change([](Case& one, std::uint64_t) { one.types.d = DType::f32; })
      .any(&Case::activation, {Activation::none, Activation::silu})
      .any_exact_epilogue();
}

std::vector<std::uint8_t> rerun(Trial& trial, const Context& context = {}) {
  trial.reset_result();
  trial.call(context);
  return trial.result_bytes();
}

using SameBits = DeviceTest;
INSTANTIATE_TEST_SUITE_P(, SameBits, every_dense_kernel(), testing::PrintToStringParamName());

TEST_P(SameBits, OnEveryRun) {
  check(order_sensitive(device()), [](Trial& trial) -> std::string {
    const auto first = rerun(trial);
    for (int run = 0; run < (on_gpu() ? 10 : 1); ++run) {
      if (rerun(trial) != first) return "A rerun differs. " + trial.faults();
    }
    return trial.faults();
  });
}

// Each call finds what the calls before it left behind.
TEST_P(SameBits, WithOneWorkspaceForDifferentCalls) {
  RawMemory shared(device(), 0, 0);
  check(order_sensitive(device()), [&](Trial& trial) -> std::string {
    const auto without = rerun(trial);
    const std::size_t bytes = trial.workspace_bytes();
    if (bytes > shared.span().size()) shared = RawMemory(device(), 4 * bytes, 3);
    const Context context{.workspace = shared.span().first(bytes)};
    for (const char* use : {"first", "second"}) {
      if (rerun(trial, context) != without) return std::string("The ") + use + " use differs. " + trial.faults();
    }
    return shared.guards_intact() ? trial.faults() : "Writes outside the workspace.";
  });
}

TEST_P(SameBits, FromFourThreadsThatShareTheOperands) {
  const Cases cases = order_sensitive(device()).each(&Case::addend, {Addend::none});
  check(cases, [](Trial& trial) -> std::string {
    const auto alone = rerun(trial);
    const auto agrees = [&] {
      Matrix result = trial.make_result();
      for (int run = 0; run < (on_gpu() ? 5 : 1); ++run) trial.call_into(result.view());
      result.download();
      return result.bytes() == alone;
    };
    std::vector<std::future<bool>> threads(4);
    for (auto& thread : threads) thread = std::async(std::launch::async, agrees);
    for (auto& thread : threads) {
      if (!thread.get()) return "A thread's result differs.";
    }
    return trial.faults();
  });
}

using Queue = DeviceTest;
INSTANTIATE_TEST_SUITE_P(, Queue, every_kernel(), testing::PrintToStringParamName());

// Each layer rotates its input by one column, and overwrites the input of the layer before it.
TEST_P(Queue, ACallSeesTheResultOfTheOneBeforeIt) {
  const std::int64_t width = on_gpu() ? 1024 : 64;
  const int layers = on_gpu() ? 40 : 4;
  const auto value = [](std::int64_t row, std::int64_t col) { return small_integer(hash(1, row, col)); };
  Matrix rotation(device(), DType::f16, width, width);
  rotation.fill([&](std::int64_t row, std::int64_t col) { return col == (row + 1) % width; });
  const SparseMatrix sparse = compress(rotation.view());
  for (const std::int64_t tokens : {3, 200}) {
    Matrix x(device(), DType::f16, tokens, width);
    const Matrix y(device(), DType::f16, tokens, width);
    x.fill(value);
    for (int layer = 0; layer < layers; layer += 2) {
      linear(x.view(), sparse, y.view(), {}, context());
      linear(y.view(), rotation.view(), x.view(), {}, context());
    }
    EXPECT_EQ(x.faults([&](std::int64_t row, std::int64_t col) { return value(row, (col + layers) % width); }), "")
        << tokens << " tokens";
  }
}

using Workspace = DeviceTest;
INSTANTIATE_TEST_SUITE_P(, Workspace, every_dense_kernel(), testing::PrintToStringParamName());

TEST_P(Workspace, OneByteTooFewIsRefused) {
  const Cases cases = order_sensitive(device()).each(&Case::addend, {Addend::none});
  check(cases, [](Trial& trial) -> std::string {
    const std::size_t bytes = trial.workspace_bytes();
    const RawMemory workspace(device(), bytes == 0 ? 0 : bytes - 1, 0);
    const auto call = [&] { trial.call({.workspace = workspace.span()}); };
    if (bytes == 0) {
      call();
      return trial.faults();
    }
    const auto before = trial.result_bytes();
    const auto refusal = refuses(call, Error::Kind::value, {"workspace", std::to_string(bytes)});
    if (!refusal) return refusal.message();
    return trial.result_bytes() == before && workspace.untouched() ? "" : "The refused call wrote to memory.";
  });
}

std::string replay_faults(Trial& trial, Device device, std::span<std::byte> workspace) {
  const detail::Replay replay = detail::backend(device).runtime->record(
      [&](void* stream) { trial.call({.stream = stream, .workspace = workspace}); });
  for (const char* which : {"first", "second"}) {
    trial.reload();
    replay(1);
    const std::string faults = trial.faults();
    if (!faults.empty()) return faults + "In the " + which + " replay.";
  }
  return "";
}

using Graph = DeviceTest;
INSTANTIATE_TEST_SUITE_P(, Graph, every_kernel(), testing::PrintToStringParamName());

TEST_P(Graph, AReplaySeesNewInputs) {
  if (!on_gpu()) GTEST_SKIP() << "only a GPU has graphs";
  check(order_sensitive(device()), [](Trial& trial) { return replay_faults(trial, device(), {}); });
}

TEST_P(Graph, AReplayWithAWorkspaceSeesNewInputs) {
  if (!on_gpu()) GTEST_SKIP() << "only a GPU has graphs";
  check(order_sensitive(device()), [](Trial& trial) {
    const RawMemory workspace(device(), trial.workspace_bytes(), 1);
    return replay_faults(trial, device(), workspace.span());
  });
}

using Threads = DeviceTest;
INSTANTIATE_TEST_SUITE_P(, Threads, every_kernel_on(Device::Kind::cpu), testing::PrintToStringParamName());

TEST_P(Threads, TheirNumberChangesNoBit) {
  check(order_sensitive(device()), [](Trial& trial) -> std::string {
    const auto alone = rerun(trial, {.threads = 1});
    for (const int threads : {2, 3, 7, 32}) {
      if (rerun(trial, {.threads = threads}) != alone) return "It differs on " + std::to_string(threads) + " threads.";
    }
    return trial.faults();
  });
}

TEST_P(Threads, TheyTakeTheCallersFloatingPointModes) {
  check(order_sensitive(device()), [](Trial& trial) -> std::string {
    const auto nearest = rerun(trial, {.threads = 3});  // New threads would inherit the modes.
    std::fesetround(FE_UPWARD);
    const auto alone = rerun(trial, {.threads = 1});
    const auto shared = rerun(trial, {.threads = 3});
    std::fesetround(FE_TONEAREST);
    if (alone == nearest) return "The mode changes nothing.";
    return shared == alone ? "" : "It differs on three threads.";
  });
}

// Inside a parallel region, OpenMP grants one thread however many are asked for.
TEST_P(Threads, ACallMayGetFewerThanItAsksFor) {
  check(order_sensitive(device()).each(&Case::threads, {4}), [](Trial& trial) {
#pragma omp parallel num_threads(2)
#pragma omp single
    trial.call();
    return trial.faults();
  });
}

TEST_P(Threads, AForkedChildFinishesWithTheSameBits) {
  const Cases cases = order_sensitive(device()).each(&Case::addend, {Addend::none}).each(&Case::threads, {4});
  check(cases, [](Trial& trial) -> std::string {
    const auto in_parent = rerun(trial);
    const pid_t child = fork();
    if (child == 0) {
      alarm(20);
      _exit(rerun(trial) == in_parent ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    return status == 0 ? trial.faults() : "The child hung, crashed or gave other bits.";
  });
}

}  // namespace
}  // namespace halftile::test
