#include "compare.hpp"

#include <algorithm>
#include <optional>

#include "core/fail.hpp"
#include "kernels.hpp"

namespace halftile::bench {
namespace {

/// An entry of the report, and the means to run it unless it refused or failed.
struct Starter {
  Entry entry;
  std::optional<Entrant> entrant{};
};

Starter withdrawn(const std::string& name, const std::string& why, bool failed) {
  try {
    synchronize(kGpu);
  } catch (const Error& error) {
    detail::fail(Error::Kind::device, name, " faulted: ", error.what());
  }
  return {{.name = name, .note = why, .failed = failed}};
}

Starter start_halftile(const std::string& name, const Workload& workload, const std::string& kernel) {
  try {
    const Entrant entrant = halftile_entrant(workload, kernel);
    const measure::Verdict verdict = check(entrant, workload);
    if (verdict.passed()) return {{name, entrant.note}, entrant};
    return withdrawn(name, entrant.note + ": " + verdict.failure, true);
  } catch (const Error& error) {
    return withdrawn(name, name + ": " + error.what(), true);
  }
}

/// A peer may round more than once (between slices of K, or before GELU), so only its overall error is held to account.
Starter start_peer(const Workload& workload, const Method& method) {
  const bool sparse = workload.family.sparse;
  const std::string name = sparse ? "cuSPARSELt" : "cuBLASLt";
  try {
    const auto candidates = (sparse ? cusparselt_candidates : cublaslt_candidates)(workload, method.tuning);
    std::string failure;
    for (const Entrant& entrant : fastest_of(candidates, method.effort)) {
      const measure::Verdict verdict = check(entrant, workload);
      if (verdict.relative_error <= 8 * measure::unit_roundoff(workload.dtype())) {
        return {{name, detail::concat(entrant.note, ", the best of ", candidates.size())}, entrant};
      }
      failure = entrant.note + ": " + verdict.failure;
    }
    return withdrawn(name, failure, true);
  } catch (const Error& error) {
    return withdrawn(name, error.what(), false);
  }
}

void time_together(std::vector<Starter>& starters, measure::Effort effort) {
  constexpr double kEagerSeconds = 2e-3;
  std::vector<measure::Contender> contenders;
  for (const Starter& starter : starters) {
    if (starter.entrant) contenders.push_back(starter.entrant->contender);
  }
  const std::vector<measure::Timing> timings = measure::time_interleaved(kGpu, contenders, effort);
  auto timing = timings.begin();
  for (auto& [entry, entrant] : starters) {
    if (!entrant) continue;
    entry.timing = *timing++;
    const int calls = std::max(static_cast<int>(kEagerSeconds / entry.timing->seconds), 2);
    entry.eager_seconds = measure::time_eager(kGpu, entrant->contender, calls);
  }
}

}  // namespace

void compare(const Workload& workload, const Method& method, Row& row) {
  const Family& family = workload.family;
  std::optional<Workload> as_layer;
  std::vector<Starter> starters{start_halftile("halftile", workload, "")};
  for (const std::string& kernel : method.kernels) starters.push_back(start_halftile(kernel, workload, kernel));
  const std::size_t ours = starters.size();
  if (method.tuning != Tuning::none) starters.push_back(start_peer(workload, method));
  if (family.sparse && !family.is_layer()) {
    as_layer.emplace(kSparseLayer, workload.weights, workload.shape);
    starters.push_back(start_halftile("halftile linear", *as_layer, ""));
  }
  time_together(starters, method.effort);
  for (std::size_t i = 0; i < starters.size(); ++i) (i < ours ? row.ours : row.peers).push_back(starters[i].entry);
  row.floor_seconds = workload.floor_seconds(family.sparse ? method.sparse_tflops : method.dense_tflops);
}

}  // namespace halftile::bench
