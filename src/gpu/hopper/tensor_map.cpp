#include "gpu/hopper/tensor_map.hpp"

#include <array>

#include "core/fail.hpp"
#include "gpu/cuda/driver.hpp"

namespace halftile::gpu::hopper {

CUtensorMap make_tensor_map(const ConstMatrixView& rows, int box_rows, Planes planes) {
  static const auto encode = HALFTILE_DRIVER_FUNCTION(cuTensorMapEncodeTiled, 12000);
  const auto wide = [](std::int64_t value) { return static_cast<cuuint64_t>(value); };
  const std::array sizes{wide(rows.cols), wide(rows.rows), wide(planes.count)};
  const std::array stride_bytes{wide(2 * rows.row_stride), wide(2 * planes.stride)};
  const std::array<cuuint32_t, 3> box{64, static_cast<cuuint32_t>(box_rows), 1};
  const std::array<cuuint32_t, 3> steps{1, 1, 1};
  // Rows that start inside a cache line load faster with the smaller fetch.
  const auto fetch =
      rows.row_stride % 64 == 0 ? CU_TENSOR_MAP_L2_PROMOTION_L2_256B : CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
  CUtensorMap map;
  const CUresult status = encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 3, const_cast<void*>(rows.data), sizes.data(),
                                 stride_bytes.data(), box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                                 CU_TENSOR_MAP_SWIZZLE_128B, fetch, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    detail::fail(Error::Kind::device, "the CUDA driver refused a tensor map of ", rows.rows, "x", rows.cols,
                 " with row stride ", rows.row_stride, " (error ", static_cast<int>(status), ")");
  }
  return map;
}

}  // namespace halftile::gpu::hopper
