#include "gpu/select/aligned_operand.hpp"

#include <cstdint>
#include <cstdlib>

#include <halftile/kernel/element.hpp>

#include "core/backend.hpp"

namespace halftile::gpu {
namespace {

/// Follows the source, so that the copy reads whole cache lines, unless its lines are too short to be worth it.
bool copy_as_rows(const ConstMatrixView& view) {
  if (view.rows < 64 || view.cols < 64) return view.cols >= view.rows;
  return std::abs(view.col_stride) <= std::abs(view.row_stride);
}

}  // namespace

bool make_aligned_rows(ConstMatrixView& view) {
  const int chunk = chunk_elements(view.dtype);
  const std::int64_t row_stride = view.rows == 1 ? kernel::round_up(view.cols, chunk) : view.row_stride;
  if (reinterpret_cast<std::uintptr_t>(view.data) % 16 != 0 || (view.cols > 1 && view.col_stride != 1) ||
      row_stride % chunk != 0 || row_stride < view.cols) {
    return false;
  }
  view.row_stride = row_stride;
  view.col_stride = 1;
  return true;
}

AlignedOperand::AlignedOperand(const ConstMatrixView& operand, bool whole_chunks, bool k_major, bool may_stay)
    : view(operand) {
  if (operand.cols == 0) {
    view.row_stride = 0;
    view.col_stride = 1;
    return;
  }
  const int chunk = chunk_elements(operand.dtype);
  const auto serves = [&](ConstMatrixView& rows) {
    return may_stay && (!whole_chunks || rows.cols % chunk == 0) && make_aligned_rows(rows);
  };
  if (serves(view)) return;
  ConstMatrixView lines = operand.transposed();
  if (!k_major && serves(lines)) {
    view = lines.transposed();
    return;
  }
  const bool as_rows = k_major || copy_as_rows(operand);
  if (as_rows) lines = operand;
  lines.data = nullptr;
  // Long lines start on cache lines, where the padding costs little.
  lines.row_stride = kernel::round_up(lines.cols, lines.cols < 512 ? chunk : 8 * chunk);
  lines.col_stride = 1;
  view = as_rows ? lines : lines.transposed();
  copy_bytes = kernel::round_up<std::size_t>(size_of(lines.dtype) * lines.rows * lines.row_stride, detail::kAlignment);
}

}  // namespace halftile::gpu
