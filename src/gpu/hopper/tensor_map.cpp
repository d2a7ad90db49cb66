#include "gpu/hopper/tensor_map.hpp"

#include <array>
#include <bit>

#include "core/fail.hpp"
#include "gpu/cuda/driver.hpp"
#include "gpu/hopper/shared_memory.hpp"

namespace halftile::gpu::hopper {
namespace {

/// TMA only moves the elements, so any type of their size will do.
CUtensorMapDataType bits_of_size(int bytes) {
  constexpr std::array kTypes{CU_TENSOR_MAP_DATA_TYPE_UINT8, CU_TENSOR_MAP_DATA_TYPE_UINT16,
                              CU_TENSOR_MAP_DATA_TYPE_UINT32, CU_TENSOR_MAP_DATA_TYPE_UINT64};
  return kTypes.at(std::countr_zero<unsigned>(bytes));
}

}  // namespace

CUtensorMap make_tensor_map(const ConstMatrixView& rows, int box_rows, Planes planes) {
  static const auto encode = HALFTILE_DRIVER_FUNCTION(cuTensorMapEncodeTiled, 12000);
  const int size = size_of(rows.dtype);
  const auto wide = [](std::int64_t value) { return static_cast<cuuint64_t>(value); };
  const std::array sizes{wide(rows.cols), wide(rows.rows), wide(planes.count)};
  const std::array stride_bytes{wide(size * rows.row_stride), wide(size * planes.stride)};
  const std::array<cuuint32_t, 3> box{static_cast<cuuint32_t>(line_elements(rows.dtype)),
                                      static_cast<cuuint32_t>(box_rows), 1};
  const std::array<cuuint32_t, 3> steps{1, 1, 1};
  // A GPC can make only so many requests, and a row that starts inside a cache line takes two or three. Such rows load
  // faster with the smaller fetch.
  const auto fetch = size * rows.row_stride % kLineBytes == 0 ? CU_TENSOR_MAP_L2_PROMOTION_L2_256B
                                                              : CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
  CUtensorMap map;
  const CUresult status = encode(&map, bits_of_size(size), 3, const_cast<void*>(rows.data), sizes.data(),
                                 stride_bytes.data(), box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                                 CU_TENSOR_MAP_SWIZZLE_128B, fetch, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    detail::fail(Error::Kind::device, "the CUDA driver refused a tensor map of ", rows.rows, "x", rows.cols,
                 " with row stride ", rows.row_stride, " (error ", static_cast<int>(status), ")");
  }
  return map;
}

}  // namespace halftile::gpu::hopper
