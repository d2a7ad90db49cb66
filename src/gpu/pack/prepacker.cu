// Packs and unpacks quantised weights on a GPU.
#include <cstdint>

#include <halftile/kernel/epilogue.hpp>

#include "gpu/backend/parts.hpp"
#include "gpu/pack/for_each.hpp"
#include "gpu/pack/quantized_packing.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {
namespace {

using detail::Code;
using detail::QuantizedSource;
using detail::QuantizedTarget;
using detail::Scale;
using kernel::detail::Run;

constexpr int kSide = CodeBlock::kSide;

/// A weight's bytes, by the places of its matrix. Byte is const if they are only read.
template <class Byte>
struct Packed {
  QuantizedPacking packing;
  Byte* data;

  [[nodiscard]] HALFTILE_DEVICE Byte* block(std::int64_t row, std::int64_t col) const {
    return data + packing.block_offset(row / kSide, col / kSide);
  }
  [[nodiscard]] HALFTILE_DEVICE Byte* record(std::int64_t row, std::int64_t group) const {
    return data + packing.record_offset(row / kSide, group);
  }

  [[nodiscard]] HALFTILE_DEVICE Scale scale(std::int64_t row, std::int64_t group) const {
    const ScaleRecord& form = packing.record;
    const Byte* own = record(row, group);
    const ConstMatrixView factor = packing.groups == 1
                                       ? ConstMatrixView{data + 4 * row, DType::f32}
                                       : ConstMatrixView{own + form.scale_offset(row % kSide), form.scale_dtype};
    return {kernel::load_float(factor, 0, 0),
            form.zero_points ? static_cast<Code>(own[form.zero_point_offset(row % kSide)]) : Code{0}};
  }

  /// Reads the eight codes from `col` on, and returns their scale.
  HALFTILE_DEVICE Scale read_run(std::int64_t row, std::int64_t col, Code (&codes)[Run::kLength]) const {
    const CodeBlock form = packing.block;
    const Byte* own = block(row, col);
    const auto stored = [&](std::int64_t c) {
      const auto byte = static_cast<int>(own[form.value_offset(row % kSide, c)]);
      return static_cast<Code>(form.is_int4 ? (byte >> CodeBlock::nibble_shift(row % kSide) & 15) - 8 : byte);
    };
    const Scale result = scale(row, col / packing.group_cols);
    if (!form.sparse) {
      HALFTILE_UNROLL
      for (int i = 0; i < Run::kLength; ++i) codes[i] = stored(col % kSide + i);
      return result;
    }
    const auto metadata = static_cast<int>(own[form.metadata_offset(row % kSide, col % kSide)]);
    HALFTILE_UNROLL
    for (int group = 0; group < 2; ++group) {
      const Code first = stored(col % kSide / 2 + 2 * group);
      const Code second = stored(col % kSide / 2 + 2 * group + 1);
      const int places = metadata >> (4 * group);
      HALFTILE_UNROLL
      for (int i = 0; i < 4; ++i) {
        codes[4 * group + i] = i == (places & 3) ? first : i == (places >> 2 & 3) ? second : result.zero_point;
      }
    }
    return result;
  }
};

/// Eight columns of the two rows whose int4 codes share their bytes.
struct PackCodes {
  QuantizedSource source;
  Packed<std::byte> packed;

  HALFTILE_DEVICE void operator()(std::int64_t pair, std::int64_t run) const {
    const CodeBlock form = packed.packing.block;
    const std::int64_t upper = pair / 8 * 16 + pair % 8;
    const auto col = static_cast<unsigned>(8 * run % kSide);
    std::byte* block = packed.block(upper, 8 * run);
    for (const std::int64_t row : {upper, upper + 8}) {
      const auto store = [&](unsigned c, Code code) {
        std::byte& byte = block[form.value_offset(row % kSide, c)];
        const auto nibble = static_cast<std::byte>((code + 8) << CodeBlock::nibble_shift(row % kSide));
        byte = !form.is_int4 ? static_cast<std::byte>(code) : row == upper ? nibble : byte | nibble;
      };
      unsigned metadata = 0;
      for (unsigned half = 0; half < 2; ++half) {
        const detail::CodeGroup group(source, row, 2 * run + half);
        if (form.sparse) {
          const detail::Group<Code> kept = group.kept();
          store(col / 2 + 2 * half, kept.first);
          store(col / 2 + 2 * half + 1, kept.second);
          metadata |= kept.metadata << (4 * half);
        } else {
          HALFTILE_UNROLL
          for (unsigned i = 0; i < 4; ++i) store(col + 4 * half + i, group.codes[i]);
        }
      }
      if (form.sparse) block[form.metadata_offset(row % kSide, col)] = static_cast<std::byte>(metadata);
    }
  }
};

struct PackRecord {
  QuantizedSource source;
  Packed<std::byte> packed;

  HALFTILE_DEVICE void operator()(std::int64_t row, std::int64_t group) const {
    const ScaleRecord& form = packed.packing.record;
    if (form.is_shared && row % kSide != 0) return;
    Scale scale = row < source.codes.rows ? source.scale(row / source.block_rows, group) : Scale{};
    if (packed.packing.groups == 1) scale.factor = 1;
    std::byte* record = packed.record(row, group);
    if (form.is_shared) *reinterpret_cast<kernel::Chunk<float>*>(record) = {};
    kernel::store_float({record + form.scale_offset(row % kSide), form.scale_dtype}, 0, 0, scale.factor);
    if (form.zero_points) record[form.zero_point_offset(row % kSide)] = static_cast<std::byte>(scale.zero_point);
  }
};

/// A row's scale and sum.
struct PackRow {
  QuantizedSource source;
  Packed<std::byte> packed;

  HALFTILE_DEVICE void operator()(std::int64_t /*one*/, std::int64_t row) const {
    const QuantizedPacking& packing = packed.packing;
    const bool inside = row < source.codes.rows;
    reinterpret_cast<float*>(packed.data)[row] = !inside               ? 1
                                                 : packing.groups == 1 ? source.scale_at(row, 0).factor
                                                                       : power_above_scales(row);
    if (!packing.has_row_sums) return;
    std::int64_t sum = 0;
    for (std::int64_t col = 0; inside && col < source.codes.cols; ++col) sum += source.code(row, col);
    reinterpret_cast<std::int64_t*>(packed.data + packing.row_sums)[row] = sum;
  }

  /// Also notes if the row is wide.
  [[nodiscard]] HALFTILE_DEVICE float power_above_scales(std::int64_t row) const {
    // The bounds keep it and its reciprocal normal.
    std::uint32_t exponent = 1;
    std::uint32_t least = 256;
    for (std::int64_t group = 0; group < source.scales.cols; ++group) {
      const Scale scale = source.scale(row / source.block_rows, group);
      const std::uint32_t above = (kernel::bit_cast<std::uint32_t>(scale.factor) >> 23 & 255) + 1;
      if ((above <= exponent && above >= least) || !has_non_zero(row, group, scale.zero_point)) continue;
      exponent = above > exponent ? above : exponent;
      least = above < least ? above : least;
    }
    constexpr std::uint32_t kLeastForF16 = 127 - 15;
    if (least + 4 < exponent || (least <= exponent && exponent < kLeastForF16)) {
      *reinterpret_cast<int*>(packed.data + packed.packing.has_wide_rows) = 1;
    }
    return kernel::bit_cast<float>((exponent < 253 ? exponent : 253) << 23);
  }

  [[nodiscard]] HALFTILE_DEVICE bool has_non_zero(std::int64_t row, std::int64_t group, Code zero_point) const {
    for (std::int64_t col = group * source.block_cols; col < (group + 1) * source.block_cols; ++col) {
      if (col >= source.codes.cols) break;
      if (!detail::is_zero(source.codes.dtype, source.code(row, col), zero_point)) return true;
    }
    return false;
  }
};

/// Zeros between and after the arrays, so that equal weights have equal bytes.
struct ClearGaps {
  std::byte* data;
  std::int64_t first[3];
  std::int64_t end[3];

  HALFTILE_DEVICE void operator()(std::int64_t gap, std::int64_t offset) const {
    if (first[gap] + offset < end[gap]) data[first[gap] + offset] = {};
  }
};

struct UnpackRun {
  Packed<const std::byte> packed;
  QuantizedTarget target;

  HALFTILE_DEVICE void operator()(std::int64_t row, std::int64_t run) const {
    const std::int64_t col = run * Run::kLength;
    Code codes[Run::kLength];
    const Scale scale = packed.read_run(row, col, codes);
    HALFTILE_UNROLL
    for (int i = 0; i < Run::kLength; ++i) {
      if (col + i < target.codes.cols) *kernel::address<Code>(target.codes, row, col + i) = codes[i];
    }
    if (row % target.block_rows == 0 && col % target.block_cols == 0) {
      target.set_scale(row / target.block_rows, col / target.block_cols, scale);
    }
  }
};

struct DequantizeRun {
  Packed<const std::byte> packed;
  DType dtype;
  MatrixView out;

  HALFTILE_DEVICE void operator()(std::int64_t row, std::int64_t run) const {
    const std::int64_t col = run * Run::kLength;
    Code codes[Run::kLength];
    const Scale scale = packed.read_run(row, col, codes);
    Run::Values values;
    HALFTILE_UNROLL
    for (int i = 0; i < Run::kLength; ++i) values[i] = scale.decode(dtype, codes[i]);
    const std::int64_t left = out.cols - col;
    Run{row, col, static_cast<int>(left < Run::kLength ? left : Run::kLength), false}.store(out, values);
  }
};

class Prepacker final : public detail::Prepacker {
 public:
  explicit Prepacker(const detail::Runtime& runtime) : runtime_(runtime) {}

  [[nodiscard]] std::size_t packed_bytes(std::int64_t rows, std::int64_t cols,
                                         const QuantizedFormat& format) const override {
    return QuantizedPacking(rows, cols, format).bytes();
  }

  void pack(const QuantizedSource& source, const QuantizedFormat& format, std::byte* data,
            const Context& context) const override {
    const QuantizedPacking packing(source.codes.rows, source.codes.cols, format);
    const Packed<std::byte> packed{packing, data};
    const std::int64_t rows = packing.bands * kSide;
    const ClearGaps gaps{
        data,
        {packing.has_wide_rows, packing.record_offset(packing.bands, 0), packing.block_offset(packing.bands, 0)},
        {packing.records, packing.blocks, packing.bytes()}};
    run(3, QuantizedPacking::kRecordsAtOnce * packing.record.bytes(), gaps, context);
    run(rows / 2, packing.blocks_across * kSide / 8, PackCodes{source, packed}, context);
    run(rows, packing.groups, PackRecord{source, packed}, context);
    run(1, rows, PackRow{source, packed}, context);
  }

  void unpack(const QuantizedMatrixView& weight, const QuantizedTarget& target, const Context& context) const override {
    run(weight.rows, ceil_div(weight.cols, Run::kLength), UnpackRun{bytes_of(weight), target}, context);
  }

  void dequantize(const QuantizedMatrixView& weight, const MatrixView& out, const Context& context) const override {
    run(weight.rows, ceil_div(weight.cols, Run::kLength), DequantizeRun{bytes_of(weight), weight.format.dtype, out},
        context);
  }

 private:
  static Packed<const std::byte> bytes_of(const QuantizedMatrixView& weight) {
    return {QuantizedPacking(weight), static_cast<const std::byte*>(weight.data)};
  }

  template <class Body>
  void run(std::int64_t rows, std::int64_t cols, const Body& body, const Context& context) const {
    runtime_.as_current(context.stream, [&] { for_each(rows, cols, body, context.stream); });
  }

  const detail::Runtime& runtime_;
};

}  // namespace

std::unique_ptr<detail::Prepacker> make_prepacker(const detail::Runtime& runtime) {
  return std::make_unique<Prepacker>(runtime);
}

}  // namespace halftile::gpu::inline HALFTILE_TARGET
