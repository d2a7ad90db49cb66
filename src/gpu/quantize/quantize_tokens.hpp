// Which `TokenKernel` takes a problem, if any.
#pragma once

#include <cstdint>

#include "gpu/quantize/token_kernel.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

/// With the smallest team that holds a block: the more a thread has in flight, the faster.
template <class T, int kThreads, int kChunks, bool kAligned>
bool try_token_kernel(const detail::QuantizeProblem& problem, void* stream) {
  using Kernel = TokenKernel<T, kThreads, kChunks, kAligned>;
  constexpr std::int64_t kMostThreads = 1 << 30;
  constexpr std::int64_t kFewBlocks = 32;
  constexpr int kPartsOfFew = 4;
  const std::int64_t team = Kernel::team_threads(problem.out.block_cols);
  if (team > kThreads) return false;
  const std::int64_t teams = problem.out.scales.rows * problem.out.scales.cols;
  if (teams > kMostThreads / team) return false;
  const int parts = teams * team <= kFewBlocks * kThreads ? kPartsOfFew : 1;
  Kernel(problem, static_cast<int>(team), parts).launch(stream);
  return true;
}

template <class T, bool kAligned>
bool try_token_kernels(const detail::QuantizeProblem& problem, void* stream) {
  return try_token_kernel<T, 256, 4, kAligned>(problem, stream) ||
         try_token_kernel<T, 256, 8, kAligned>(problem, stream) ||
         try_token_kernel<T, 512, 8, kAligned>(problem, stream);
}

template <class T>
bool quantize_tokens_of(const detail::QuantizeProblem& problem, void* stream) {
  const auto is_in_chunks = [](const auto& view) {
    return view.cols % 8 == 0 && (view.rows == 1 || view.row_stride % 8 == 0) &&
           reinterpret_cast<std::uintptr_t>(view.data) % (8 * size_of(view.dtype)) == 0;
  };
  const bool is_aligned =
      problem.out.block_cols % 8 == 0 && is_in_chunks(problem.values) && is_in_chunks(problem.out.codes);
  return is_aligned ? try_token_kernels<T, true>(problem, stream) : try_token_kernels<T, false>(problem, stream);
}

/// Says whether it has launched one.
inline bool quantize_tokens(const detail::QuantizeProblem& problem, void* stream) {
  constexpr std::int64_t kMostCols = 1 << 30;
  const auto& [values, out, given_scales, row_scales] = problem;
  if (given_scales || out.block_rows != 1 || out.codes.dtype == DType::int4) return false;
  if (values.rows == 0 || values.cols == 0) return false;  // Such a matrix may still have scales.
  if (values.col_stride != 1 || out.codes.col_stride != 1 || values.cols > kMostCols) return false;
  if (values.dtype == DType::f16) return quantize_tokens_of<kernel::Half>(problem, stream);
  return values.dtype == DType::bf16 && quantize_tokens_of<kernel::BFloat16>(problem, stream);
}

}  // namespace halftile::gpu::inline HALFTILE_TARGET
