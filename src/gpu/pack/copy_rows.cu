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

/// Its rows are those of all members, one after another.
template <class Bits>
struct CopyMemberChunk {
  CopyChunk<Bits> first;
  CopiedMembers members;

  HALFTILE_DEVICE void operator()(std::int64_t row, std::int64_t chunk) const {
    const std::int64_t member = row / first.from.rows;
    CopyChunk<Bits> copy = first;
    copy.from.data = detail::advanced(copy.from.data, members.offset(member, 0));
    copy.to.data = detail::advanced(copy.to.data, members.offset(member, 1));
    copy(row - member * first.from.rows, chunk);
  }
};

template <class Bits>
void copy_as(const CopyChunk<Bits>& copy, const CopiedMembers& members, void* stream) {
  const std::int64_t chunks = ceil_div(copy.from.cols, CopyChunk<Bits>::kWidth);
  if (members.count == 1) return for_each(copy.from.rows, chunks, copy, stream);
  for_each(members.count * copy.from.rows, chunks, CopyMemberChunk<Bits>{copy, members}, stream);
}

}  // namespace

void copy_rows(const ConstMatrixView& from, const MatrixView& to, const CopiedMembers& members, void* stream) {
  detail::require_type(from.dtype, {DType::f16, DType::bf16, DType::int8, DType::fp8},
                       "the GPU's copy of an unaligned operand");
  if (size_of(from.dtype) == 1) return copy_as<std::uint8_t>({from, to}, members, stream);
  copy_as<std::uint16_t>({from, to}, members, stream);
}

}  // namespace halftile::gpu::inline HALFTILE_TARGET
