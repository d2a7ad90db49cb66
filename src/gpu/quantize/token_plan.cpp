#include "gpu/quantize/token_plan.hpp"

#include <algorithm>
#include <bit>

namespace halftile::gpu {
namespace {

/// Columns and threads are counted in an int.
constexpr std::int64_t kMostIndices = 1 << 30;
/// With more on an SM, fewer threads that each hold more are faster.
constexpr int kFewThreadsPerProcessor = 512;

bool has_tokens(const detail::QuantizeProblem& problem) {
  const auto& [values, out, given_scales, row_scales] = problem;
  if (given_scales || out.block_rows != 1 || out.codes.dtype == DType::int4) return false;
  if (values.rows == 0 || values.cols == 0) return false;  // Such a matrix may still have scales.
  if (values.col_stride != 1 || out.codes.col_stride != 1 || values.cols > kMostIndices) return false;
  return values.dtype == DType::f16 || values.dtype == DType::bf16;
}

bool is_in_chunks(const ConstMatrixView& view) {
  return view.cols % kChunkValues == 0 && (view.rows == 1 || view.row_stride % kChunkValues == 0) &&
         reinterpret_cast<std::uintptr_t>(view.data) % (kChunkValues * size_of(view.dtype)) == 0;
}

/// The smallest that holds `cols` values. Without alignment, the edges take at least one at each end.
std::int64_t team_threads(const TokenVariant& variant, std::int64_t cols, bool is_aligned) {
  const std::int64_t chunks = (is_aligned ? cols : std::max<std::int64_t>(cols - 2, 0)) / kChunkValues;
  const std::int64_t least = is_aligned ? 1 : variant.edge_threads;
  return static_cast<std::int64_t>(
      std::bit_ceil<std::uint64_t>(std::max(kernel::ceil_div(chunks, variant.chunks), least)));
}

}  // namespace

std::optional<TokenPlan> plan_tokens(const detail::QuantizeProblem& problem, const Chip& chip) {
  if (!has_tokens(problem)) return {};
  const detail::QuantizedTarget& out = problem.out;
  const bool is_aligned = out.block_cols % kChunkValues == 0 && is_in_chunks(problem.values) && is_in_chunks(out.codes);
  const std::int64_t teams = out.scales.rows * out.scales.cols;
  for (int index = 0; index < std::ssize(kTokenVariants); ++index) {
    const TokenVariant& variant = kTokenVariants[index];
    const std::int64_t team = team_threads(variant, out.block_cols, is_aligned);
    const bool fits_cluster = variant.is_for_few && chip.has_clusters_of(team / variant.threads);
    if (team > variant.largest_team && !fits_cluster) continue;
    if (teams > (variant.is_for_few ? chip.processors * kFewThreadsPerProcessor : kMostIndices) / team) continue;
    const auto blocks = static_cast<int>(kernel::ceil_div(teams * team, variant.threads));
    return TokenPlan{index, is_aligned, static_cast<int>(team), blocks};
  }
  return {};
}

}  // namespace halftile::gpu
