// The contract between the blocking loops, which are compiled once, and the kernels, which are compiled for each
// instruction set. Scratch memory is counted in 32-bit words; a word holds one f32, or two bf16 that are adjacent in K.
#pragma once

#include <cstddef>
#include <cstdint>

#include <halftile/kernel/element.hpp>

#include "core/problem.hpp"
#include "cpu/pack/quantized_packing.hpp"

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

/// What a kernel needs to know of a quantised product. K is cut into segments, within which no scale changes.
struct QuantizedArgs {
  CodeCell cell;
  ScaleRecord record;
  const std::byte* records;  ///< Of the block's first panel, from K = 0 on
  std::int64_t panel_record_bytes;
  std::int64_t segment_record_bytes;  ///< 0 if a row has one scale
  std::int64_t segment_cells;
  std::int64_t first_cell;   ///< Where the block starts along K
  ConstMatrixView b_scales;  ///< A row for each segment, from the block's first column on. Null data if B holds floats.
  ConstMatrixView b_zero_points;  ///< Likewise, but one row. Null data for none.
  bool exact;  ///< Whether B is int8 that is multiplied as floats. The accumulators are then f64 until the last call.
  bool integer_result;  ///< Whether sums of int8 end as i32, without their scales
};

/// One call of a kernel, on a block of A and a block of B: acc = (first ? 0 : acc) + a·b.
struct KernelArgs {
  ConstMatrixView a;  ///< rows x depth. If packed, `data` is the first cell and `row_stride` is a panel's bytes.
  const float* b;     ///< depth x cols, as `Method::pack_b` left it
  int cols;
  std::int64_t all_cols;  ///< Of the whole product. Unlike `cols`, it does not depend on the number of threads.
  float* acc;             ///< Has room for `Method::a_block_rows` rows, and for whole `Method::col_unit`s of columns.
  int acc_stride;
  bool first;
  bool last;  ///< Before this, a kernel may keep the accumulators in an order of its own.
  float* scratch;
  bool prefetch;             ///< Whether a kernel that is limited by memory should help the hardware fetch A
  ConstMatrixView next_a{};  ///< That of the next call, which has no rows if there is none
  Region next{};             ///< Its memory, if it is packed
  Region addend{};           ///< What the epilogue reads
  Region result{};           ///< and writes right after this call, if anything
  const QuantizedArgs* quantized = nullptr;
  bool a_is_packed = false;
};

/// Blocks of B start at multiples of this in K.
inline constexpr int kDepthUnit = 64;

/// One way to multiply, with its block sizes. The order of additions may depend on where a column lies within a
/// `col_unit`, and on the depth of the blocks, but on nothing else that the number of threads changes.
struct Method {
  const char* name;
  int a_block_rows;
  int row_unit;       ///< A tile's rows are a multiple of this,
  int col_unit;       ///< and its columns of this.
  int max_rows;       ///< Of the tile whose accumulators a thread keeps
  int max_cols;       ///< Of that tile, and of a block of B
  int max_depth;      ///< Of a block of B
  int max_b_values;   ///< In a block of B, which is to stay in the level 2 cache
  int b_value_bytes;  ///< That a value takes in packed B
  int scratch_words;
  bool acc_is_column_major;
  /// Packs a block of B as BLIS does: a copy in the order that the kernel reads. (This is not the packing of a 2:4
  /// matrix.) Fills at most `packed_b_words(depth, cols)`, with cols rounded up to `col_unit` if `acc` is row-major.
  void (*pack_b)(const ConstMatrixView& b, float* packed_b);
  void (*multiply)(const KernelArgs& args);
  /// As `pack_b`, for quantised activations. `zero_points` is a row, or has null data.
  void (*pack_codes)(const ConstMatrixView& b, const ConstMatrixView& zero_points, float* packed_b) = nullptr;
  int spare_cols = 0;           ///< Of room past the last column of packed B
  bool sums_integers = false;   ///< Whether the accumulators are i32 until the last call, with one more column
  bool has_tall_tiles = false;  ///< Whether a tile takes as many rows as scratch memory allows, to pack B less often

  [[nodiscard]] bool exists() const { return multiply != nullptr; }

  /// The extra cache line keeps the panels of a block from sharing cache sets.
  [[nodiscard]] std::int64_t packed_b_words(std::int64_t depth, std::int64_t cols) const {
    return (kernel::round_up(depth, kDepthUnit) * b_value_bytes / 4 + kCacheLineWords) * cols;
  }
};

/// The kernels for quantised weights.
struct QuantizedMethods {
  Method narrow;
  Method wide;
  int narrow_cols;         ///< `narrow` is the faster up to this many columns,
  int sparse_narrow_cols;  ///< or this many with 2:4.
  // An instruction set may lack these.
  Method int4{};         ///< For dense int4 with one column of 16-bit floats
  Method sparse_int4{};  ///< The same with 2:4
  Method int8{};         ///< For int8 x int8, up to `kMaxInt8Depth`
};

/// The kernels for AMX's tiles. Each takes a dense or a 2:4 A, with any number of columns.
struct AmxMethods {
  Method bf16;
  Method f16;
  Method codes_by_bf16;   ///< Also for fp8 activations
  Method values_by_bf16;  ///< Rounds each code times its scale to bf16
  Method codes_by_f16;
  Method int8;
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
  /// Writes the epilogue of `acc`, which is f32, to `part.d`.
  void (*finish)(const Problem& part, const ConstMatrixView& acc);
  QuantizedMethods quantized;
  AmxMethods amx{};  ///< If they exist, they take the place of all the other kernels.
};

// Each may be called only on a CPU that has its instructions.
Methods portable_methods();
Methods avx2_methods();
Methods avx512_methods();
Methods avx512bf16_methods();  ///< Only for operands whose elements or codes bf16 holds exactly
QuantizedMethods portable_quantized_methods();
QuantizedMethods avx2_quantized_methods();
QuantizedMethods avx512_quantized_methods();
QuantizedMethods avx512bf16_quantized_methods();
void use_avx512vnni(QuantizedMethods& methods);
AmxMethods amx_methods();

HALFTILE_HOST_DEVICE bool is_column_major(const ConstMatrixView& view) {
  return view.row_stride == 1 && view.col_stride != 1;
}

template <class View>
HALFTILE_HOST_DEVICE View transpose(const View& view) {
  return {view.data, view.dtype, view.cols, view.rows, view.col_stride, view.row_stride, view.device};
}

/// `size_of`, as a lookup. Kernels may call no inline function that the linker could share; see vector.hpp.
HALFTILE_HOST_DEVICE int element_bytes(DType dtype) {
  struct Table {
    std::uint8_t bytes[256];
  };
  static constexpr Table kTable = [] {
    Table table{};
    for_each_dtype([&](DType each) { table.bytes[static_cast<int>(each)] = static_cast<std::uint8_t>(size_of(each)); });
    return table;
  }();
  return kTable.bytes[static_cast<int>(dtype)];
}

/// At most rows x cols of a view, from (row, col) on. Null data stays null.
template <class View>
HALFTILE_HOST_DEVICE View slice(View view, std::int64_t row, std::int64_t col, std::int64_t rows, std::int64_t cols) {
  if (view.data != nullptr) {
    const int bytes = element_bytes(view.dtype);
    view.data = kernel::address<std::byte>(view, row * bytes, col * bytes);
  }
  view.rows = rows < view.rows - row ? rows : view.rows - row;
  view.cols = cols < view.cols - col ? cols : view.cols - col;
  return view;
}

}  // namespace halftile::detail::cpu
