#include <cstdint>

#include "gpu/pack/for_each.hpp"
#include "gpu/target.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {
namespace {

struct CopyChunk {
  ConstMatrixView from;
  MatrixView to;

  HALFTILE_DEVICE void operator()(std::int64_t row, std::int64_t chunk) const {
    kernel::Chunk<std::uint16_t> values;
    HALFTILE_UNROLL
    for (int i = 0; i < 8; ++i) {
      values.items[i] = 8 * chunk + i < from.cols ? *kernel::address<std::uint16_t>(from, row, 8 * chunk + i) : 0;
    }
    *reinterpret_cast<kernel::Chunk<std::uint16_t>*>(kernel::address<std::uint16_t>(to, row, 8 * chunk)) = values;
  }
};

}  // namespace

void copy_rows(const ConstMatrixView& from, const MatrixView& to, void* stream) {
  for_each(from.rows, ceil_div(from.cols, 8), CopyChunk{from, to}, stream);
}

}  // namespace halftile::gpu::inline HALFTILE_TARGET
