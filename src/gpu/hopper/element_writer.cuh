// The tiled kernel's epilogue for results that bulk copies cannot write: f32, unaligned, or laid out unlike the addend.
// It computes what FusedEpilogue does. But the tensor cores wait meanwhile, so it takes fewer instructions, and loads
// the addend a piece ahead.
#pragma once

#include <cstdint>
#include <cstdlib>

#include "gpu/hopper/fragments.cuh"

namespace halftile::gpu::hopper {

/// A warpgroup parks a piece of 64 rows and 32 columns in shared memory. Then each thread takes the same place in 16
/// successive lines, so that the elements of a warp's lanes are neighbours.
template <class T>
class ElementWriter {
 public:
  static constexpr int kCols = 32;
  static constexpr int kCount = kSide * kCols / kWarpgroupThreads;
  using Values = float[kCount];

  explicit ElementWriter(const Problem& problem)
      : column_major_(std::abs(problem.d.row_stride) < std::abs(problem.d.col_stride)) {
    const Problem lines = column_major_ ? problem.transposed() : problem;
    terms_ = epilogue_of(lines).terms();
  }

  /// A thread's elements of a piece, or the first `count` of them.
  struct Share {
    int line;
    int along;
    int count;
  };

  /// For the piece at `corner` of d, in a tile whose columns end at `end_col`.
  [[nodiscard]] HALFTILE_DEVICE Share share(Position corner, int end_col) const {
    const Position mine = place();
    const Position at{corner.row + mine.row, corner.col + mine.col};
    const int rows_left = static_cast<int>(column_major_ ? terms_.d.cols : terms_.d.rows) - at.row;
    const int cols_left = min(end_col, static_cast<int>(column_major_ ? terms_.d.rows : terms_.d.cols)) - at.col;
    if (column_major_) return {at.col, at.row, rows_left > 0 ? cols_left : 0};
    return {at.row, at.col, cols_left > 0 ? rows_left : 0};
  }

  /// Elements as they were loaded: converting them would wait for them.
  struct Raw {
    std::uint32_t bits[kCount];
  };

  [[nodiscard]] HALFTILE_DEVICE Raw load_addend(Share share) const { return load(terms_.addend, share); }

  /// The whole warpgroup calls this, with its sums as `wgmma` leaves them. It uses one named barrier.
  HALFTILE_DEVICE void write(Share share, Values& values, const Raw& addend, int parking, int barrier) const {
    const ParkedFragments parked{parking, fragment_column_bytes(kSide / 16)};
    named_barrier(barrier, kWarpgroupThreads);  // The piece before has been read.
    HALFTILE_UNROLL
    for (int i = 0; i < kCount; i += 4) {
      kernel::store_shared(parked.lane_offset(warpgroup_thread() / 32, i / 4),
                           kernel::Chunk<float>{{values[i], values[i + 1], values[i + 2], values[i + 3]}});
    }
    named_barrier(barrier, kWarpgroupThreads);
    const int first = parked.offset(place());
    const ParkedFragments steps{0, parked.column_bytes};
    HALFTILE_UNROLL
    for (int i = 0; i < kCount; ++i) {
      values[i] = terms_.alpha *
                  kernel::load_shared<float>(first + (column_major_ ? steps.offset({0, i}) : steps.offset({i, 0})));
    }
    add(values, terms_.addend, addend, terms_.beta);
    add(values, terms_.bias, load(terms_.bias, share), 1);
    kernel::activate(terms_.function, values);
    if (terms_.d.dtype == DType::f32) {
      visit<float>(terms_.d, share, [&](int i, float& element) { element = values[i]; });
    } else {
      visit<std::uint16_t>(terms_.d, share, [&](int i, std::uint16_t& bits) {
        bits = static_cast<std::uint16_t>(kernel::pack_pair<T>(values[i], 0));
      });
    }
  }

 private:
  /// Of a thread's first element in the piece.
  [[nodiscard]] HALFTILE_DEVICE Position place() const {
    const int thread = warpgroup_thread();
    return column_major_ ? Position{thread % kSide, thread / kSide * kCount}
                         : Position{thread / kCols * kCount, thread % kCols};
  }

  template <class Element, class View, class Body>
  static HALFTILE_DEVICE void visit(const View& lines, Share share, Body body) {
    auto* element = kernel::address<Element>(lines, share.line, share.along);
    HALFTILE_UNROLL
    for (int i = 0; i < kCount; ++i, element += lines.row_stride) {
      if (i < share.count) body(i, *element);
    }
  }

  static HALFTILE_DEVICE Raw load(const ConstMatrixView& term, Share share) {
    Raw raw{};
    if (term.data == nullptr) return raw;
    const auto keep = [&](int i, std::uint32_t bits) { raw.bits[i] = bits; };
    term.dtype == DType::f32 ? visit<std::uint32_t>(term, share, keep) : visit<std::uint16_t>(term, share, keep);
    return raw;
  }

  static HALFTILE_DEVICE void add(Values& values, const ConstMatrixView& term, const Raw& raw, float scale) {
    if (term.data == nullptr) return;
    HALFTILE_UNROLL
    for (int i = 0; i < kCount; ++i) {
      values[i] +=
          scale * (term.dtype == DType::f32 ? __uint_as_float(raw.bits[i]) : kernel::unpack_pair<T>(raw.bits[i], 0));
    }
  }

  bool column_major_;
  kernel::FusedEpilogue<>::Terms terms_;  ///< Transposed, if d is column-major.
};

}  // namespace halftile::gpu::hopper
