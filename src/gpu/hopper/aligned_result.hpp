#pragma once

#include <optional>

#include "gpu/select/aligned_operand.hpp"
#include "gpu/select/kernel_table.hpp"

namespace halftile::gpu::hopper {

/// The result and its addend as aligned rows: transposed, if they are column-major.
struct AlignedResult {
  ConstMatrixView d;
  ConstMatrixView addend;
  bool column_major;
};

/// Empty unless the result has a 16-bit type, and it and the addend are made of whole 16-byte chunks. Only
/// such a result is written by TMA or in chunks.
inline std::optional<AlignedResult> aligned_result(const Problem& problem) {
  if (size_of(problem.d.dtype) != 2) return {};
  for (const bool column_major : {false, true}) {
    const Problem lines = column_major ? problem.transposed() : problem;
    AlignedResult result{lines.d, lines.epilogue.addend, column_major};
    // Whole chunks only, so that no store depends on how a box is clipped within one.
    if (lines.n() % chunk_elements(problem.d.dtype) == 0 && make_aligned_rows(result.d) &&
        (result.addend.data == nullptr || make_aligned_rows(result.addend))) {
      return result;
    }
  }
  return {};
}

}  // namespace halftile::gpu::hopper
