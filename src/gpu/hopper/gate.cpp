#include "gpu/hopper/gate.hpp"

#include <algorithm>

#include "gpu/hopper/aligned_result.hpp"
#include "gpu/hopper/candidates.hpp"
#include "gpu/hopper/cost_model.hpp"

namespace halftile::gpu::hopper {

std::int64_t up_distance(const Problem& problem) {
  if (!problem.batch.is_gated) return 0;
  return reinterpret_cast<std::intptr_t>(problem.batch.up) - reinterpret_cast<std::intptr_t>(problem.a.data);
}

bool can_pair(const detail::EpilogueTerms& terms) {
  return terms.addend.data == nullptr && (terms.bias.data == nullptr || terms.bias.col_stride == 0);
}

bool is_single_gate(const Problem& problem) {
  if (!problem.batch.is_gated || problem.batch.is_grouped() || !can_pair(problem.epilogue)) return false;
  const std::optional<AlignedResult> result = aligned_result(problem);
  return result && result->column_major;
}

Problem stacked(const Problem& gate) {
  Problem both = gate;
  both.a.rows = both.d.rows = both.d.col_stride = 2 * round_up(gate.m(), kBlockRows);
  return both;
}

void gate_candidates(const Chip& chip, const Problem& problem, const Variant& variant, const VisitConfig& visit) {
  if (!is_single_gate(problem) || !fits_tensor_maps(problem)) return;
  // Once the rows alone give most SMs a tile, cutting a few tokens in two only reads the weights twice.
  const bool has_many_rows = 2 * ceil_div(problem.m(), kBlockRows) >= chip.processors;
  const std::int64_t narrowest = has_many_rows ? std::min<std::int64_t>(problem.n(), streaming::kNarrowCols) : 0;
  streaming_candidates(chip, stacked(problem), variant, [&](const Config& config) {
    // Each consumer has one weight, and each block of a split finishes a row of fragments of both.
    if (config.rows == variant.rows && config.splits <= kBlockRows / kFragmentRows && config.cols >= narrowest)
      visit(config);
  });
}

double gate_cost(const Chip& chip, const Problem& problem, const Config& config) {
  // It competes with the batched kernel, whose model reads lower: that one leaves the power limit out. Set from
  // `halftile_tune batches` on an H100.
  constexpr double kBesideBatched = 0.9;
  return kBesideBatched * streaming_cost(chip, stacked(problem), config);
}

}  // namespace halftile::gpu::hopper
