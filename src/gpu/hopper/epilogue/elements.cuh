// The tiled kernel's epilogue for results that TMA cannot write: f32, unaligned, or laid out unlike the addend. The
// tensor cores wait meanwhile, so it takes fewer instructions than FusedEpilogue, and loads the addend a piece ahead.
#pragma once

#include <cstdint>
#include <cstdlib>

#include "gpu/hopper/epilogue/fragments.cuh"

namespace halftile::gpu::hopper {

/// A warpgroup passes a piece of 64 rows and 32 columns through shared memory. Then each thread takes the same place in
/// 16 successive lines, so that the elements of a warp's lanes are neighbours.
///
/// The result is T or f32. So are the addend and the bias, unless they may have any float type.
template <class T, bool kAnyTerms>
class ElementEpilogue {
 public:
  explicit ElementEpilogue(const Problem& problem)
      : column_major_(std::abs(problem.d.row_stride) < std::abs(problem.d.col_stride)),
        terms_(epilogue_of(column_major_ ? problem.transposed() : problem).terms()) {}

  /// One thread brings the addend of 64 rows into L2, while their product is being made.
  HALFTILE_DEVICE void prefetch_addend(Position corner, int cols) const {
    const bool along_d = terms_.addend.col_stride == 1;
    const ConstMatrixView lines = along_d ? terms_.addend : terms_.addend.transposed();
    if (lines.data == nullptr || lines.col_stride != 1) return;
    const bool by_rows = along_d != column_major_;
    const Position first = by_rows ? corner : Position{corner.col, corner.row};
    const int end = min(first.row + (by_rows ? kBlockRows : cols), static_cast<int>(lines.rows));
    const int length = min(by_rows ? cols : kBlockRows, static_cast<int>(lines.cols) - first.col);
    const int size = lines.dtype == DType::f32 ? sizeof(float) : sizeof(T);
    const int bytes = (length * size - 15) / 16 * 16;  // The whole chunks that lie inside a line at any alignment.
    HALFTILE_NO_UNROLL
    for (int line = first.row; line < end && bytes > 0; ++line) {
      const auto start = reinterpret_cast<std::uintptr_t>(lines.data) + (line * lines.row_stride + first.col) * size;
      tma_prefetch_bytes(reinterpret_cast<const void*>(round_up(start, 16)), bytes);
    }
  }

  /// A whole warpgroup writes its 64 rows. It uses the shared memory from `buffer` on, and one named barrier.
  template <int kMaxCols, class Scale>
  HALFTILE_DEVICE void write(Position corner, int cols, const Scale& scale, int buffer, int barrier) const {
    const auto elements_at = [&](int col) { return own_elements({corner.row, corner.col + col}, corner.col + cols); };
    Raw next = load(terms_.addend, elements_at(0));
    HALFTILE_NO_UNROLL
    for (int col = 0; col < cols; col += kPieceCols) {
      Values values;
      with_constant<0, kMaxCols / kPieceCols - 1>(col / kPieceCols, [&](auto piece) {
        unrolled<kCount>(
            [&](auto i) { values[i] = read_accumulator<decltype(piece)::value * kCount + decltype(i)::value>(); });
      });
      scale(values, 0, col);
      const Raw addend = next;
      next = load(terms_.addend, elements_at(col + kPieceCols));
      exchange(values, buffer, barrier);
      finish(elements_at(col), values, addend);
    }
  }

 private:
  static constexpr int kPieceCols = 32;
  static constexpr int kCount = kBlockRows * kPieceCols / kWarpgroupThreads;
  using Values = float[kCount];

  /// A thread's elements of a piece, or the first `count` of them.
  struct Elements {
    int line;
    int along;
    int count;
  };

  /// Elements as they were loaded: converting them would wait for them.
  struct Raw {
    std::uint32_t bits[kCount];
  };

  /// Of a thread's first element in the piece.
  [[nodiscard]] HALFTILE_DEVICE Position place() const {
    const int thread = warpgroup_thread();
    return column_major_ ? Position{thread % kBlockRows, thread / kBlockRows * kCount}
                         : Position{thread / kPieceCols * kCount, thread % kPieceCols};
  }

  /// For the piece at `corner` of d, in a tile whose columns end at `end_col`.
  [[nodiscard]] HALFTILE_DEVICE Elements own_elements(Position corner, int end_col) const {
    const Position own = place();
    const Position at{corner.row + own.row, corner.col + own.col};
    const int rows_left = static_cast<int>(column_major_ ? terms_.d.cols : terms_.d.rows) - at.row;
    const int cols_left = min(end_col, static_cast<int>(column_major_ ? terms_.d.rows : terms_.d.cols)) - at.col;
    if (column_major_) return {at.col, at.row, rows_left > 0 ? cols_left : 0};
    return {at.row, at.col, cols_left > 0 ? rows_left : 0};
  }

  /// From the accumulators as `wgmma` leaves them, to this thread's elements.
  HALFTILE_DEVICE void exchange(Values& values, int buffer, int barrier) const {
    const FragmentBuffer fragments{buffer, fragment_column_bytes(kBlockRows / kFragmentRows)};
    named_barrier(barrier, kWarpgroupThreads);  // The piece before has been read.
    HALFTILE_UNROLL
    for (int i = 0; i < kCount; i += 4) {
      kernel::store_shared(fragments.lane_offset(warpgroup_thread() / 32, i / 4),
                           kernel::Chunk<float>{{values[i], values[i + 1], values[i + 2], values[i + 3]}});
    }
    named_barrier(barrier, kWarpgroupThreads);
    const int first = fragments.offset(place());
    const FragmentBuffer steps{0, fragments.column_bytes};
    HALFTILE_UNROLL
    for (int i = 0; i < kCount; ++i) {
      values[i] = kernel::load_shared<float>(first + (column_major_ ? steps.offset({0, i}) : steps.offset({i, 0})));
    }
  }

  HALFTILE_DEVICE void finish(Elements elements, Values& values, const Raw& addend) const {
    const kernel::detail::EpilogueFormula<> formula{terms_.alpha, terms_.beta, terms_.function};
    HALFTILE_UNROLL
    for (float& value : values) value = formula.scale(value);
    formula.finish(
        values, [&](auto add) { convert(terms_.addend, addend, add); },
        [&](auto add) { convert(terms_.bias, load(terms_.bias, elements), add); });
    if (terms_.d.dtype == DType::f32) {
      visit<float>(terms_.d, elements, [&](int i, float& element) { element = values[i]; });
    } else {
      visit<std::uint16_t>(terms_.d, elements, [&](int i, std::uint16_t& bits) {
        bits = static_cast<std::uint16_t>(kernel::pack_pair<T>(values[i], 0));
      });
    }
  }

  template <class Stored, class View, class Body>
  static HALFTILE_DEVICE void visit(const View& lines, Elements elements, Body body) {
    auto* element = kernel::address<Stored>(lines, elements.line, elements.along);
    HALFTILE_UNROLL
    for (int i = 0; i < kCount; ++i, element += lines.row_stride) {
      if (i < elements.count) body(i, *element);
    }
  }

  static HALFTILE_DEVICE Raw load(const ConstMatrixView& term, Elements elements) {
    Raw raw{};
    if (term.data == nullptr) return raw;
    const auto keep = [&](int i, std::uint32_t bits) { raw.bits[i] = bits; };
    term.dtype == DType::f32 ? visit<std::uint32_t>(term, elements, keep) : visit<std::uint16_t>(term, elements, keep);
    return raw;
  }

  template <class Take>
  static HALFTILE_DEVICE void convert(const ConstMatrixView& term, const Raw& raw, Take take) {
    if (term.data == nullptr) return;
    HALFTILE_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const float narrow = !kAnyTerms                 ? kernel::unpack_pair<T>(raw.bits[i], 0)
                           : term.dtype == DType::f16 ? kernel::unpack_pair<kernel::Half>(raw.bits[i], 0)
                                                      : kernel::unpack_pair<kernel::BFloat16>(raw.bits[i], 0);
      take(i, term.dtype == DType::f32 ? __uint_as_float(raw.bits[i]) : narrow);
    }
  }

  bool column_major_;
  kernel::FusedEpilogue<>::Terms terms_;  ///< Transposed, if d is column-major.
};

}  // namespace halftile::gpu::hopper
