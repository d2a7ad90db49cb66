#include "implementation.hpp"

#include <algorithm>
#include <map>

#include <halftile/kernel/element.hpp>

#include "core/fail.hpp"
#include "kernels.hpp"

namespace halftile::bench {
namespace {

constexpr std::size_t kFinalists = 4;

std::vector<Implementation> ranked(const std::multimap<double, Implementation>& by_time) {
  std::vector<Implementation> implementations;
  for (const auto& [seconds, implementation] : by_time) implementations.push_back(implementation);
  return implementations;
}

std::vector<Implementation> race(const std::vector<Implementation>& finalists, measure::Effort effort) {
  std::vector<measure::Job> jobs;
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
  const auto bytes = workload.ask(workload.context(kernel), [](const auto&... all) { return workspace_bytes(all...); });
  const auto workspace = std::make_shared<Buffer>(bytes, kGpu);
  const auto call = [&workload, &rotation, kernel, workspace](int copy, void* stream) {
    Context context = workload.context(kernel);
    context.stream = stream;
    context.workspace = workspace->bytes();
    const MatrixView result = workload.output->view();
    if (const auto weight = rotation.quantized(copy)) {
      linear(workload.activations(), *weight, result, workload.epilogue(), context);
    } else if (workload.kind.is_layer()) {
      linear(workload.unpadded_input(), rotation.operand(copy), result, workload.epilogue(), context);
    } else {
      matmul(rotation.operand(copy), workload.unpadded_input(), result, workload.epilogue(), context);
    }
  };
  return {workload.ask(workload.context(kernel), [](const auto&... all) { return kernel_name(all...); }),
          {call, rotation.copies()},
          workload.output};
}

Implementation quantizing_implementation(const Workload& workload) {
  Implementation implementation = halftile_implementation(workload, "");
  implementation.job.call = [&workload, multiply = implementation.job.call](int copy, void* stream) {
    workload.quantize_tokens(stream);
    multiply(copy, stream);
  };
  return implementation;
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
  const ConstMatrixView result = implementation.output->download(workload.shape);
  if (!implementation.unscaled) return workload.reference->check(result);
  return workload.reference->check(workload.with_scales(result, *implementation.unscaled).view().transposed());
}

double screen(measure::Job job, measure::Effort effort) {
  job.copies = kernel::ceil_div(job.copies, 6);
  return measure::time_interleaved(kGpu, {&job, 1}, effort).front().seconds;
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
