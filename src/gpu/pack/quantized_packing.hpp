// How a quantised weight lies in the memory of a GPU. Every kernel reads this one form. It may change in any release.
//
// Rows are padded to bands of 64, and columns to blocks of 64. The bytes are five arrays:
//
//   row scales   f32 for each row                      value = (code - zero point) * group scale
//   row sums     i64 for each row, if it has them        if a row has several groups, and else
//   wide rows    one i32                               value = (code - zero point) * row scale
//   records      for each band, one for each group
//   blocks       for each band, its codes
//
// With several groups, a row's scale is a power of two above all of its groups' scales. Kernels divide those by it, so
// that the weights fit the range of f16, and multiply the sums by it. A group whose values are all zero is left out of
// that, so its quotient may be huge or infinite, and must be clamped. A row is wide if another quotient
// is below 1/32, or if f16 cannot hold the reciprocal of its scale; the i32 says whether any is. Padding is finite, but
// need not be zero.
#pragma once

#include <cstddef>
#include <cstdint>

#include <halftile/kernel/element.hpp>
#include <halftile/quantized.hpp>

namespace halftile::gpu {

/// The codes of 64 rows and 64 columns, then any sparsity metadata. Thread 32w + 4g + q of a warpgroup, or lane 4g + q
/// of the wave that has rows 16w onwards, multiplies rows 16w + g and 16w + g + 8.
struct CodeBlock {
  static constexpr int kSide = 64;

  bool is_int4;
  bool sparse;

  [[nodiscard]] HALFTILE_HOST_DEVICE constexpr int value_bytes() const { return 4096 >> int{is_int4} >> int{sparse}; }
  [[nodiscard]] HALFTILE_HOST_DEVICE constexpr int bytes() const { return value_bytes() + (sparse ? 512 : 0); }

  /// The byte of a row's stored value c, which with 2:4 counts only the kept ones.
  ///
  /// 8-bit codes are the shared-memory image that `wgmma` reads, in pieces of 8 rows by 16 bytes. int4 is in the order
  /// of the A fragment of a 16-bit `mma` or `wgmma`: a thread's words are its values for successive instructions, and
  /// register i of the fragment is the two nibbles `word >> 4 * i & 0x000f000f`. A nibble is its code plus 8.
  [[nodiscard]] HALFTILE_HOST_DEVICE constexpr int value_offset(unsigned row, unsigned c) const {
    if (!is_int4)
      return static_cast<int>(2048 * (c / 32) + 256 * (row / 8) + 128 * (c / 16 % 2) + 16 * (row % 8) + c % 16);
    const unsigned thread = 32 * (row / 16) + 4 * (row % 8) + c % 8 / 2;
    return static_cast<int>((sparse ? 8 : 16) * thread + 4 * (c / 16) + 2 * (c % 2) + c / 8 % 2);
  }

  /// Of a row's nibble in its byte.
  static HALFTILE_HOST_DEVICE constexpr int nibble_shift(unsigned row) { return static_cast<int>(row / 8 % 2 * 4); }

  /// The byte with the metadata of the eight columns around `col`. A word is one thread's operand: with int4 that of a
  /// 16-bit instruction, 16 columns of two rows; else that of an 8-bit one, 32 columns of one row.
  [[nodiscard]] HALFTILE_HOST_DEVICE constexpr int metadata_offset(unsigned row, unsigned col) const {
    const unsigned lower = row / 8 % 2;
    const unsigned within =
        is_int4 ? 4 * (col / 16) + 2 * lower + col / 8 % 2 : 8 * (col / 32) + 4 * lower + col / 8 % 4;
    return value_bytes() + static_cast<int>(128 * (row / 16) + 16 * (row % 8) + within);
  }
};

/// The scales of one group of a band, in their own type, then any zero points as int8. If a row has one group, the
/// scales are 1. If all rows have the same and there are no zero points, the record holds it once.
struct ScaleRecord {
  DType scale_dtype;
  bool zero_points;
  bool is_shared;

  static constexpr int kMaxBytes = CodeBlock::kSide * 5;

  [[nodiscard]] HALFTILE_HOST_DEVICE int scale_bytes() const { return scale_dtype == DType::f32 ? 4 : 2; }
  [[nodiscard]] HALFTILE_HOST_DEVICE int bytes() const {
    return is_shared ? 16 : CodeBlock::kSide * (scale_bytes() + (zero_points ? 1 : 0));
  }

  /// A thread's two rows are neighbours.
  static HALFTILE_HOST_DEVICE int index(unsigned row) {
    return static_cast<int>(row / 16 * 16 + row % 8 * 2 + row / 8 % 2);
  }
  [[nodiscard]] HALFTILE_HOST_DEVICE int scale_offset(unsigned row) const {
    return is_shared ? 0 : scale_bytes() * index(row);
  }
  [[nodiscard]] HALFTILE_HOST_DEVICE int zero_point_offset(unsigned row) const {
    return CodeBlock::kSide * scale_bytes() + index(row);
  }
};

/// Where the parts of one weight lie. Each array starts on 16 bytes.
struct QuantizedPacking {
  static constexpr int kSide = CodeBlock::kSide;
  /// A kernel may load this many records from any group on, whatever follows the last.
  static constexpr int kRecordsAtOnce = 8;

  QuantizedPacking(std::int64_t rows, std::int64_t cols, const QuantizedFormat& format)
      : bands(kernel::ceil_div(rows, kSide)),
        blocks_across(kernel::ceil_div(cols, kSide)),
        groups(format.granularity.scale_cols(cols)),
        group_cols(groups > 1 ? format.granularity.cols : kSide * blocks_across),
        block{format.dtype == DType::int4, format.sparse},
        record{format.scale_dtype, format.zero_points,
               !format.zero_points && (groups == 1 || format.granularity.rows != 1)},
        has_row_sums(format.dtype == DType::int8 && groups == 1 && !format.zero_points),
        row_sums(bands * kSide * 4),
        has_wide_rows(row_sums + (has_row_sums ? bands * kSide * 8 : 0)),
        records(has_wide_rows + 16),
        blocks(kernel::round_up(records + bands * groups * record.bytes(), 128)) {}

  explicit QuantizedPacking(const QuantizedMatrixView& weight)
      : QuantizedPacking(weight.rows, weight.cols, weight.format) {}

  [[nodiscard]] std::int64_t bytes() const {
    const std::int64_t block_bytes = bands * blocks_across * block.bytes();
    const std::int64_t overrun = kRecordsAtOnce * record.bytes();
    return blocks + (block_bytes > overrun ? block_bytes : overrun);
  }

  [[nodiscard]] HALFTILE_HOST_DEVICE std::int64_t record_offset(std::int64_t band, std::int64_t group) const {
    return records + (band * groups + group) * record.bytes();
  }
  [[nodiscard]] HALFTILE_HOST_DEVICE std::int64_t block_offset(std::int64_t band, std::int64_t across) const {
    return blocks + (band * blocks_across + across) * block.bytes();
  }

  std::int64_t bands;
  std::int64_t blocks_across;
  std::int64_t groups;      ///< Of a row.
  std::int64_t group_cols;  ///< A multiple of 32.
  CodeBlock block;
  ScaleRecord record;
  bool has_row_sums;      ///< Of the codes, for the zero points of int8 activations.
  std::int64_t row_sums;  ///< The offsets of the arrays. That of the row scales is 0.
  std::int64_t has_wide_rows;
  std::int64_t records;
  std::int64_t blocks;
};

}  // namespace halftile::gpu
