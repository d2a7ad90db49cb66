#include "entrant.hpp"

#include <algorithm>
#include <map>

#include <halftile/kernel/element.hpp>

#include "core/fail.hpp"
#include "kernels.hpp"

namespace halftile::bench {
namespace {

constexpr std::size_t kFinalists = 4;

/// One short replay over a sixth of the rotation, which is still three times an H100's cache.
double screen(measure::Contender contender) {
  contender.copies = kernel::ceil_div(contender.copies, 6);
  return measure::time_interleaved(kGpu, {&contender, 1}, {.seconds = 0, .rounds = 1}).front().seconds;
}

std::vector<Entrant> ranked(const std::multimap<double, Entrant>& by_time) {
  std::vector<Entrant> entrants;
  for (const auto& [seconds, entrant] : by_time) entrants.push_back(entrant);
  return entrants;
}

std::vector<Entrant> race(const std::vector<Entrant>& finalists, measure::Effort effort) {
  std::vector<measure::Contender> contenders;
  contenders.reserve(finalists.size());
  for (const Entrant& entrant : finalists) contenders.push_back(entrant.contender);
  const auto timings = measure::time_interleaved(kGpu, contenders, {.seconds = effort.seconds / 3, .rounds = 4});
  std::multimap<double, Entrant> by_time;
  for (std::size_t i = 0; i < finalists.size(); ++i) by_time.emplace(timings[i].seconds, finalists[i]);
  return ranked(by_time);
}

}  // namespace

Entrant halftile_entrant(const Workload& workload, const std::string& kernel) {
  const measure::Rotation& rotation = workload.weights.rotation;
  const bool is_layer = workload.family.is_layer();
  const ConstMatrixView input = workload.unpadded_input();
  const MatrixView result = workload.output->view();
  const Epilogue epilogue = workload.epilogue();
  const auto query = [&](auto function) {
    const Operand weight = rotation.operand(0);
    return function(workload.family.operation, is_layer ? input : weight, is_layer ? weight : input, result, epilogue,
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

measure::Verdict check(const Entrant& entrant, const Workload& workload) {
  entrant.output->poison();
  entrant.contender.call(entrant.contender.copies - 1, nullptr);
  synchronize(kGpu);
  return workload.reference.check(entrant.output->download(workload.shape));
}

std::vector<Entrant> fastest_of(const std::vector<Candidate>& candidates, measure::Effort effort) {
  std::multimap<double, Entrant> finalists;
  std::string refusal = "it has no algorithm for this";
  for (const Candidate& candidate : candidates) {
    try {
      const Entrant entrant = candidate();
      finalists.emplace(screen(entrant.contender), entrant);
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
