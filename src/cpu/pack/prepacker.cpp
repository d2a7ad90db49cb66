// Packs, unpacks and dequantises quantised weights. A thread takes a panel, and goes through it a cell at a time.
#include "cpu/pack/prepacker.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "cpu/common/runs.hpp"
#include "cpu/pack/quantized_packing.hpp"
#include "host/team.hpp"

namespace halftile::detail::cpu {
namespace {

/// One row of a cell.
using CodeRow = std::array<Code, kCellCols>;

template <class T>
T read(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof(value));
  return value;
}

/// Moves the kept codes to the front, and returns the row's word of metadata.
std::uint32_t keep_codes(DType dtype, CodeRow& codes, Code zero_point) {
  // What `keep_two` gives for each mask of non-zeros. A table has no branch to mispredict.
  static const auto kMetadata = [] {
    std::array<std::uint8_t, 16> table{};
    for (unsigned mask = 0; mask < table.size(); ++mask) table.at(mask) = keep_two<Code>({0, 0, 0, 0}, mask).metadata;
    return table;
  }();
  std::uint32_t word = 0;
  for (int g = 0; g < kCellGroups; ++g) {
    unsigned mask = 0;
    for (int i = 0; i < 4; ++i) mask |= unsigned{!is_zero(dtype, codes[4 * g + i], zero_point)} << i;
    const unsigned first = kMetadata[mask] & 3;
    const unsigned second = kMetadata[mask] >> 2;
    codes[2 * g] = codes[4 * g + first];
    codes[2 * g + 1] = codes[4 * g + second];
    word |= (first | second << kSecondKeptShift) << (2 * g);
  }
  return word;
}

template <CodeCell kCell>
void write_row(std::byte* cell, int row, CodeRow codes, Code zero_point) {
  const auto write_word = [&](std::byte* line, std::uint32_t word) { std::memcpy(line + 4 * row, &word, 4); };
  if constexpr (kCell.sparse) write_word(cell, keep_codes(kCell.dtype, codes, zero_point));
  for (int line = 0; line < kCell.lines(); ++line) {
    std::byte* const to = cell + kCell.line_offset(line);
    const Code* const from = &codes[line * kCell.line_codes()];
    if constexpr (kCell.dtype == DType::fp8) {
      for (int i = 0; i < kCell.line_codes(); ++i) to[CodeCell::fp8_offset(row, i)] = static_cast<std::byte>(from[i]);
    } else {
      std::uint32_t word = 0;
      for (int i = 0; i < kCell.line_codes(); ++i)
        word |= static_cast<std::uint32_t>(from[i] + kCell.bias()) << kCell.shift(i);
      write_word(to, word);
    }
  }
}

template <CodeCell kCell>
CodeRow read_row(const std::byte* cell, int row, Code zero_point) {
  CodeRow stored{};
  for (int line = 0; line < kCell.lines(); ++line) {
    const std::byte* const from = cell + kCell.line_offset(line);
    const auto word = read<std::uint32_t>(from + 4 * row);
    for (int i = 0; i < kCell.line_codes(); ++i) {
      stored[line * kCell.line_codes() + i] =
          kCell.dtype == DType::fp8
              ? static_cast<Code>(from[CodeCell::fp8_offset(row, i)])
              : static_cast<Code>((word >> kCell.shift(i) & ((1 << kCell.bits()) - 1)) - kCell.bias());
    }
  }
  if constexpr (!kCell.sparse) return stored;
  CodeRow codes;
  codes.fill(zero_point);
  const auto metadata = read<std::uint32_t>(cell + 4 * row);
  for (int g = 0; g < kCellGroups; ++g) {
    codes[4 * g + (metadata >> (2 * g) & 3)] = stored[2 * g];
    codes[4 * g + (metadata >> (2 * g + kSecondKeptShift) & 3)] = stored[2 * g + 1];
  }
  return codes;
}

/// The scales of a record, as a column.
template <class View, class Byte>
View scales_in(ScaleRecord record, Byte* data) {
  return {data, record.is_shared ? DType::f32 : record.scale_dtype, kPanelRows, 1, record.is_shared ? 0 : 1, 0};
}

void write_record(const QuantizedPacking& packing, const Scale (&scales)[kPanelRows], std::byte* to) {
  const ScaleRecord record = packing.record;
  for (int row = 0; row < (record.is_shared ? 1 : kPanelRows); ++row) {
    kernel::store_float(scales_in<MatrixView>(record, to), row, 0, scales[row].factor);
    if (record.zero_points)
      to[record.zero_point_offset(row)] = static_cast<std::byte>(scales[row].zero_point + packing.cell.bias());
  }
}

Scale read_scale(const QuantizedPacking& packing, const std::byte* from, int row) {
  const ScaleRecord record = packing.record;
  Scale scale{kernel::load_float(scales_in<ConstMatrixView>(record, from), row, 0)};
  if (record.zero_points)
    scale.zero_point = static_cast<Code>(static_cast<int>(from[record.zero_point_offset(row)]) - packing.cell.bias());
  return scale;
}

/// Calls `body.operator()<kCell>(panel, group, first_cell, end_cell)` for each group of each panel.
template <class Body>
void for_each_group(const QuantizedPacking& packing, const Context& context, const Body& body) {
  constexpr double kNanosecondsPerCell = 500;
  const Team team(context, static_cast<double>(packing.panels * packing.panel_cells) * kNanosecondsPerCell);
  team.for_each(packing.panels, [&](std::int64_t panel, int /*worker*/) {
    with_cell(packing.cell, [&]<CodeCell kCell>() {
      for (std::int64_t group = 0; group < packing.groups; ++group) {
        const std::int64_t first = group * packing.group_cells;
        body.template operator()<kCell>(panel, group, first,
                                        std::min(first + packing.group_cells, packing.panel_cells));
      }
    });
  });
}

/// Calls `body(row, col, codes, scale)` for each row of each cell, but for the rows that pad a panel.
template <class Body>
void for_each_row(const QuantizedMatrixView& weight, const Context& context, const Body& body) {
  const QuantizedPacking packing(weight.rows, weight.cols, weight.format);
  const auto* const packed = static_cast<const std::byte*>(weight.data);
  for_each_group(packing, context,
                 [&]<CodeCell kCell>(std::int64_t panel, std::int64_t group, std::int64_t first, std::int64_t end) {
                   for (int row = 0; row < kPanelRows && panel * kPanelRows + row < weight.rows; ++row) {
                     const Scale scale = read_scale(packing, packed + packing.record_offset(panel, group), row);
                     for (std::int64_t cell = first; cell < end; ++cell) {
                       body(panel * kPanelRows + row, cell * kCellCols,
                            read_row<kCell>(packed + packing.cell_offset(panel, cell), row, scale.zero_point), scale);
                     }
                   }
                 });
}

/// How many of a cell's columns lie within a matrix.
int cols_inside(const ConstMatrixView& matrix, std::int64_t col) {
  return static_cast<int>(std::min<std::int64_t>(kCellCols, matrix.cols - col));
}

/// A row of a cell from a matrix, with `padding` outside it.
CodeRow gather_row(const ConstMatrixView& from, std::int64_t row, std::int64_t col, Code padding) {
  CodeRow codes;
  codes.fill(padding);
  if (row < from.rows) read_codes(from, row, col, cols_inside(from, col), codes.data());
  return codes;
}

class CpuPrepacker final : public Prepacker {
 public:
  [[nodiscard]] std::size_t packed_bytes(std::int64_t rows, std::int64_t cols,
                                         const QuantizedFormat& format) const override {
    return QuantizedPacking(rows, cols, format).bytes();
  }

  void pack(const QuantizedSource& source, const QuantizedFormat& format, std::byte* packed,
            const Context& context) const override {
    const QuantizedPacking packing(source.codes.rows, source.codes.cols, format);
    const auto pack_group = [&]<CodeCell kCell>(std::int64_t panel, std::int64_t group, std::int64_t first,
                                                std::int64_t end) {
      const std::int64_t top = panel * kPanelRows;
      Scale scales[kPanelRows];
      for (int row = 0; row < kPanelRows && top + row < source.codes.rows; ++row)
        scales[row] = source.scale((top + row) / source.block_rows, group);
      write_record(packing, scales, packed + packing.record_offset(panel, group));
      for (std::int64_t cell = first; cell < end; ++cell) {
        for (int row = 0; row < kPanelRows; ++row) {
          const Code zero_point = scales[row].zero_point;
          write_row<kCell>(packed + packing.cell_offset(panel, cell), row,
                           gather_row(source.codes, top + row, cell * kCellCols, zero_point), zero_point);
        }
      }
    };
    for_each_group(packing, context, pack_group);
  }

  void unpack(const QuantizedMatrixView& weight, const QuantizedTarget& target, const Context& context) const override {
    for_each_row(weight, context, [&](std::int64_t row, std::int64_t col, const CodeRow& codes, Scale scale) {
      write_codes(codes.data(), target.codes, row, col, cols_inside(target.codes, col));
      if (col % target.block_cols == 0 && row % target.block_rows == 0)
        target.set_scale(row / target.block_rows, col / target.block_cols, scale);
    });
  }

  void dequantize(const QuantizedMatrixView& weight, const MatrixView& out, const Context& context) const override {
    for_each_row(weight, context, [&](std::int64_t row, std::int64_t col, const CodeRow& codes, Scale scale) {
      float values[kCellCols];
      decode_codes(weight.format.dtype, scale, codes.data(), kCellCols, values);
      write_floats(values, out, row, col, cols_inside(out, col));
    });
  }
};

}  // namespace

std::unique_ptr<Prepacker> make_prepacker() { return std::make_unique<CpuPrepacker>(); }

}  // namespace halftile::detail::cpu
