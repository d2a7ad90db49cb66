// The benchmark's rows. Each checks its result against the CPU's portable kernels, then times it beside the peers.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "measure/timing.hpp"
#include "peers.hpp"

namespace halftile::bench {

struct ArrayRow {
  std::string work;
  /// Read and written
  double bytes;
  /// halftile comes first.
  std::vector<std::string> names;
  std::vector<measure::Timing> timings;
  bool passed;
};

struct ArraySetup {
  Device device;
  Peers peers;
  measure::Effort effort;
  /// Further cuts of each reduction to time: see `ReduceProblem::shares`.
  std::vector<int> shares;
  std::function<void(const ArrayRow&)> report;
};

void run_sums(const ArraySetup& setup);
void run_transposed(const ArraySetup& setup);
void run_types(const ArraySetup& setup);
void run_axes(const ArraySetup& setup);
void run_packed(const ArraySetup& setup);
void run_quantize(const ArraySetup& setup);
void run_match(const ArraySetup& setup);

}  // namespace halftile::bench
