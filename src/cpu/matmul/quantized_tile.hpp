// What the two kernels for quantised weights share: the rows of a tile, and how its sums are scaled.
//
// Both sum products of unscaled codes over a segment of K in which no scale changes, and then add the sums, times their
// scales, to the accumulators in memory. With int8 activations, a segment is so short that f32 holds its sums exactly;
// they are added up in f64, which is exact too, and are scaled at the end.
#pragma once

#include "cpu/matmul/cells_of_b.hpp"
#include "cpu/matmul/code_line.hpp"

namespace halftile::detail::cpu {

inline constexpr int kQuantizedBlockRows = 64;

/// Cells of a block, and which of the product's segments they lie in.
struct Segment {
  int first;
  int end;
  std::int64_t index;
};

/// Calls `body(segment)` for each of a block's segments, in parts of at most `most_cells`.
template <class Body>
HALFTILE_INLINE void for_each_segment(const KernelArgs& args, int most_cells, const Body& body) {
  const QuantizedArgs& quantized = *args.quantized;
  const int cells = cells_in(args.a.cols);
  std::int64_t index = quantized.first_cell / quantized.segment_cells;
  std::int64_t boundary = (index + 1) * quantized.segment_cells - quantized.first_cell;
  for (int first = 0; first < cells;) {
    const int end = smaller(boundary, smaller(first + most_cells, cells));
    body(Segment{first, end, index});
    first = end;
    if (end == boundary) {
      ++index;
      boundary += quantized.segment_cells;
    }
  }
}

/// `kVectors` vectors of the rows of a block of A.
template <class Arch, int kVectors>
class QuantizedTile {
  using Floats = typename Arch::Floats;
  using Words = typename Arch::Words;
  static constexpr int kLanes = Arch::kLanes;

 public:
  // NOLINTNEXTLINE(modernize-use-using): g++ drops the attribute from an alias whose size depends on a template.
  typedef double Doubles __attribute__((vector_size(2 * sizeof(Floats))));

  static constexpr int kRows = kVectors * kLanes;

  HALFTILE_INLINE QuantizedTile(const KernelArgs& args, int first_row)
      : args_(args), quantized_(*args.quantized), first_row_(first_row) {
    HALFTILE_UNROLL_FULLY
    for (int v = 0; v < kVectors; ++v) {
      // Where the matrix ends, its last panel stands in for the next.
      const int panel = smaller(first_row / kPanelRows + v * kLanes / kPanelRows, (args.a.rows - 1) / kPanelRows);
      cells_[v] = static_cast<const std::byte*>(args.a.data) + panel * args.a.row_stride;
      records_[v] = quantized_.records + panel * quantized_.panel_record_bytes;
    }
  }

  /// Of the panel that holds a vector, and where the vector starts in it.
  [[nodiscard]] HALFTILE_INLINE const std::byte* cells(int v) const { return cells_[v]; }
  [[nodiscard]] HALFTILE_INLINE int row(int v) const {
    return (kRows < kPanelRows ? first_row_ + v * kLanes : v * kLanes) % kPanelRows;
  }

  /// As they are stored.
  [[nodiscard]] HALFTILE_INLINE Words zero_points(CodeCell cell, int v, Segment segment) const {
    if (cell.dtype == DType::fp8 || !quantized_.record.zero_points)
      return Words{} + static_cast<std::uint32_t>(cell.bias());
    return Arch::load_u8(record(v, segment) + quantized_.record.zero_point_offset(row(v)));
  }

  template <CodeCell kCell>
  [[nodiscard]] HALFTILE_INLINE CodeReader<Arch, kCell> reader(int v, Segment segment) const {
    return CodeReader<Arch, kCell>(zero_points(kCell, v, segment));
  }

  /// The records of the tile below this one.
  HALFTILE_INLINE void prefetch_records(Segment segment) const {
    HALFTILE_UNROLL_FULLY
    for (int v = 0; v < kVectors; v += kPanelRows / kLanes) {
      prefetch_far(reinterpret_cast<std::uintptr_t>(record(v, segment)) +
                   ceil_div(kRows, kPanelRows) * quantized_.panel_record_bytes);
    }
  }

  HALFTILE_INLINE void load_scales(Segment segment, Floats (&scales)[kVectors]) const {
    const ScaleRecord form = quantized_.record;
    const auto each = [&](const auto& read) HALFTILE_INLINE_LAMBDA {
      HALFTILE_UNROLL_FULLY
      for (int v = 0; v < kVectors; ++v) scales[v] = read(record(v, segment), row(v));
    };
    const auto each_as = [&]<class T>(T) HALFTILE_INLINE_LAMBDA {
      each([](const std::byte* from, int row)
               HALFTILE_INLINE_LAMBDA { return load_floats<Arch>(reinterpret_cast<const T*>(from) + row); });
    };
    if (form.is_shared) {
      return each([](const std::byte* from, int /*row*/)
                      HALFTILE_INLINE_LAMBDA { return Arch::broadcast(reinterpret_cast<const float*>(from)); });
    }
    if (form.scale_dtype == DType::f32) return each_as(float{});
    if (form.scale_dtype == DType::f16) return each_as(Half{});
    each_as(BFloat16{});
  }

  /// The accumulators of the tile's first row.
  [[nodiscard]] HALFTILE_INLINE float* acc(std::int64_t col) const {
    return args_.acc + col * args_.acc_stride + (quantized_.exact ? 2 : 1) * first_row_;
  }

  /// Adds a segment's sums to the accumulators of the columns from `first_col` on.
  template <int kCols>
  HALFTILE_INLINE void add(Accumulators<Arch, kCols, kVectors>& sums, const Floats (&scales)[kVectors], Segment segment,
                           int first_col) const {
    if (quantized_.b_scales.data != nullptr) {
      Floats copy[kCols][kVectors];
      sums.each([&](Floats sum, int col, int v) { copy[col][v] = quantized_.exact ? sum : sum * scales[v]; });
      return add_sums_of_codes(args_, copy, kCols, segment.index, first_col, acc(first_col));
    }
    float* const to = acc(first_col);
    const std::int64_t stride = args_.acc_stride;
    sums.each([&](Floats sum, int col, int v) {
      float* const address = to + col * stride + v * kLanes;
      store(address, Arch::multiply_add_floats(sum, scales[v], load<Floats>(address)));
    });
  }

  // A kernel's call begins and ends with these.
  static void start_block(const KernelArgs& args) {
    if (args.first) __builtin_memset(args.acc, 0, sizeof(float) * args.cols * args.acc_stride);
  }

  static void end_block(const KernelArgs& args) {
    if (!args.last || !args.quantized->exact) return;
    for (int row = 0; row < args.a.rows; row += kRows) QuantizedTile(args, row).round_exact_sums();
  }

 private:
  [[nodiscard]] HALFTILE_INLINE const std::byte* record(int v, Segment segment) const {
    return records_[v] + segment.index * quantized_.segment_record_bytes;
  }

  /// For quantised activations. Unless the sums are exact, they have the weight's scales already.
  [[gnu::noinline]] static void add_sums_of_codes(const KernelArgs& args, const Floats (*sums)[kVectors], int cols,
                                                  std::int64_t segment, int first_col, float* to) {
    const QuantizedArgs& quantized = *args.quantized;
    for (int col = 0; col < cols; ++col, to += args.acc_stride) {
      if (quantized.exact) {
        HALFTILE_UNROLL_FULLY
        for (int v = 0; v < kVectors; ++v) {
          Doubles total;
          __builtin_memcpy(&total, to + 2 * v * kLanes, sizeof(total));
          total += __builtin_convertvector(sums[col][v], Doubles);
          __builtin_memcpy(to + 2 * v * kLanes, &total, sizeof(total));
        }
      } else {
        const float scale = kernel::load_float(quantized.b_scales, segment, first_col + col);
        HALFTILE_UNROLL_FULLY
        for (int v = 0; v < kVectors; ++v) {
          float* const address = to + v * kLanes;
          store(address, Arch::multiply_add_floats(sums[col][v], Arch::broadcast(&scale), load<Floats>(address)));
        }
      }
    }
  }

  /// In place: a word never lies past the f64 that it comes from.
  void round_exact_sums() const {
    Floats scales[kVectors];
    load_scales({}, scales);
    for (std::int64_t col = 0; col < args_.cols; ++col) {
      const float b_scale = kernel::load_float(quantized_.b_scales, 0, col);
      for (int v = 0; v < kVectors; ++v) {
        Doubles total;
        __builtin_memcpy(&total, acc(col) + 2 * v * kLanes, sizeof(total));
        float* const to = args_.acc + col * args_.acc_stride + first_row_ + v * kLanes;
        if (quantized_.integer_result) {
          store(to, __builtin_convertvector(total, Ints<Arch>));
        } else {
          store(to, __builtin_convertvector(total, Floats) * scales[v] * b_scale);
        }
      }
    }
  }

  const KernelArgs& args_;
  const QuantizedArgs quantized_;  ///< A copy, which no store of a vector could change
  int first_row_;
  const std::byte* cells_[kVectors];
  const std::byte* records_[kVectors];
};

}  // namespace halftile::detail::cpu
