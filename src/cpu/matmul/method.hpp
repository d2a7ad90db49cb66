// The contract between the blocking loops, which are compiled once, and the kernels, which are compiled for each
// instruction set. Scratch memory is counted in 32-bit words; a word holds one f32, or two bf16 that are adjacent in K.
#pragma once

#include <cstddef>
#include <cstdint>

#include <halftile/kernel/element.hpp>

#include "core/problem.hpp"

namespace halftile::detail::cpu {

inline constexpr int kCacheLineBytes = 64;
inline constexpr int kCacheLineWords = 16;

/// `runs` pieces of memory, `stride_bytes` apart.
struct Region {
  const std::byte* data = nullptr;
  std::int64_t stride_bytes = 0;
  int run_bytes = 0;
  int runs = 0;
};

/// One call of a kernel: sums = (first ? 0 : sums) + a·b.
struct Strip {
  ConstMatrixView a;  ///< rows x depth. If sparse, `data` is the first cell and `row_stride` is a panel's bytes.
  const float* b;     ///< depth x cols, as `Method::pack` left it
  int cols;
  float* sums;  ///< Has room for `Method::strip_rows` rows, and for whole `Method::col_unit`s of columns.
  int sums_stride;
  bool first;
  bool last;  ///< Before this, a kernel may keep the sums in an order of its own.
  float* scratch;
  bool prefetch;    ///< Whether a kernel that is limited by memory should help the hardware fetch A
  Region next{};    ///< The part of a sparse A that the next call reads
  Region addend{};  ///< What the epilogue reads
  Region result{};  ///< and writes right after this call, if anything
};

/// Blocks of B start at multiples of this in K.
inline constexpr int kDepthUnit = 64;

/// One way to multiply, with its block sizes. The order of additions may depend on where a column lies within a
/// `col_unit`, and on the depth of the blocks, but on nothing else that the number of threads changes.
struct Method {
  const char* name;
  int strip_rows;
  int row_unit;
  int col_unit;
  int max_rows;       ///< Of the tile whose sums a thread keeps
  int max_cols;       ///< Of that tile, and of a block of B
  int max_depth;      ///< Of a block of B
  int max_b_values;   ///< In a block of B, which is to stay in the level 2 cache
  int b_value_bytes;  ///< That a value of B takes once it is packed
  int scratch_words;
  bool sums_are_column_major;
  /// Fills at most `packed_words(depth, cols)`, with cols rounded up to `col_unit` if the sums are row-major.
  void (*pack)(const ConstMatrixView& b, float* packed);
  void (*multiply)(const Strip& strip);

  /// The extra cache line keeps the panels of a block from sharing cache sets.
  [[nodiscard]] std::int64_t packed_words(std::int64_t depth, std::int64_t cols) const {
    return (kernel::round_up(depth, kDepthUnit) * b_value_bytes / 4 + kCacheLineWords) * cols;
  }
};

/// The kernels of one instruction set.
struct Methods {
  Method sparse_permute;
  Method sparse_wide;
  Method dense_dot;
  Method dense_axpy;
  Method dense_outer_rows;     ///< For a row-major A
  Method dense_outer_columns;  ///< For a column-major A
  int permute_cols;            ///< `sparse_permute` is the faster up to this many columns.
  int dot_cols;                ///< `dense_dot` is faster than outer products up to this many columns,
  int deep_dot_cols;           ///< or this many if K is large,
  int axpy_cols;               ///< and `dense_axpy` up to this many.
  /// Writes the epilogue of `sums`, which is f32, to `part.d`.
  void (*finish)(const Problem& part, const ConstMatrixView& sums);
};

// Each may be called only on a CPU that has its instructions.
Methods portable_methods();
Methods avx2_methods();
Methods avx512_methods();
Methods avx512bf16_methods();  ///< For products of bf16 with bf16 only

HALFTILE_HOST_DEVICE bool is_column_major(const ConstMatrixView& view) {
  return view.row_stride == 1 && view.col_stride != 1;
}

template <class View>
HALFTILE_HOST_DEVICE View transpose(const View& view) {
  return {view.data, view.dtype, view.cols, view.rows, view.col_stride, view.row_stride, view.device};
}

/// At most rows x cols of a view, from (row, col) on. Null data stays null.
template <class View>
HALFTILE_HOST_DEVICE View slice(View view, std::int64_t row, std::int64_t col, std::int64_t rows, std::int64_t cols) {
  if (view.data != nullptr) {
    view.data = view.dtype == DType::f32 ? decltype(view.data){kernel::address<float>(view, row, col)}
                                         : kernel::address<std::uint16_t>(view, row, col);
  }
  view.rows = rows < view.rows - row ? rows : view.rows - row;
  view.cols = cols < view.cols - col ? cols : view.cols - col;
  return view;
}

}  // namespace halftile::detail::cpu
