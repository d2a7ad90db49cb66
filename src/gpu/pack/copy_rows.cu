#include <cstdint>

#include "core/types.hpp"
#include "gpu/backend/parts.hpp"
#include "gpu/pack/for_each.hpp"
#include "gpu/select/aligned_operand.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {
namespace {

template <class Bits>
struct CopyChunk {
  static constexpr int kWidth = 16 / sizeof(Bits);

  ConstMatrixView from;
  MatrixView to;

  HALFTILE_DEVICE void operator()(std::int64_t row, std::int64_t chunk) const {
    kernel::Chunk<Bits> values;
    HALFTILE_UNROLL
    for (int i = 0; i < kWidth; ++i) {
      values.items[i] = kWidth * chunk + i < from.cols ? *kernel::address<Bits>(from, row, kWidth * chunk + i) : 0;
    }
    *reinterpret_cast<kernel::Chunk<Bits>*>(kernel::address<Bits>(to, row, kWidth * chunk)) = values;
  }
};

}  // namespace

void copy_rows(const ConstMatrixView& from, const MatrixView& to, void* stream) {
  detail::require_type(from.dtype, {DType::f16, DType::bf16, DType::int8, DType::fp8},
                       "the GPU's copy of an unaligned operand");
  const std::int64_t chunks = ceil_div(from.cols, chunk_elements(from.dtype));
  if (size_of(from.dtype) == 1) return for_each(from.rows, chunks, CopyChunk<std::uint8_t>{from, to}, stream);
  for_each(from.rows, chunks, CopyChunk<std::uint16_t>{from, to}, stream);
}

}  // namespace halftile::gpu::inline HALFTILE_TARGET
