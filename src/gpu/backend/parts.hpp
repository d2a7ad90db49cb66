// The parts of a GPU back end that are built once for each target, from the same source.
#pragma once

#include <memory>

#include <halftile/kernel/arch/target.hpp>

#include "core/backend.hpp"
#include "gpu/quantize/token_plan.hpp"
#include "gpu/select/aligned_operand.hpp"
#include "gpu/select/kernel_table.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

std::unique_ptr<detail::Packer> make_packer(const detail::Runtime& runtime, const Chip& chip);
std::unique_ptr<detail::Reducer> make_reducer(const detail::Runtime& runtime, const Chip& chip);
std::unique_ptr<detail::ByteMath> make_byte_math(const detail::Runtime& runtime, const Chip& chip);
std::unique_ptr<detail::Quantizer> make_quantizer(const detail::Runtime& runtime, const Chip& chip,
                                                  LaunchTokens in_clusters);
std::unique_ptr<detail::Prepacker> make_prepacker(const detail::Runtime& runtime);

/// As `Multiplier::CopyRows`.
void copy_rows(const ConstMatrixView& from, const MatrixView& to, const CopiedMembers& members, void* stream);

}  // namespace halftile::gpu::inline HALFTILE_TARGET
