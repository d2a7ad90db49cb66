// The streaming kernel's epilogue for the usual result: 16-bit, with aligned lines. It computes what FusedEpilogue
// does, but a small product ends with one warp running alone, at five cycles an instruction. So every address is worked
// out, and the first addend and bias are loaded, before the main loop.
#pragma once

#include <bit>
#include <cstdint>

#include "gpu/hopper/fragments.cuh"
#include "gpu/hopper/plan.hpp"

namespace halftile::gpu::hopper {

/// A thread keeps to one chunk of its lines, and takes every few lines of a block's part of d.
template <class T, int kThreads>
class ChunkWriter {
 public:
  using Chunk = kernel::Chunk<std::uint32_t>;

  /// `size` is a block's part of d, and `parked` its first set of sums.
  ChunkWriter(const Problem& problem, Position size, ParkedFragments parked) {
    const std::optional<AlignedResult> aligned = aligned_result(problem);
    if (!aligned) return;
    column_major_ = aligned->column_major;
    const ConstMatrixView bias = column_major_ ? problem.bias.transposed() : problem.bias;
    bias_along_lines_ = bias.data != nullptr && bias.col_stride != 0;
    if (bias_along_lines_ && (bias.col_stride != 1 || reinterpret_cast<std::uintptr_t>(bias.data) % 16 != 0)) return;
    extent_ = {static_cast<int>(aligned->d.rows), static_cast<int>(aligned->d.cols)};
    part_ = oriented(size);
    chunk_bits_ = std::bit_width(part_.col / 8U - 1);
    line_step_ = kThreads >> chunk_bits_;
    parked_step_ = parked.offset(oriented({line_step_, 0})) - parked.base;
    const auto lines_of = [&](const ConstMatrixView& view) {
      return Lines{static_cast<const T*>(view.data), view.row_stride, line_step_ * view.row_stride};
    };
    d_ = lines_of(aligned->d);
    addend_ = lines_of(aligned->addend);
    bias_ = lines_of(bias);
    is_plain_ = addend_.data == nullptr && problem.activation == Activation::none &&
                (bias.data == nullptr || bias_along_lines_);
  }

  [[nodiscard]] HALFTILE_DEVICE bool applies() const { return d_.data != nullptr; }

  /// A thread's next chunk.
  struct Cursor {
    int lines_left;  ///< From this one; none if it is not positive.
    int parked;
    const T* d;
    const T* addend;
    const T* bias;
    Chunk addend_values;
    Chunk bias_values;
  };

  [[nodiscard]] HALFTILE_DEVICE Cursor start(Position corner, ParkedFragments parked) const {
    const Position first = oriented(corner);
    const Position mine{thread_index() >> chunk_bits_, 8 * (thread_index() & ((1 << chunk_bits_) - 1))};
    const int line = first.row + mine.row;
    const int along = first.col + mine.col;
    const bool inside = mine.col < part_.col && along < extent_.col;
    Cursor cursor{inside ? min(part_.row - mine.row, extent_.row - line) : 0,
                  parked.offset(oriented(mine)),
                  d_.at(line, along),
                  addend_.at(line, along),
                  bias_.at(line, bias_along_lines_ ? along : 0),
                  {},
                  {}};
    if (cursor.lines_left > 0) load_terms(cursor);
    return cursor;
  }

  HALFTILE_DEVICE void finish(Cursor cursor, int sets, int set_bytes,
                              const kernel::FusedEpilogue<>::Terms& terms) const {
    // A turn of the general loop takes 400 cycles, most of them for its branches.
    if (!is_plain_) return finish_lines<false>(cursor, column_major_, sets, set_bytes, terms);
    if (column_major_) return finish_lines<true>(cursor, true, sets, set_bytes, terms);
    return finish_lines<true>(cursor, false, sets, set_bytes, terms);
  }

 private:
  template <bool kPlain>
  HALFTILE_DEVICE void finish_lines(Cursor cursor, bool down, int sets, int set_bytes,
                                    const kernel::FusedEpilogue<>::Terms& terms) const {
    HALFTILE_NO_UNROLL
    while (cursor.lines_left > 0) {
      const Cursor now = cursor;
      cursor.lines_left -= line_step_;
      cursor.parked += parked_step_;
      cursor.d += d_.step;
      if constexpr (!kPlain) {
        cursor.addend += addend_.step;
        cursor.bias += bias_.step;
        if (cursor.lines_left > 0) load_terms(cursor);
      }

      kernel::detail::Run::Values values;
      ParkedFragments::read(now.parked, down, sets, set_bytes, values);
      HALFTILE_UNROLL
      for (int i = 0; i < 8; ++i) {
        const std::uint32_t bias =
            kPlain || bias_along_lines_ ? now.bias_values.items[i / 2] : now.bias_values.items[0] * 0x10001;
        values[i] = terms.alpha * values[i] + kernel::unpack_pair<T>(bias, i % 2);
      }
      if (!kPlain && addend_.data != nullptr) {
        HALFTILE_UNROLL
        for (int i = 0; i < 8; ++i)
          values[i] += terms.beta * kernel::unpack_pair<T>(now.addend_values.items[i / 2], i % 2);
      }
      if constexpr (!kPlain) kernel::activate(terms.function, values);
      Chunk result;
      HALFTILE_UNROLL
      for (int i = 0; i < 4; ++i) result.items[i] = kernel::pack_pair<T>(values[2 * i], values[2 * i + 1]);
      *reinterpret_cast<Chunk*>(const_cast<T*>(now.d)) = result;
    }
  }

  struct Lines {
    const T* data = nullptr;
    std::int64_t stride = 0;
    std::int64_t step = 0;  ///< From one of a thread's lines to the next.

    [[nodiscard]] HALFTILE_DEVICE const T* at(int line, int along) const { return data + (line * stride + along); }
  };

  /// From (row, col) to (line, place in the line), or back.
  [[nodiscard]] HALFTILE_HOST_DEVICE Position oriented(Position at) const {
    return column_major_ ? Position{at.col, at.row} : at;
  }

  HALFTILE_DEVICE void load_terms(Cursor& cursor) const {
    if (addend_.data != nullptr) cursor.addend_values = *reinterpret_cast<const Chunk*>(cursor.addend);
    if (bias_along_lines_) {
      cursor.bias_values = *reinterpret_cast<const Chunk*>(cursor.bias);
    } else if (bias_.data != nullptr) {
      cursor.bias_values.items[0] = cursor.bias->bits;
    }
  }

  Lines d_;
  Lines addend_;
  Lines bias_;
  Position extent_{};  ///< Of d and of a block's part, as lines and their length.
  Position part_{};
  int chunk_bits_ = 0;  ///< A line of the part has up to 2 to this power chunks.
  int line_step_ = 0;
  int parked_step_ = 0;
  bool column_major_ = false;
  bool bias_along_lines_ = false;
  bool is_plain_ = false;  ///< No addend, no activation, and the same bias for all lines.
};

}  // namespace halftile::gpu::hopper
