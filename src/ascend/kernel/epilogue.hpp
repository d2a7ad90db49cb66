// A vector core's part of a tile, which is half of its rows:
//
//     workspace, addend, bias --MTE2--> UB --V--> UB --MTE3--> D
//
// An instruction works on a whole buffer, so this cannot call kernel/epilogue_formula.hpp, but it keeps that order.
#pragma once

#include <cstdint>
#include <type_traits>

#include "ascend/chip.hpp"
#include "ascend/kernel/tiles.hpp"

namespace halftile::ascend {

template <class T, class Policy>
class Epilogue {
  static constexpr int kRows = Policy::kM / kVectorCores;
  static constexpr int kCols = Policy::kN;
  /// An instruction takes a strip of this many columns, with a repeat for each row.
  static constexpr int kStrip = kRepeatBytes / sizeof(float);
  static constexpr int kBlockFloats = kBlockBytes / sizeof(float);

  /// Rows of kCols elements in UB.
  template <class Element>
  struct Rows {
    static constexpr int kBytes = kCols * sizeof(Element);
    static constexpr int kBlocks = kBytes / kBlockBytes;

    int offset;

    __aicore__ __ubuf__ Element* at(int row, int col) const {
      return local<__ubuf__ Element>(offset + row * kBytes + col * sizeof(Element));
    }
  };
  using Wide = Rows<float>;
  using Narrow = Rows<T>;

  // Where each thing lies in UB.
  static constexpr int kValues = 0;
  static constexpr int kAddend = kValues + kRows * Wide::kBytes;
  static constexpr int kNarrow = kAddend + kRows * Wide::kBytes;  // A 16-bit addend, and then a 16-bit result
  static constexpr int kBias = kNarrow + kRows * Narrow::kBytes;
  static constexpr int kNarrowBias = kBias + Wide::kBytes;
  static constexpr int kBiasBlocks = kNarrowBias + Narrow::kBytes;  // For each row, a block full of its bias

  static_assert(kBiasBlocks + kRows * kBlockBytes <= kUbBytes, "half a tile does not fit in UB: lower kM or kN");
  static_assert(kCols % kStrip == 0 && kRows <= kCols, "kN must be a multiple of 64, and at least half of kM");
  static_assert(kRows <= UINT8_MAX && Wide::kBlocks <= UINT8_MAX,
                "repeats and their strides have 8 bits: lower kM or kN");

 public:
  /// UB starts free.
  __aicore__ explicit Epilogue(const Arguments& arguments) : arguments_(arguments) {
    set_mask_norm();
    set_vector_mask(UINT64_MAX, UINT64_MAX);
    set_flag(PIPE_MTE3, PIPE_MTE2, EVENT_ID0);
  }

  /// This core's rows, of which there may be none.
  static __aicore__ Tile share_of(Tile tile) {
    const int each = (tile.rows + kVectorCores - 1) / kVectorCores;
    const int first = get_subblockid() * each;
    tile.accumulators.data += first * Wide::kBytes;
    return {tile.row + first, tile.col, piece(tile.rows - first, each), tile.cols, tile.accumulators};
  }

  __aicore__ void load(const Tile& tile) const {
    const Matrix& addend = arguments_.addend;
    const Matrix& bias = arguments_.bias;
    wait_flag(PIPE_MTE3, PIPE_MTE2, EVENT_ID0);  // The tile before this one has left UB.
    copy<true>(Wide{kValues}, tile.accumulators, 0, 0, tile.rows, tile.cols);
    if (addend.data != nullptr) copy_any<true>(kAddend, kNarrow, addend, tile.row, tile.col, tile.rows, tile.cols);
    if (bias.data != nullptr) copy_any<true>(kBias, kNarrowBias, bias, tile.row, tile.col, 1, bias_length(tile));
    set_flag(PIPE_MTE2, PIPE_V, EVENT_ID0);
  }

  __aicore__ void compute(const Tile& tile) const {
    wait_flag(PIPE_MTE2, PIPE_V, EVENT_ID0);  // The loads have arrived.
    if (arguments_.bias.data != nullptr) prepare_bias(tile);
    for (int col = 0; col < tile.cols; col += kStrip) compute_strip(tile.rows, col);
    set_flag(PIPE_V, PIPE_MTE3, EVENT_ID0);
  }

  __aicore__ void store(const Tile& tile) const {
    wait_flag(PIPE_V, PIPE_MTE3, EVENT_ID0);  // The result is complete.
    copy_any<false>(kValues, kNarrow, arguments_.d, tile.row, tile.col, tile.rows, tile.cols);
    set_flag(PIPE_MTE3, PIPE_MTE2, EVENT_ID0);
  }

  __aicore__ void drain() const { wait_flag(PIPE_MTE3, PIPE_MTE2, EVENT_ID0); }

 private:
  /// An instruction ends in its repeats, then each operand's stride between blocks, then each one's between repeats.
  /// Each barrier stands before an instruction that needs the result of the one before it: V does not wait by itself.
  __aicore__ void compute_strip(int rows, int col) const {
    constexpr int kRow = Wide::kBlocks;
    __ubuf__ float* values = Wide{kValues}.at(0, col);
    if (arguments_.k == 0) {  // Then no `mad` has cleared the accumulators.
      vector_dup(values, 0.0F, rows, 1, 1, kRow, 0);
      pipe_barrier(PIPE_V);
    }
    vmuls(values, values, arguments_.alpha, rows, 1, 1, kRow, kRow);
    if (arguments_.addend.data != nullptr) {
      __ubuf__ float* addend = Wide{kAddend}.at(0, col);
      if (!arguments_.addend.is_f32) {
        widen(addend, Narrow{kNarrow}.at(0, col), rows);
        pipe_barrier(PIPE_V);
      }
      vmuls(addend, addend, arguments_.beta, rows, 1, 1, kRow, kRow);
      pipe_barrier(PIPE_V);
      vadd(values, values, addend, rows, 1, 1, 1, kRow, kRow, kRow);
    }
    if (arguments_.bias.data != nullptr) {
      pipe_barrier(PIPE_V);
      // A stride of zero broadcasts: between the repeats for a bias by column, and else between their blocks.
      if (arguments_.bias.col_stride != 0) {
        vadd(values, values, Wide{kBias}.at(0, col), rows, 1, 1, 1, kRow, kRow, 0);
      } else {
        vadd(values, values, local<__ubuf__ float>(kBiasBlocks), rows, 1, 1, 0, kRow, kRow, arguments_.bias.row_stride);
      }
    }
    if (arguments_.relu) {
      pipe_barrier(PIPE_V);
      vrelu(values, values, rows, 1, 1, kRow, kRow);
    }
    if (!arguments_.d.is_f32) {
      pipe_barrier(PIPE_V);
      narrow(Narrow{kNarrow}.at(0, col), values, rows);
    }
  }

  __aicore__ int bias_length(const Tile& tile) const {
    return arguments_.bias.col_stride != 0 ? tile.cols : arguments_.bias.row_stride != 0 ? tile.rows : 1;
  }

  __aicore__ void prepare_bias(const Tile& tile) const {
    const int length = bias_length(tile);
    for (int col = 0; col < length && !arguments_.bias.is_f32; col += kStrip) {
      widen(Wide{kBias}.at(0, col), Narrow{kNarrowBias}.at(0, col), 1);
    }
    if (arguments_.bias.col_stride != 0) return;
    pipe_barrier(PIPE_V);  // The bias is in f32.
    vbrcb(local<__ubuf__ std::uint32_t>(kBiasBlocks), local<__ubuf__ std::uint32_t>(kBias), 1, kBlockFloats,
          (length + kBlockFloats - 1) / kBlockFloats);
  }

  static __aicore__ void widen(__ubuf__ float* to, __ubuf__ T* from, int rows) {
    if constexpr (std::is_same_v<T, half>) {
      vconv_f162f32(to, from, rows, 1, 1, Wide::kBlocks, Narrow::kBlocks);
    } else {
      vconv_bf162f32(to, from, rows, 1, 1, Wide::kBlocks, Narrow::kBlocks);
    }
  }

  /// The one rounding. The suffix r means to the nearest even.
  static __aicore__ void narrow(__ubuf__ T* to, __ubuf__ float* from, int rows) {
    if constexpr (std::is_same_v<T, half>) {
      vconv_f322f16r(to, from, rows, 1, 1, Narrow::kBlocks, Wide::kBlocks);
    } else {
      vconv_f322bf16r(to, from, rows, 1, 1, Narrow::kBlocks, Wide::kBlocks);
    }
  }

  /// `copy`, with the buffer that suits the matrix's type.
  template <bool kToUb>
  static __aicore__ void copy_any(int wide, int narrow, const Matrix& matrix, std::int64_t row, std::int64_t col,
                                  int rows, int cols) {
    if (matrix.is_f32) return copy<kToUb>(Wide{wide}, matrix, row, col, rows, cols);
    copy<kToUb>(Narrow{narrow}, matrix, row, col, rows, cols);
  }

  /// Moves a burst for each row. Gaps count bytes in global memory, and blocks in UB.
  template <bool kToUb, class Element>
  static __aicore__ void copy(Rows<Element> ub, const Matrix& matrix, std::int64_t row, std::int64_t col, int rows,
                              int cols) {
    const int bytes = cols * sizeof(Element);
    const int ub_gap = (ub.kBytes - bytes) / kBlockBytes;
    const std::int64_t gap = (matrix.row_stride - cols) * static_cast<int>(sizeof(Element));
    // The instruction has 32 bits for the gap. If that does not fit, each row takes its own instruction.
    const bool at_once = gap >= 0 && gap <= UINT32_MAX;
    const int bursts = at_once ? rows : 1;
    for (int first = 0; first < rows; first += bursts) {
      auto* global = matrix.at<Element>(row + first, col);
      if constexpr (kToUb) {
        copy_gm_to_ubuf_align_b16(ub.at(first, 0), global, /*sid=*/0, bursts, bytes, 0, 0, at_once ? gap : 0, ub_gap);
      } else {
        copy_ubuf_to_gm_align_b16(global, ub.at(first, 0), /*sid=*/0, bursts, bytes, 0, 0, ub_gap, at_once ? gap : 0);
      }
    }
  }

  Arguments arguments_;
};

}  // namespace halftile::ascend
