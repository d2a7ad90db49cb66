// The ways to run a workload: halftile's kernels, and each peer's algorithms.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <library_types.h>

#include "measure/timing.hpp"
#include "workload.hpp"

namespace halftile::bench {

/// Ready to run. It owns its plan, but the workload must outlive it.
struct Implementation {
  std::string note;
  measure::Job job;
  std::shared_ptr<Output> output;
  /// Set if the output holds this multiple of the codes' sums, without their scales.
  std::optional<double> unscaled{};
};

/// Prepares an implementation, or throws if the library refuses.
using Candidate = std::function<Implementation()>;

/// How hard a peer is tuned: not run at all, its default algorithm, all that it lists, or its own search as well.
enum class Tuning : std::uint8_t { none, first, listed, best };

/// An empty kernel name is the default.
Implementation halftile_implementation(const Workload& workload, const std::string& kernel);

/// The default, after it has quantised the tokens itself.
Implementation quantizing_implementation(const Workload& workload);

std::vector<Candidate> cublaslt_candidates(const Workload& workload, Tuning tuning);
std::vector<Candidate> cusparselt_candidates(const Workload& workload, Tuning tuning);

std::string cublaslt_version();
std::string cusparselt_version();

inline cudaDataType cuda_type(DType dtype) {
  if (detail::is_code(dtype)) return dtype == DType::int8 ? CUDA_R_8I : CUDA_R_8F_E4M3;
  return dtype == DType::i32 ? CUDA_R_32I : dtype == DType::f16 ? CUDA_R_16F : CUDA_R_16BF;
}

/// Scratch memory for the peers, whose calls never overlap.
std::span<std::byte> peer_workspace();

/// Runs once on a poisoned output. Passes if the workload has no reference.
measure::Verdict check(const Implementation& implementation, const Workload& workload);

/// The seconds of a call, from a sixth of the rotation, which is still three times an H100's cache.
double screen(measure::Job job, measure::Effort effort = {.seconds = 0, .rounds = 1});

/// Screens every candidate briefly, races the best few, and returns them, the fastest first. If all of them refuse,
/// it throws the last refusal.
std::vector<Implementation> fastest_of(const std::vector<Candidate>& candidates, measure::Effort effort);

}  // namespace halftile::bench
