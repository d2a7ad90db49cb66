// Copies a block of any type and strides into words in scratch memory, padded with zeros.
#pragma once

#include "cpu/matmul/vector.hpp"

namespace halftile::detail::cpu {

/// What a word holds: one element as f32, or two bf16 that are adjacent in a row or in a column.
enum class Word : std::uint8_t { single, row_pair, column_pair };

template <class Arch>
inline constexpr Word kDepthAlongRows = Arch::kValuesPerWord == 1 ? Word::single : Word::row_pair;
template <class Arch>
inline constexpr Word kDepthAlongColumns = Arch::kValuesPerWord == 1 ? Word::single : Word::column_pair;

/// Reads vectors of words along the rows of a view. Rows and columns are counted in words.
template <class Arch, class T, Word kWord>
class Reader {
  using Floats = typename Arch::Floats;
  static constexpr int kHeight = kWord == Word::column_pair ? 2 : 1;
  static constexpr int kWidth = kWord == Word::row_pair ? 2 : 1;

 public:
  explicit Reader(const ConstMatrixView& view)
      : data_(static_cast<const T*>(view.data)),
        rows_(static_cast<int>(view.rows)),
        cols_(static_cast<int>(view.cols)),
        row_stride_(view.row_stride),
        col_stride_(view.col_stride) {}

  /// `whole` reads the vectors that end within these; `partial` reads any.
  [[nodiscard]] int whole_rows() const { return rows_ / kHeight; }
  [[nodiscard]] int whole_cols() const { return col_stride_ == 1 ? cols_ / kWidth : 0; }

  [[nodiscard]] HALFTILE_INLINE Floats whole(int row, int col) const { return words(address(row, col), row_stride_); }

  [[nodiscard]] HALFTILE_INLINE Floats partial(int row, int col) const {
    return row * kHeight < rows_ && col * kWidth < cols_ ? gather(*this, row * kHeight, col * kWidth) : Floats{};
  }

  [[nodiscard]] HALFTILE_INLINE Floats any(int row, int col) const {
    return row < whole_rows() && col + Arch::kLanes <= whole_cols() ? whole(row, col) : partial(row, col);
  }

  HALFTILE_INLINE void prefetch_below(int row, int col, int rows) const {
    prefetch_far(reinterpret_cast<std::uintptr_t>(address(row, col)) + rows * kHeight * row_stride_ * sizeof(T));
  }

  HALFTILE_INLINE void prefetch_past(int row, std::int64_t bytes) const {
    prefetch_far(reinterpret_cast<std::uintptr_t>(address(row, 0)) + bytes);
  }

 private:
  HALFTILE_INLINE const T* address(int row, int col) const {
    return data_ + row * kHeight * row_stride_ + col * kWidth;
  }

  HALFTILE_INLINE static Floats words(const T* from, std::int64_t row_stride) {
    if constexpr (kWord == Word::single) return load_floats<Arch>(from);
    if constexpr (kWord == Word::row_pair) return load<Floats>(from);
    if constexpr (kWord == Word::column_pair) {
      return bit_cast<Floats>(Arch::load_u16(from) | Arch::load_u16(from + row_stride) << 16);
    }
  }

  [[gnu::noinline]] static Floats gather(Reader reader, int row, int col) {
    constexpr int kCols = kWidth * Arch::kLanes;
    const int cols = smaller(kCols, reader.cols_ - col);
    T elements[kHeight * kCols]{};
    for (int i = 0; i < smaller(kHeight, reader.rows_ - row); ++i) {
      const T* const from = reader.data_ + (row + i) * reader.row_stride_ + col * reader.col_stride_;
      if constexpr (requires { Arch::load_first(from, cols); }) {
        if (reader.col_stride_ == 1) {
          const Floats bytes = Arch::load_first(from, cols * sizeof(T));
          __builtin_memcpy(elements + i * kCols, &bytes, kCols * sizeof(T));
          continue;
        }
      }
      for (int j = 0; j < cols; ++j) elements[i * kCols + j] = from[j * reader.col_stride_];
    }
    return words(elements, kCols);
  }

  const T* data_;
  int rows_;
  int cols_;
  std::int64_t row_stride_;
  std::int64_t col_stride_;
};

/// Rows of words, cut into panels of 2^panel_shift columns. Whole vectors are written, so `cols` is rounded up.
struct Panels {
  [[nodiscard]] HALFTILE_INLINE float* at(std::int64_t row, std::int64_t col) const {
    return data + (col >> panel_shift) * panel_stride + row * row_stride + (col & ((1 << panel_shift) - 1));
  }

  float* data;
  int rows;
  int cols;
  std::int64_t row_stride;
  int panel_shift = 30;
  std::int64_t panel_stride = 0;
};

template <class Arch, class Source>
void copy_rows(const Source source, const Panels to) {
  constexpr int kRowsAhead = 8;  // The rows of a block of B are too short for the hardware to fetch ahead.
  for (int row = 0; row < to.rows; ++row) {
    const int whole_cols = row < source.whole_rows() ? source.whole_cols() : 0;
    int col = 0;
    if (to.panel_stride == 0) {
      float* const line = to.at(row, 0);
#pragma GCC unroll 4
      for (; col + Arch::kLanes <= whole_cols; col += Arch::kLanes) store(line + col, source.whole(row, col));
    }
    for (; col + Arch::kLanes <= whole_cols; col += Arch::kLanes) {
      source.prefetch_below(row, col, kRowsAhead);
      store(to.at(row, col), source.whole(row, col));
    }
    for (; col < to.cols; col += Arch::kLanes) store(to.at(row, col), source.partial(row, col));
  }
}

/// The source's rows become columns, a square of vectors at a time.
template <class Arch, class Source>
void copy_transposed(const Source source, const Panels to) {
  constexpr int kLanes = Arch::kLanes;
  for (int col = 0; col < to.cols; col += kLanes) {
    const int whole_rows = col + kLanes <= source.whole_rows() ? source.whole_cols() : 0;
    int row = 0;
    for (; row + kLanes <= whole_rows; row += kLanes) {
      typename Arch::Floats square[kLanes];
      HALFTILE_UNROLL_FULLY
      for (int i = 0; i < kLanes; ++i) {
        source.prefetch_below(col + i, row, kLanes);
        square[i] = source.whole(col + i, row);
      }
      Arch::transpose(square);
      HALFTILE_UNROLL_FULLY
      for (int i = 0; i < kLanes; ++i) store(to.at(row + i, col), square[i]);
    }
    for (; row < to.rows; row += kLanes) {
      typename Arch::Floats square[kLanes];
      for (int i = 0; i < kLanes; ++i) square[i] = source.any(col + i, row);
      Arch::transpose(square);
      for (int i = 0; i < smaller(kLanes, to.rows - row); ++i) store(to.at(row + i, col), square[i]);
    }
  }
}

/// The target is at least as large as the view.
template <class Arch, Word kWord = Word::single>
[[gnu::noinline]] void copy(const ConstMatrixView& from, const Panels& to) {
  constexpr Word kTransposed = kWord == Word::row_pair      ? Word::column_pair
                               : kWord == Word::column_pair ? Word::row_pair
                                                            : Word::single;
  with_type<Arch>(from.dtype, [&]<class T>(T) {
    if (is_column_major(from)) {
      copy_transposed<Arch>(Reader<Arch, T, kTransposed>(transpose(from)), to);
    } else {
      copy_rows<Arch>(Reader<Arch, T, kWord>(from), to);
    }
  });
}

}  // namespace halftile::detail::cpu
