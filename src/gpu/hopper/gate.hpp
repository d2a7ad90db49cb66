// The host's side of a gate on Hopper, whose tiles have the same rows of both weights.
#pragma once

#include <cstdint>

#include "gpu/hopper/variants.hpp"

namespace halftile::gpu::hopper {

/// From A to a gate's `up`, in bytes. Zero without a gate.
std::int64_t up_distance(const Problem& problem);

/// The epilogues that join two accumulators have no addend, and a bias only by rows.
bool can_pair(const detail::EpilogueTerms& terms);

/// Whether it has a gate and no groups, and a result and terms that the streaming kernel's `GateEpilogue` takes.
bool is_single_gate(const Problem& problem);

/// One product with the rows of both weights, and so with the gate's tiles and loads. It is for planning alone.
Problem stacked(const Problem& gate);

/// Those of the streaming kernel. A configuration's rows count both weights.
void gate_candidates(const Chip& chip, const Problem& problem, const Variant& variant, const VisitConfig& visit);
double gate_cost(const Chip& chip, const Problem& problem, const Config& config);

/// Appends a gated entry for each variant in a part of `kStreamingVariants` that has a layer's layouts.
template <int kPart>
void add_gate_kernels(KernelTable& table);

}  // namespace halftile::gpu::hopper
