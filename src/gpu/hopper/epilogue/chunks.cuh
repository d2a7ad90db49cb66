// The streaming kernel's epilogue for the usual result: 16-bit, with aligned lines. A small product ends with one warp
// running alone, at five cycles an instruction. So every address is worked out, and the first addend and bias are
// loaded, before the main loop.
#pragma once

#include <bit>
#include <cstdint>

#include "gpu/hopper/aligned_result.hpp"
#include "gpu/hopper/epilogue/fragments.cuh"

namespace halftile::gpu::hopper {

/// A thread keeps to one chunk of its lines, and takes every few lines of a block's part of d.
template <class T, int kThreads>
class ChunkEpilogue {
 public:
  using Chunk = kernel::Chunk<std::uint32_t>;
  static_assert(sizeof(Chunk) == sizeof(T) * kernel::detail::Run::kLength, "a chunk must hold one run of results");

  /// `size` is a block's part of d, and `buffer` holds its first partial sums.
  ChunkEpilogue(const Problem& problem, Position size, FragmentBuffer buffer) {
    const std::optional<AlignedResult> aligned = aligned_result(problem);
    if (!aligned) return;
    column_major_ = aligned->column_major;
    const ConstMatrixView bias = column_major_ ? problem.epilogue.bias.transposed() : problem.epilogue.bias;
    bias_along_lines_ = bias.data != nullptr && bias.col_stride != 0;
    if (bias_along_lines_ && (bias.col_stride != 1 || reinterpret_cast<std::uintptr_t>(bias.data) % 16 != 0)) return;
    extent_ = {static_cast<int>(aligned->d.rows), static_cast<int>(aligned->d.cols)};
    part_ = oriented(size);
    chunk_bits_ = std::bit_width(part_.col / 8U - 1);
    line_step_ = kThreads >> chunk_bits_;
    buffered_step_ = buffer.offset(oriented({line_step_, 0})) - buffer.base;
    const auto lines_of = [&](const ConstMatrixView& view) {
      return Lines{static_cast<const T*>(view.data), view.row_stride, line_step_ * view.row_stride};
    };
    d_ = lines_of(aligned->d);
    addend_ = lines_of(aligned->addend);
    bias_ = lines_of(bias);
    is_plain_ = addend_.data == nullptr && problem.epilogue.activation == Activation::none &&
                (bias.data == nullptr || bias_along_lines_);
  }

  [[nodiscard]] HALFTILE_DEVICE bool applies() const { return d_.data != nullptr; }

  /// A thread's next chunk.
  struct Cursor {
    int lines_left;  ///< From this one; none if it is not positive.
    int buffered;
    const T* d;
    const T* addend;
    const T* bias;
    Chunk addend_values;
    Chunk bias_values;
  };

  [[nodiscard]] HALFTILE_DEVICE Cursor start(Position corner, FragmentBuffer buffer) const {
    const Position first = oriented(corner);
    const Position own{thread_index() >> chunk_bits_, 8 * (thread_index() & ((1 << chunk_bits_) - 1))};
    const int line = first.row + own.row;
    const int along = first.col + own.col;
    const bool inside = own.col < part_.col && along < extent_.col;
    return {inside ? min(part_.row - own.row, extent_.row - line) : 0,
            buffer.offset(oriented(own)),
            d_.at(line, along),
            addend_.at(line, along),
            bias_.at(line, bias_along_lines_ ? along : 0),
            {},
            {}};
  }

  /// Call it once after `start`, when the kernel before has ended.
  HALFTILE_DEVICE void load_terms(Cursor& cursor) const {
    if (cursor.lines_left <= 0) return;
    if (addend_.data != nullptr) cursor.addend_values = *reinterpret_cast<const Chunk*>(cursor.addend);
    if (bias_along_lines_) {
      cursor.bias_values = *reinterpret_cast<const Chunk*>(cursor.bias);
    } else if (bias_.data != nullptr) {
      cursor.bias_values.items[0] = cursor.bias->bits;
    }
  }

  HALFTILE_DEVICE void finish(Cursor cursor, int partials, int partial_bytes,
                              const kernel::FusedEpilogue<>::Terms& terms) const {
    // A turn of the general loop takes 400 cycles, most of them for its branches.
    if (!is_plain_) return finish_lines<false>(cursor, column_major_, partials, partial_bytes, terms);
    if (column_major_) return finish_lines<true>(cursor, true, partials, partial_bytes, terms);
    return finish_lines<true>(cursor, false, partials, partial_bytes, terms);
  }

 private:
  template <bool kPlain>
  HALFTILE_DEVICE void finish_lines(Cursor cursor, bool down, int partials, int partial_bytes,
                                    const kernel::FusedEpilogue<>::Terms& terms) const {
    const kernel::detail::EpilogueFormula<> formula{terms.alpha, terms.beta,
                                                    kPlain ? Activation::none : terms.function};
    HALFTILE_NO_UNROLL
    while (cursor.lines_left > 0) {
      const Cursor now = cursor;
      cursor.lines_left -= line_step_;
      cursor.buffered += buffered_step_;
      cursor.d += d_.step;
      if constexpr (!kPlain) {
        cursor.addend += addend_.step;
        cursor.bias += bias_.step;
        load_terms(cursor);
      }

      kernel::detail::Run::Values values;
      FragmentBuffer::add_up(now.buffered, down, partials, partial_bytes, values);
      HALFTILE_UNROLL
      for (float& value : values) value = formula.scale(value);
      const auto addend = [&](auto add) {
        if constexpr (!kPlain) {
          if (addend_.data == nullptr) return;
          HALFTILE_UNROLL
          for (int i = 0; i < 8; ++i) add(i, kernel::unpack_pair<T>(now.addend_values.items[i / 2], i % 2));
        }
      };
      const auto bias = [&](auto add) {  // Zeros if there is none.
        HALFTILE_UNROLL
        for (int i = 0; i < 8; ++i) {
          const std::uint32_t pair =
              kPlain || bias_along_lines_ ? now.bias_values.items[i / 2] : now.bias_values.items[0] * 0x10001;
          add(i, kernel::unpack_pair<T>(pair, i % 2));
        }
      };
      formula.finish(values, addend, bias);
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

  Lines d_;
  Lines addend_;
  Lines bias_;
  Position extent_{};  ///< Of d and of a block's part, as lines and their length.
  Position part_{};
  int chunk_bits_ = 0;  ///< A line of the part has up to 2 to this power chunks.
  int line_step_ = 0;
  int buffered_step_ = 0;
  bool column_major_ = false;
  bool bias_along_lines_ = false;
  bool is_plain_ = false;  ///< No addend, no activation, and the same bias for all lines.
};

}  // namespace halftile::gpu::hopper
