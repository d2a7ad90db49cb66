// The streaming kernel's epilogue for a gate: d = epilogue(gate's sum) * up's sum, from a buffer in which their rows of
// fragments alternate. The result is column-major and aligned, there is no addend, and a bias goes by rows.
#pragma once

#include <bit>
#include <cstdint>

#include "gpu/hopper/epilogue/fragments.cuh"

namespace halftile::gpu::hopper {

/// As in `ChunkEpilogue`, a thread keeps to one chunk of rows, takes every few columns, and finds its addresses early.
template <class T, int kThreads>
class GateEpilogue {
  using Run = kernel::detail::Run;
  using Chunk = kernel::Chunk<std::uint32_t>;

 public:
  /// `size` is a block's part of d.
  GateEpilogue(const Problem& problem, Position size, FragmentBuffer buffer)
      : d_(static_cast<T*>(problem.d.data)),
        col_stride_(problem.d.col_stride),
        extent_{static_cast<int>(problem.m()), static_cast<int>(problem.n())},
        cols_(size.col),
        chunk_bits_(std::countr_zero<unsigned>(size.row / Run::kLength)),
        col_step_(kThreads >> chunk_bits_),
        buffered_step_(buffer.offset({0, col_step_}) - buffer.base),
        formula_{problem.epilogue.alpha, problem.epilogue.beta, problem.epilogue.activation},
        bias_(problem.epilogue.bias) {}

  struct Cursor {
    int cols_left;  ///< From this one; none if it is not positive.
    int buffered;   ///< The gate's run. That of `up` is in the next fragment.
    int row;
    T* d;
  };

  [[nodiscard]] HALFTILE_DEVICE Cursor start(Position corner, FragmentBuffer buffer) const {
    const Position own{Run::kLength * (thread_index() & ((1 << chunk_bits_) - 1)), thread_index() >> chunk_bits_};
    const int row = corner.row + own.row;
    const int col = corner.col + own.col;
    return {row < extent_.row ? min(cols_ - own.col, extent_.col - col) : 0,
            buffer.offset({own.row + own.row / kFragmentRows * kFragmentRows, own.col}), row,
            d_ + (col * col_stride_ + row)};
  }

  /// A gate seldom has a bias, so that waits for `finish`, and takes no registers in the main loop.
  static HALFTILE_DEVICE void load_terms(Cursor& /*cursor*/) {}

  HALFTILE_DEVICE void finish(Cursor cursor, Position /*corner*/, FragmentBuffer /*buffer*/, int partials,
                              int partial_bytes) const {
    if (cursor.cols_left <= 0) return;
    Run::Values bias = {};
    Run{cursor.row, 0, Run::kLength, true}.load(bias_, [&](int i, float value) { bias[i] = value; });
    HALFTILE_NO_UNROLL
    for (; cursor.cols_left > 0; cursor.cols_left -= col_step_) {
      Run::Values gate;
      Run::Values up;
      FragmentBuffer::add_up(cursor.buffered, true, partials, partial_bytes, gate);
      FragmentBuffer::add_up(cursor.buffered + kFragmentBytes, true, partials, partial_bytes, up);
      *reinterpret_cast<Chunk*>(cursor.d) = join(gate, bias, up);
      cursor.buffered += buffered_step_;
      cursor.d += col_step_ * col_stride_;
    }
  }

 private:
  HALFTILE_DEVICE Chunk join(Run::Values& gate, const Run::Values& bias, const Run::Values& up) const {
    HALFTILE_UNROLL
    for (float& value : gate) value = formula_.scale(value);
    formula_.finish(
        gate, [](auto /*add*/) {},
        [&](auto add) {
          HALFTILE_UNROLL
          for (int i = 0; i < Run::kLength; ++i) add(i, bias[i]);
        });
    Chunk result;
    HALFTILE_UNROLL
    for (int i = 0; i < Run::kLength; i += 2)
      result.items[i / 2] = kernel::pack_pair<T>(gate[i] * up[i], gate[i + 1] * up[i + 1]);
    return result;
  }

  T* d_;
  std::int64_t col_stride_;
  Position extent_;
  int cols_;
  int chunk_bits_;  ///< A column of the part has 2 to this power chunks.
  int col_step_;
  int buffered_step_;
  kernel::detail::EpilogueFormula<> formula_;
  ConstMatrixView bias_;
};

}  // namespace halftile::gpu::hopper
