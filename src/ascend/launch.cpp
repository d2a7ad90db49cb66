#include "ascend/launch.hpp"

#include <algorithm>

#include "ascend/kernel/matmul.hpp"
#include "core/types.hpp"

namespace halftile::ascend {
namespace {

Matrix matrix_of(const ConstMatrixView& view) {
  return {static_cast<std::uint8_t*>(const_cast<void*>(view.data)), view.row_stride, view.col_stride,
          view.dtype == DType::f32};
}

/// One of the view's strides is 1 or 0.
emulated::Region region_of(ConstMatrixView view, bool is_writable) {
  if (view.data == nullptr || view.rows == 0 || view.cols == 0) return {};
  if (view.col_stride != 1) view = view.transposed();
  const std::int64_t size = size_of(view.dtype);
  const auto line_bytes = static_cast<std::size_t>((view.col_stride == 0 ? 1 : view.cols) * size);
  const auto pitch = static_cast<std::size_t>(std::abs(view.row_stride) * size);
  return {
      static_cast<const std::byte*>(view.data) + std::min<std::int64_t>((view.rows - 1) * view.row_stride * size, 0),
      (view.rows - 1) * pitch + line_bytes, is_writable, pitch > line_bytes ? pitch : 0, line_bytes};
}

template <class T>
std::vector<emulated::Program> record(const Arguments& arguments, int cube_cores) {
  return emulated::record(
      cube_cores, [&] { Matmul<T>::on_cube_core(arguments); }, [&] { Matmul<T>::on_vector_core(arguments); });
}

}  // namespace

std::size_t workspace_bytes(int cube_cores) { return cube_cores * Matmul<half>::kWorkspaceBytes; }

Launch prepare_launch(const detail::Problem& problem, int cube_cores, std::byte* workspace) {
  detail::require_type(problem.a.dtype, {DType::f16, DType::bf16}, "the Ascend kernel");
  const auto& [addend, bias, alpha, beta, activation] = problem.epilogue;
  const Arguments arguments{.a = matrix_of(problem.a),
                            .b = matrix_of(problem.b),
                            .d = matrix_of(problem.d),
                            .addend = matrix_of(addend),
                            .bias = matrix_of(bias),
                            .m = problem.m(),
                            .n = problem.n(),
                            .k = problem.k(),
                            .alpha = alpha,
                            .beta = beta,
                            .relu = activation == Activation::relu,
                            .workspace = reinterpret_cast<float*>(workspace),
                            .ffts_address = 0};
  return {
      problem.a.dtype == DType::f16 ? record<half>(arguments, cube_cores) : record<bfloat16_t>(arguments, cube_cores),
      {region_of(problem.a, false),
       region_of(problem.b, false),
       region_of(addend, false),
       region_of(bias, false),
       region_of(problem.d, true),
       {workspace, workspace_bytes(cube_cores), true}}};
}

}  // namespace halftile::ascend
