// Codes as checkpoints pack them: fields of 4 or 8 bits in 32-bit words, lowest first, each holding its code plus half
// the range. Matrices are in host memory, with any strides.
#pragma once

#include <cstdint>

#include <halftile/buffer.hpp>
#include <halftile/matrix.hpp>

#include "checkpoint/safetensors.hpp"

namespace halftile::checkpoint {

/// Which elements of a matrix share a word.
enum class FieldOrder : std::uint8_t {
  along_rows,
  down_columns,
  even_first,  ///< Along rows, in the order 0 2 4 6 1 3 5 7.
};

/// The shape of the words that hold a matrix of int4 or int8.
Shape words_shape(std::int64_t rows, std::int64_t cols, DType dtype, FieldOrder order);

/// The type of `codes` gives the width of a field.
void unpack_fields(const Buffer& words, FieldOrder order, const MatrixView& codes);
void pack_fields(const ConstMatrixView& codes, FieldOrder order, Buffer& words);

/// Of one type and shape.
void copy_elements(const ConstMatrixView& from, const MatrixView& to);

/// marlin-24 stores the kept half of a 2:4 matrix in tiles of this size, in the order in which its kernel loads them.
constexpr std::int64_t kMarlinRows = 64;
constexpr std::int64_t kMarlinCols = 32;

/// Into row-major codes. False if the sparsity metadata puts two values in one column.
[[nodiscard]] bool unpack_marlin(const Buffer& words, const Buffer& metadata, const MatrixView& codes);
/// From groups x rows.
void unpack_marlin_scales(const Buffer& stored, const MatrixView& scales);

}  // namespace halftile::checkpoint
