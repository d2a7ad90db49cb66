#include <cstdint>

#include <halftile/kernel/packing.hpp>

#include "core/types.hpp"
#include "gpu/backend/parts.hpp"
#include "gpu/pack/for_each.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {
namespace {

using Bits = kernel::detail::OperandElement::Bits;
constexpr int kWidth = kernel::detail::OperandElement::kPerChunk;

struct CopyChunk {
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
  detail::require_type(from.dtype, {DType::f16, DType::bf16}, "the GPU's copy of an unaligned operand");
  for_each(from.rows, ceil_div(from.cols, kWidth), CopyChunk{from, to}, stream);
}

}  // namespace halftile::gpu::inline HALFTILE_TARGET
