#include "checkpoint/fields.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "core/codes.hpp"
#include "host/team.hpp"

namespace halftile::checkpoint {
namespace {

using detail::Code;
using Index = std::uint64_t;  // Unsigned, so that dividing by a power of two is a shift.

/// Calls `visit(row, col)` on all threads, tile by tile, as one side may be transposed. A thread takes whole rows, a
/// multiple of eight at a time, so no two write to one word.
template <class Visit>
void for_each_element(std::int64_t rows, std::int64_t cols, const Visit& shared) {
  constexpr std::int64_t kTile = 64;
  constexpr double kNanosecondsPerElement = 2;
  const detail::Team team({}, kNanosecondsPerElement * static_cast<double>(rows * cols));
  team.for_each(kernel::ceil_div(rows, kTile), [&](std::int64_t task, int /*worker*/) {
    const Visit visit = shared;  // A store of a byte cannot alias a local copy, so it stays in registers.
    const Index row_end = std::min(rows, (task + 1) * kTile);
    for (std::int64_t first = 0; first < cols; first += kTile) {
      const Index col_end = std::min(cols, first + kTile);
      for (Index row = task * kTile; row < row_end; ++row) {
        for (Index col = first; col < col_end; ++col) visit(row, col);
      }
    }
  });
}

template <class Element, class View>
auto* element(const View& matrix, Index row, Index col) {
  return kernel::address<Element>(matrix, static_cast<std::int64_t>(row), static_cast<std::int64_t>(col));
}

template <int kBits>
struct Fields {
  static constexpr Index kPerWord = 32 / kBits;
  static constexpr Index kPerByte = 8 / kBits;
  static constexpr int kOffset = 1 << (kBits - 1);

  static Code read(const std::byte* words, Index field) {
    const int bits = std::to_integer<int>(words[field / kPerByte]) >> (field % kPerByte * kBits);
    return static_cast<Code>((bits & (2 * kOffset - 1)) - kOffset);
  }

  /// Into zeros.
  static void write(std::byte* words, Index field, Code code) {
    words[field / kPerByte] |= static_cast<std::byte>((code + kOffset) << (field % kPerByte * kBits));
  }

  /// Calls `visit(row, col, field)` for each element.
  template <class Visit>
  static void for_each(const ConstMatrixView& codes, FieldOrder order, const Visit& visit) {
    const Index row_fields = kPerWord * words_shape(codes.rows, codes.cols, codes.dtype, order)[1];
    const auto run = [&](auto field_of) {
      for_each_element(codes.rows, codes.cols, [=](Index row, Index col) { visit(row, col, field_of(row, col)); });
    };
    switch (order) {
      case FieldOrder::along_rows:
        return run([=](Index row, Index col) { return row * row_fields + col; });
      case FieldOrder::down_columns:
        return run([=](Index row, Index col) { return row / kPerWord * row_fields + col * kPerWord + row % kPerWord; });
      case FieldOrder::even_first:
        return run([=](Index row, Index col) { return row * row_fields + col / 8 * 8 + col % 8 / 2 + col % 2 * 4; });
    }
  }

  /// Where marlin-24 has the jth kept value of row r.
  static Index marlin_field(Index r, Index j, Index rows) {
    const Index e = j % 2 + 2 * (j % 16 / 8) + 4 * (r % 8 / 4);
    const Index slot = kBits == 4 ? e / 2 + 4 * (e % 2) : 4 * (e / 4) + e % 4 / 2 + 2 * (e % 2);
    return j / 16 * 16 * rows + 1024 * (r / 64) + 128 * (r % 64 / 8) + 32 * (j % 8 / 2) + 8 * (r % 4) + slot;
  }
};

template <class Body>
void with_fields(DType dtype, const Body& body) {
  dtype == DType::int4 ? body(Fields<4>{}) : body(Fields<8>{});
}

/// The column, within its group of four, of the jth kept value of row r. A 16-bit word has those of eight values.
Index marlin_column(const std::byte* metadata, Index r, Index j, Index rows) {
  const Index t = j / 8;
  const Index word =
      2 * rows * (t / 2) + 128 * (r / 64) + 64 * (r % 4 / 2) + 8 * (r % 64 / 8) + 4 * (r % 2) + 2 * (t % 2) + r % 8 / 4;
  return std::to_integer<Index>(metadata[2 * word + j % 8 / 4]) >> (j % 4 * 2) & 3;
}

template <class Bits>
void copy_as(const ConstMatrixView& from, const MatrixView& to) {
  for_each_element(from.rows, from.cols,
                   [=](Index row, Index col) { *element<Bits>(to, row, col) = *element<Bits>(from, row, col); });
}

}  // namespace

Shape words_shape(std::int64_t rows, std::int64_t cols, DType dtype, FieldOrder order) {
  const std::int64_t per_word = 32 / detail::packed_bits(dtype);
  if (order == FieldOrder::down_columns) return {kernel::ceil_div(rows, per_word), cols};
  return {rows, kernel::ceil_div(cols, per_word)};
}

void unpack_fields(const Buffer& words, FieldOrder order, const MatrixView& codes) {
  with_fields(codes.dtype, [&]<class Packing>(Packing) {
    Packing::for_each(codes, order, [codes, bytes = words.data()](Index row, Index col, Index field) {
      *element<Code>(codes, row, col) = Packing::read(bytes, field);
    });
  });
}

void pack_fields(const ConstMatrixView& codes, FieldOrder order, Buffer& words) {
  std::ranges::fill(words.bytes(), std::byte{0});
  with_fields(codes.dtype, [&]<class Packing>(Packing) {
    Packing::for_each(codes, order, [codes, bytes = words.data()](Index row, Index col, Index field) {
      Packing::write(bytes, field, *element<Code>(codes, row, col));
    });
  });
}

void copy_elements(const ConstMatrixView& from, const MatrixView& to) {
  const int bytes = size_of(from.dtype);
  (bytes == 1 ? copy_as<std::uint8_t> : bytes == 2 ? copy_as<std::uint16_t> : copy_as<std::uint32_t>)(from, to);
}

bool unpack_marlin(const Buffer& words, const Buffer& metadata, const MatrixView& codes) {
  std::memset(codes.data, 0, codes.rows * codes.cols);
  const Index rows = codes.rows;
  std::atomic<bool> distinct = true;
  with_fields(codes.dtype, [&]<class Packing>(Packing) {
    for_each_element(codes.rows, codes.cols / 2, [&](Index r, Index j) {
      const Index column = marlin_column(metadata.data(), r, j, rows);
      if (j % 2 == 1 && column == marlin_column(metadata.data(), r, j - 1, rows)) distinct = false;
      *element<Code>(codes, r, j / 2 * 4 + column) = Packing::read(words.data(), Packing::marlin_field(r, j, rows));
    });
  });
  return distinct;
}

void unpack_marlin_scales(const Buffer& stored, const MatrixView& scales) {
  const std::size_t bytes = size_of(scales.dtype);
  for_each_element(scales.rows, scales.cols, [&](Index r, Index group) {
    // Its writer compares the group's length with half a row's, so it leaves two groups in order, like one.
    const Index place = scales.cols > 2 ? r / 8 * 8 + r % 4 * 2 + r % 8 / 4 : r;
    std::memcpy(static_cast<std::byte*>(scales.data) + (r * scales.cols + group) * bytes,
                stored.data() + (group * scales.rows + place) * bytes, bytes);
  });
}

}  // namespace halftile::checkpoint
