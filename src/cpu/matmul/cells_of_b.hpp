// B for the kernels whose lanes run along the rows of a packed A, and which broadcast B's values. It is packed in
// chunks of columns, and within a chunk as [cell][column][32 values].
#pragma once

#include "cpu/matmul/code_line.hpp"
#include "cpu/matmul/copy.hpp"
#include "cpu/pack/packing.hpp"

namespace halftile::detail::cpu {

HALFTILE_INLINE int cells_in(std::int64_t depth) { return static_cast<int>(ceil_div(depth, kCellCols)); }

template <class Arch, int kChunkCols>
class CellsOfB {
  using Floats = typename Arch::Floats;
  static constexpr int kCellWords = kCellCols / Arch::kValuesPerWord;

 public:
  static void pack(const ConstMatrixView& b, float* packed_b) {
    const int words = cells_in(b.rows) * kCellWords;
    for (std::int64_t col = 0; col < b.cols; col += kChunkCols) {
      const int cols = smaller(kChunkCols, b.cols - col);
      copy<Arch, kDepthAlongRows<Arch>>(
          transpose(slice(b, 0, col, b.rows, cols)),
          {packed_b + col * words, cols, words, kCellWords, __builtin_ctz(kCellWords), cols * kCellWords});
    }
  }

  /// Codes less their zero points. Even bf16 holds them exactly.
  static void pack_codes(const ConstMatrixView& b, const ConstMatrixView& zero_points, float* packed_b) {
    constexpr int kColsAhead = 8;  // The columns of a block are too short for the hardware to fetch ahead.
    const int cells = cells_in(b.rows);
    for (std::int64_t col = 0; col < b.cols; ++col) {
      const std::int64_t chunk = col - col % kChunkCols;
      const int cell_stride = smaller(kChunkCols, b.cols - chunk) * kCellWords;
      float* to = packed_b + (chunk * cells + col - chunk) * kCellWords;
      const std::int8_t zero_point =
          zero_points.data == nullptr ? 0 : *kernel::address<std::int8_t>(zero_points, 0, col);
      for (std::int64_t k = 0; k < b.rows; k += kCellCols, to += cell_stride) {
        const auto* codes = kernel::address<std::int8_t>(b, k, col);
        prefetch_far(reinterpret_cast<std::uintptr_t>(codes) + kColsAhead * b.col_stride);
        std::int8_t gathered[kCellCols];
        if (b.row_stride != 1 || k + kCellCols > b.rows) {
          for (int i = 0; i < kCellCols; ++i) gathered[i] = k + i < b.rows ? codes[i * b.row_stride] : zero_point;
          codes = gathered;
        }
        pack_cell(b.dtype, codes, zero_point, to);
      }
    }
  }

 private:
  HALFTILE_INLINE static void pack_cell(DType dtype, const std::int8_t* codes, std::int8_t zero_point, float* to) {
    if constexpr (Arch::kValuesPerWord == 2) {
      if (dtype == DType::fp8) return store(to, with_nans(Arch::load_fp8_pairs(codes)));
    }
    for (int i = 0; i < kCellCols; i += Arch::kLanes) {
      const Floats values = dtype == DType::fp8 ? load_fp8(codes + i) : load_int8(codes + i, zero_point);
      if constexpr (Arch::kValuesPerWord == 1) store(to + i, values);
      if constexpr (Arch::kValuesPerWord == 2)
        Arch::store_u16(to + i / 2, bit_cast<typename Arch::Words>(values) >> 16);
    }
  }

  /// A weight holds no NaN, so its pairs read that code as 480.
  HALFTILE_INLINE static Floats with_nans(Floats pairs) {
    using Halves = std::uint16_t __attribute__((vector_size(64)));
    const auto halves = bit_cast<Halves>(pairs);
    return bit_cast<Floats>((halves & 0x7fff) == 0x43f0 ? Halves{} + 0x7fc0 : halves);
  }

  HALFTILE_INLINE static Floats load_fp8(const std::int8_t* codes) {
    constexpr float kNaNAsNumber = 480;
    const Floats values = from_fp8<Arch>(Arch::load_u8(codes));
    return values * values < kNaNAsNumber * kNaNAsNumber ? values : Floats{} + __builtin_nanf("");
  }

  HALFTILE_INLINE static Floats load_int8(const std::int8_t* codes, std::int8_t zero_point) {
    const auto biased = bit_cast<Ints<Arch>>(Arch::load_u8(codes) ^ 128);
    return __builtin_convertvector(biased - (128 + zero_point), Floats);
  }
};

}  // namespace halftile::detail::cpu
