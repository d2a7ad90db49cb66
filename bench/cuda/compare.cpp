#include "compare.hpp"

#include <algorithm>
#include <optional>

#include "core/fail.hpp"
#include "kernels.hpp"
#include "sweep.hpp"

namespace halftile::bench {
namespace {

/// An entry of the report, and the means to run it unless it refused or failed.
struct Prepared {
  Entry entry;
  std::optional<Implementation> implementation{};
};

Prepared not_runnable(const std::string& name, const std::string& why, bool failed) {
  try {
    synchronize(kGpu);
  } catch (const Error& error) {
    detail::fail(Error::Kind::device, name, " faulted: ", error.what());
  }
  return {{.name = name, .note = why, .failed = failed}};
}

Prepared prepare_halftile(const std::string& name, const Workload& workload, const Candidate& candidate) {
  try {
    const Implementation implementation = candidate();
    const measure::Verdict verdict = check(implementation, workload);
    if (verdict.passed()) return {{name, implementation.note}, implementation};
    return not_runnable(name, implementation.note + ": " + verdict.failure, true);
  } catch (const Error& error) {
    return not_runnable(name, name + ": " + error.what(), true);
  }
}

Prepared prepare_halftile(const std::string& name, const Workload& workload, const std::string& kernel) {
  return prepare_halftile(name, workload, [&] { return halftile_implementation(workload, kernel); });
}

/// A peer may round more than once (between slices of K, or before GELU), so only its overall error is held to account.
Prepared prepare_peer(const Workload& workload, const Method& method) {
  const bool sparse = workload.kind.has_sparse_peer();
  const std::string name = sparse ? "cuSPARSELt" : "cuBLASLt";
  try {
    const auto candidates = (sparse ? cusparselt_candidates : cublaslt_candidates)(workload, method.tuning);
    std::string failure;
    for (const Implementation& implementation : fastest_of(candidates, method.effort)) {
      const measure::Verdict verdict = check(implementation, workload);
      if (verdict.relative_error <= 8 * measure::unit_roundoff(workload.dtype()) + workload.product_error()) {
        return {{name, detail::concat(implementation.note, ", the best of ", candidates.size())}, implementation};
      }
      failure = implementation.note + ": " + verdict.failure;
    }
    return not_runnable(name, failure, true);
  } catch (const Error& error) {
    return not_runnable(name, error.what(), false);
  }
}

/// A configuration that fails makes the default's entry fail.
void sweep_into(Entry& entry, const Workload& workload, const Method& method) {
  std::vector<std::string> kernels = method.kernels;
  if (kernels.empty()) kernels.emplace_back();
  for (const std::string& kernel : kernels) {
    const std::string failure = sweep(workload, kernel, method.sweep);
    if (failure.empty()) continue;
    entry.note += "; " + failure;
    entry.failed = true;
  }
}

void time_together(std::vector<Prepared>& all, measure::Effort effort, bool also_eager) {
  constexpr double kEagerSeconds = 2e-3;
  std::vector<measure::Job> jobs;
  for (const Prepared& prepared : all) {
    if (prepared.implementation) jobs.push_back(prepared.implementation->job);
  }
  const std::vector<measure::Timing> timings = measure::time_interleaved(kGpu, jobs, effort);
  auto timing = timings.begin();
  for (auto& [entry, implementation] : all) {
    if (!implementation) continue;
    entry.timing = *timing++;
    if (!also_eager) continue;
    const int calls = std::max(static_cast<int>(kEagerSeconds / entry.timing->seconds), 2);
    entry.eager_seconds = measure::time_eager(kGpu, implementation->job, calls);
  }
}

}  // namespace

void compare(const Workload& workload, const Method& method, Row& row) {
  const RowKind& kind = workload.kind;
  std::optional<Workload> as_layer;
  std::vector<Prepared> all{prepare_halftile("halftile", workload, "")};
  for (const std::string& kernel : method.kernels) all.push_back(prepare_halftile(kernel, workload, kernel));
  if (kind.quantized_tokens && method.quantizes) {
    all.push_back(prepare_halftile("with quantize", workload, [&] { return quantizing_implementation(workload); }));
  }
  const std::size_t ours = all.size();
  const bool has_peers = method.tuning != Tuning::none && !kind.granularity;
  if (has_peers) all.push_back(prepare_peer(workload, method));
  if (has_peers && kind.sparse && !kind.is_layer()) {
    as_layer.emplace(kSparseLayer, workload.weights, workload.shape, method.checks);
    all.push_back(prepare_halftile("halftile linear", *as_layer, ""));
  }
  if (!method.sweep.empty()) sweep_into(all.front().entry, workload, method);
  time_together(all, method.effort, has_peers);
  for (std::size_t i = 0; i < all.size(); ++i) (i < ours ? row.ours : row.peers).push_back(all[i].entry);
  if (!has_peers) return;
  row.roofline_seconds = workload.roofline_seconds(kind.sparse ? method.sparse_tflops : method.dense_tflops);
}

}  // namespace halftile::bench
