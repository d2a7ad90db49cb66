// The epilogue for any result: d = function(alpha * accumulator + beta * addend + bias), in f32, rounded once.
//
// Kernels hand their accumulators over in runs of eight neighbours, so that the epilogue need not know a fragment
// layout and can move 16 bytes at a time. One thread reads and then writes a run, so d may be the addend.
#pragma once

#include <cstdint>

#include <halftile/kernel/arch/simt.hpp>
#include <halftile/kernel/element.hpp>
#include <halftile/kernel/epilogue_formula.hpp>
#include <halftile/kernel/tile_order.hpp>

namespace halftile::kernel::detail::inline HALFTILE_TARGET {

/// Up to eight elements from (row, col), down a column or along a row.
struct Run {
  static constexpr int kLength = 8;
  using Values = float[kLength];

  std::int64_t row;
  std::int64_t col;
  int count;
  bool down;
  /// Of the matrix that the run is in, from the view's own: in a batch, they differ.
  std::int64_t offset_bytes = 0;

  [[nodiscard]] HALFTILE_DEVICE Run moved_by(std::int64_t bytes) const { return {row, col, count, down, bytes}; }

  template <class View>
  [[nodiscard]] HALFTILE_DEVICE std::int64_t stride(const View& view) const {
    return down ? view.row_stride : view.col_stride;
  }

  /// Moves the run between a view and registers: in chunks where it is whole and aligned.
  template <class T, class View, class MoveChunk, class MoveElement>
  HALFTILE_DEVICE void visit(const View& view, MoveChunk move_chunk, MoveElement move_element) const {
    auto* first = address<T>(view, row, col) + offset_bytes / static_cast<int>(sizeof(T));
    const std::int64_t step = stride(view);
    if (step == 1 && count == kLength && reinterpret_cast<std::uintptr_t>(first) % 16 == 0) {
      move_chunk(first);
      return;
    }
    HALFTILE_UNROLL
    for (int i = 0; i < kLength; ++i) {
      if (i < count) move_element(i, first[i * step]);
    }
  }

  /// Calls `take(i, element)` for all eight places, with zeros past the run's end, unless the view's data is null.
  template <class Take>
  HALFTILE_DEVICE void load(const ConstMatrixView& view, Take take) const {
    if (view.data == nullptr) return;
    if (view.dtype == DType::f32) {
      Chunk<float> halves[2] = {};
      visit<float>(
          view,
          [&](const float* first) {
            halves[0] = *reinterpret_cast<const Chunk<float>*>(first);
            halves[1] = *reinterpret_cast<const Chunk<float>*>(first + 4);
          },
          [&](int i, float element) { halves[i / 4].items[i % 4] = element; });
      HALFTILE_UNROLL
      for (int i = 0; i < kLength; ++i) take(i, halves[i / 4].items[i % 4]);
      return;
    }
    Chunk<std::uint32_t> pairs = {};
    visit<std::uint16_t>(
        view, [&](const std::uint16_t* first) { pairs = *reinterpret_cast<const Chunk<std::uint32_t>*>(first); },
        [&](int i, std::uint32_t bits) { pairs.items[i / 2] |= bits << (i % 2 * 16); });
    HALFTILE_UNROLL
    for (int i = 0; i < kLength; ++i) {
      const std::uint32_t pair = pairs.items[i / 2];
      take(i, view.dtype == DType::f16 ? unpack_pair<Half>(pair, i % 2) : unpack_pair<BFloat16>(pair, i % 2));
    }
  }

  HALFTILE_DEVICE void store(const MatrixView& view, const Values& values) const {
    if (view.dtype == DType::f32) {
      visit<float>(
          view,
          [&](float* first) {
            *reinterpret_cast<Chunk<float>*>(first) = {{values[0], values[1], values[2], values[3]}};
            *reinterpret_cast<Chunk<float>*>(first + 4) = {{values[4], values[5], values[6], values[7]}};
          },
          [&](int i, float& element) { element = values[i]; });
      return;
    }
    Chunk<std::uint32_t> pairs;
    HALFTILE_UNROLL
    for (int i = 0; i < kLength; i += 2) {
      pairs.items[i / 2] = view.dtype == DType::f16 ? pack_pair<Half>(values[i], values[i + 1])
                                                    : pack_pair<BFloat16>(values[i], values[i + 1]);
    }
    visit<std::uint16_t>(
        view, [&](std::uint16_t* first) { *reinterpret_cast<Chunk<std::uint32_t>*>(first) = pairs; },
        [&](int i, std::uint16_t& bits) { bits = static_cast<std::uint16_t>(pairs.items[i / 2] >> (i % 2 * 16)); });
  }
};

}  // namespace halftile::kernel::detail::inline HALFTILE_TARGET

namespace halftile::kernel::inline HALFTILE_TARGET {

/// `Function` is an `Activation`, or a functor from float to float.
template <class Function = Activation>
class FusedEpilogue {
 public:
  struct Terms {
    MatrixView d;
    ConstMatrixView addend{};  ///< Null data for none.
    ConstMatrixView bias{};    ///< Shaped as d by strides of zero; null data for none.
    float alpha = 1;
    float beta = 1;
    Function function{};
  };

  explicit FusedEpilogue(const Terms& terms) : terms_(terms) {
    const auto magnitude = [](std::int64_t stride) { return stride < 0 ? -stride : stride; };
    const MatrixView& d = terms.d;
    column_major_ = d.cols == 1 || (d.rows > 1 && magnitude(d.row_stride) < magnitude(d.col_stride));
    const MatrixView lines = column_major_ ? d.transposed() : d;
    const bool aligned = reinterpret_cast<std::uintptr_t>(d.data) % 16 == 0 && lines.col_stride == 1 &&
                         (lines.rows == 1 || lines.row_stride * size_of(d.dtype) % 16 == 0);
    // Where chunks are impossible, runs go across the lines, so that the lanes' single elements are neighbours.
    runs_down_ = column_major_ == aligned;
  }

  [[nodiscard]] HALFTILE_HOST_DEVICE const Terms& terms() const { return terms_; }
  [[nodiscard]] HALFTILE_HOST_DEVICE bool runs_down() const { return runs_down_; }

  /// Finishes the part of a tile that lies inside d, with `kThreads` threads. The tile starts at (row, col), and its
  /// `size` is in multiples of 8. `read(position, values)` fetches the accumulators of the run at that position in the
  /// tile.
  template <int kThreads, class Read>
  HALFTILE_DEVICE void finish_tile(std::int64_t row, std::int64_t col, Position size, int thread, Read read) const {
    for_each_run<kThreads>(row, col, size, thread, [&](Position at, const detail::Run& run) {
      detail::Run::Values values;
      read(at, values);
      finish(run, values);
    });
  }

  /// The two parts of `finish_tile`, for a kernel that has more to do with a run: `visit(position, run)`, and `finish`.
  template <int kThreads, class Visit>
  HALFTILE_DEVICE void for_each_run(std::int64_t row, std::int64_t col, Position size, int thread, Visit visit) const {
    const unsigned runs_down = runs_down_ ? size.row / detail::Run::kLength : size.row;
    const unsigned runs_across = runs_down_ ? size.col : size.col / detail::Run::kLength;
    const unsigned inner = column_major_ ? runs_down : runs_across;
    HALFTILE_NO_UNROLL
    for (unsigned index = thread; index < runs_down * runs_across; index += kThreads) {
      const auto near = static_cast<int>(index % inner);
      const auto far = static_cast<int>(index / inner);
      const Position at{(column_major_ ? near : far) * (runs_down_ ? detail::Run::kLength : 1),
                        (column_major_ ? far : near) * (runs_down_ ? 1 : detail::Run::kLength)};
      const std::int64_t rows_left = terms_.d.rows - row - at.row;
      const std::int64_t cols_left = terms_.d.cols - col - at.col;
      if (rows_left <= 0 || cols_left <= 0) continue;
      const std::int64_t left = runs_down_ ? rows_left : cols_left;
      const auto count = static_cast<int>(left < detail::Run::kLength ? left : detail::Run::kLength);
      visit(at, detail::Run{row + at.row, col + at.col, count, runs_down_});
    }
  }

  HALFTILE_DEVICE void finish(const detail::Run& run, detail::Run::Values& values) const {
    apply(run, run, values);
    run.store(terms_.d, values);
  }

  /// All of `finish` but the store.
  HALFTILE_DEVICE void apply(const detail::Run& in_addend, const detail::Run& in_bias,
                             detail::Run::Values& values) const {
    const detail::EpilogueFormula<Function> formula{terms_.alpha, terms_.beta, terms_.function};
    HALFTILE_UNROLL
    for (float& value : values) value = formula.scale(value);
    formula.finish(
        values, [&](auto add) { in_addend.load(terms_.addend, add); },
        [&](auto add) { in_bias.load(terms_.bias, add); });
  }

 private:
  Terms terms_;
  bool column_major_;
  bool runs_down_;
};

}  // namespace halftile::kernel::inline HALFTILE_TARGET
