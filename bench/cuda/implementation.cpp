#include "implementation.hpp"

#include <algorithm>
#include <map>

#include <halftile/kernel/element.hpp>

#include "core/fail.hpp"
#include "kernels.hpp"

namespace halftile::bench {
namespace {

constexpr std::size_t kFinalists = 4;

/// One short replay over a sixth of the rotation, which is still three times an H100's cache.
double screen(measure::Contender job) {
  job.copies = kernel::ceil_div(job.copies, 6);
  return measure::time_interleaved(kGpu, {&job, 1}, {.seconds = 0, .rounds = 1}).front().seconds;
}

std::vector<Implementation> ranked(const std::multimap<double, Implementation>& by_time) {
  std::vector<Implementation> implementations;
  for (const auto& [seconds, implementation] : by_time) implementations.push_back(implementation);
  return implementations;
}

std::vector<Implementation> race(const std::vector<Implementation>& finalists, measure::Effort effort) {
  std::vector<measure::Contender> jobs;
  jobs.reserve(finalists.size());
  for (const Implementation& implementation : finalists) jobs.push_back(implementation.job);
  const auto timings = measure::time_interleaved(kGpu, jobs, {.seconds = effort.seconds / 3, .rounds = 4});
  std::multimap<double, Implementation> by_time;
  for (std::size_t i = 0; i < finalists.size(); ++i) by_time.emplace(timings[i].seconds, finalists[i]);
  return ranked(by_time);
}

}  // namespace

Implementation halftile_implementation(const Workload& workload, const std::string& kernel) {
  const measure::Rotation& rotation = workload.weights.rotation;
  const bool is_layer = workload.kind.is_layer();
  const ConstMatrixView input = workload.unpadded_input();
  const MatrixView result = workload.output->view();
  const Epilogue epilogue = workload.epilogue();
  const auto query = [&](auto function) {
    const Operand weight = rotation.operand(0);
    return function(workload.kind.operation, is_layer ? input : weight, is_layer ? weight : input, result, epilogue,
                    {.kernel = kernel});
  };
  const auto workspace = std::make_shared<Buffer>(query(workspace_bytes), kGpu);
  const auto call = [=, &rotation](int copy, void* stream) {
    const Context context{.stream = stream, .workspace = workspace->bytes(), .kernel = kernel};
    if (is_layer) {
      linear(input, rotation.operand(copy), result, epilogue, context);
    } else {
      matmul(rotation.operand(copy), input, result, epilogue, context);
    }
  };
  return {query(kernel_name), {call, rotation.copies()}, workload.output};
}

std::span<std::byte> peer_workspace() {
  static Buffer& workspace = *new Buffer(std::size_t{256} << 20, kGpu);  // CUDA may be gone before a destructor runs.
  return workspace.bytes();
}

measure::Verdict check(const Implementation& implementation, const Workload& workload) {
  if (!workload.reference) return {};
  implementation.output->poison();
  implementation.job.call(implementation.job.copies - 1, nullptr);
  synchronize(kGpu);
  return workload.reference->check(implementation.output->download(workload.shape));
}

std::vector<Implementation> fastest_of(const std::vector<Candidate>& candidates, measure::Effort effort) {
  std::multimap<double, Implementation> finalists;
  std::string refusal = "it has no algorithm for this";
  for (const Candidate& candidate : candidates) {
    try {
      const Implementation implementation = candidate();
      finalists.emplace(screen(implementation.job), implementation);
      if (finalists.size() > kFinalists) finalists.erase(std::prev(finalists.end()));
    } catch (const Error& error) {
      refusal = error.what();
      synchronize(kGpu);  // Throws again if that was a fault, after which nothing can run.
    }
  }
  if (finalists.empty()) detail::fail(Error::Kind::value, refusal);
  return finalists.size() == 1 ? ranked(finalists) : race(ranked(finalists), effort);
}

}  // namespace halftile::bench
