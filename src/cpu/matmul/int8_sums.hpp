// What the kernels that multiply int8 x int8 as integers share.
//
// A weight w is stored as w + 128, so that it can be the unsigned operand of an instruction that takes an activation x
// as the signed one. With the activations' zero point z,
//
//   sum w (x - z)  =  (sum (w + 128) x  -  128 sum x)  -  z sum w
//
// The second term is a column's offset, which is made when B is packed. The last is the result for one more column of
// B, which holds ones. Sums wrap around in 32 bits, which is exact as long as the end result fits: up to
// `kMaxInt8Depth`.
#pragma once

#include "cpu/matmul/quantized_tile.hpp"
#include "cpu/matmul/scatter.hpp"

namespace halftile::detail::cpu {

inline constexpr CodeCell kDenseInt8{DType::int8, false};
inline constexpr CodeCell kSparseInt8{DType::int8, true};

/// B lies in chunks of columns. A chunk is a cache line of offsets, and then [step][column][part][64 codes]. An `Arch`
/// that multiplies bytes has one part. Otherwise the even codes of a word, as 16 bits, make one and the odd another.
template <class Arch, int kChunkCols>
class Int8B {
  using Words = typename Arch::Words;
  static_assert(kChunkCols <= kCacheLineWords);

 public:
  static constexpr int kStepCols = 64;
  static constexpr int kColumnWords = Arch::kInt8Parts * kCacheLineWords;
  static constexpr int kStepWords = kChunkCols * kColumnWords;

  /// With the column of ones, if there is one.
  HALFTILE_INLINE static int cols(const KernelArgs& args) {
    return args.cols + int{args.quantized->b_zero_points.data != nullptr};
  }

  // Of the chunk that starts at a column
  HALFTILE_INLINE static const float* offsets(const KernelArgs& args, int col) {
    return args.b + col / kChunkCols * chunk_words(args.a.cols);
  }
  HALFTILE_INLINE static const float* codes(const KernelArgs& args, int col) {
    return offsets(args, col) + kCacheLineWords;
  }

  static void pack(const ConstMatrixView& b, const ConstMatrixView& zero_points, float* packed_b) {
    static constexpr std::int8_t kOne = 1;
    for (int col = 0; col < b.cols; ++col)
      pack_column(kernel::address<std::int8_t>(b, 0, col), b.row_stride, b.rows, col, packed_b);
    if (zero_points.data != nullptr) pack_column(&kOne, 0, b.rows, static_cast<int>(b.cols), packed_b);
  }

 private:
  HALFTILE_INLINE static std::int64_t chunk_words(std::int64_t depth) {
    return kCacheLineWords + ceil_div(depth, kStepCols) * kStepWords;
  }

  static void pack_column(const std::int8_t* from, std::int64_t stride, std::int64_t depth, int col, float* packed_b) {
    float* const chunk = packed_b + col / kChunkCols * chunk_words(depth);
    float* to = chunk + kCacheLineWords + col % kChunkCols * kColumnWords;
    Words sums{};
    for (std::int64_t k = 0; k < depth; k += kStepCols, to += kStepWords) {
      const std::int8_t* codes = from + k * stride;
      std::int8_t gathered[kStepCols];
      if (stride != 1 || k + kStepCols > depth) {
        for (int i = 0; i < kStepCols; ++i) gathered[i] = k + i < depth ? codes[i * stride] : 0;
        codes = gathered;
      }
      HALFTILE_UNROLL_FULLY
      for (int word = 0; word < kCacheLineWords; word += Arch::kLanes) {
        const auto words = load<Words>(codes + 4 * word);
        sums += Arch::sum_bytes(words ^ 0x80808080);
        HALFTILE_UNROLL_FULLY
        for (int part = 0; part < Arch::kInt8Parts; ++part)
          store(to + part * kCacheLineWords + word, Arch::signed_part(words, part));
      }
    }
    auto sum = static_cast<std::uint32_t>(-128 * round_up(depth, kStepCols));
    for (int lane = 0; lane < Arch::kLanes; ++lane) sum += sums[lane];
    store(chunk + col % kChunkCols, 0 - 128 * sum);
  }
};

/// Writes the dense form of a 2:4 cell, and calls `after_line()` as it goes.
template <class Arch, class AfterLine>
HALFTILE_INLINE void expand_int8_cell(const std::byte* cell, std::byte* to, const AfterLine& after_line) {
  using Words = typename Arch::Words;
  HALFTILE_UNROLL_FULLY
  for (int row = 0; row < kPanelRows; row += Arch::kLanes) {
    const Scatter<Arch, 1> scatter(load<Words>(cell + 4 * row));
    HALFTILE_UNROLL_FULLY
    for (int group = 0; group < kCellGroups; ++group) {
      const auto kept = load<Words>(cell + kSparseInt8.line_offset(group / 2) + 4 * row);
      store(to + kDenseInt8.line_offset(group) + 4 * row, scatter.template word<kDenseInt8.bias()>(kept, group));
      if (row == 0) after_line();
    }
  }
}

/// Takes off the zero points' term, and then applies the scales, unless the result is i32.
template <class Arch>
void finish_int8_sums(const KernelArgs& args) {
  using Words = typename Arch::Words;
  using Floats = typename Arch::Floats;
  constexpr int kVectors = kQuantizedBlockRows / Arch::kLanes;
  using Tile = QuantizedTile<Arch, kVectors>;
  const ConstMatrixView b_scales = args.quantized->b_scales;
  const ConstMatrixView zero_points = args.quantized->b_zero_points;
  const bool integer_result = args.quantized->integer_result;
  const std::int64_t stride = args.acc_stride;
  for (int row = 0; row < args.a.rows; row += Tile::kRows) {
    const Tile tile(args, row);
    Floats scales[kVectors];
    tile.load_scales({}, scales);
    const float* const row_sums = tile.acc(args.cols);
    float* acc = tile.acc(0);
    for (int col = 0, cols = args.cols; col < cols; ++col, acc += stride) {
      const float b_scale = kernel::load_float(b_scales, 0, col);
      const auto zero_point = static_cast<std::uint32_t>(
          zero_points.data != nullptr ? *kernel::address<std::int8_t>(zero_points, 0, col) : 0);
      HALFTILE_UNROLL_FULLY
      for (int v = 0; v < kVectors; ++v) {
        auto sums = load<Words>(acc + v * Arch::kLanes);
        if (zero_point != 0) sums -= zero_point * load<Words>(row_sums + v * Arch::kLanes);
        const Floats scaled = __builtin_convertvector(bit_cast<Ints<Arch>>(sums), Floats) * scales[v] * b_scale;
        store(acc + v * Arch::kLanes, integer_result ? sums : bit_cast<Words>(scaled));
      }
    }
  }
}

}  // namespace halftile::detail::cpu
