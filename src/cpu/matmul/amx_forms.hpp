// How each kind of operand becomes the tiles of amx_product.hpp, and how their sums reach the accumulators.
//
// A row of a tile of B is a step of one column. A row of a tile of A has a word for each of a panel's 16 rows, as a
// line of a packed cell has. The sums then come out as [column][row].
#pragma once

#include "cpu/matmul/cell.hpp"
#include "cpu/matmul/int8_sums.hpp"

namespace halftile::detail::cpu {

inline constexpr int kTileRows = 16;
inline constexpr int kTileWords = kTileRows * kCacheLineWords;
inline constexpr int kSumsSide = 2 * kTileRows;

/// A value may be the sum of several parts, each in a tile of its own. A product then has several terms.
struct Term {
  int a_part;
  int b_part;
};

/// Those of 16 columns. If B has fewer, the other rows of a tile hold anything, and their sums are left out.
struct TilesOfB {
  [[nodiscard]] HALFTILE_INLINE const float* at(int step, int part) const {
    return data + step * step_words + part * part_words;
  }

  const float* data;
  std::int64_t step_words;
  std::int64_t part_words;
};

/// The memory of the strip that starts at a row of a block of A, which may be the next block.
HALFTILE_INLINE Region strip_of(const KernelArgs& args, const ConstMatrixView& a, int row, int cell_bytes) {
  const auto* const data = static_cast<const std::byte*>(a.data);
  const int rows = smaller(kSumsSide, a.rows - row);
  if (args.a_is_packed)
    return {data + row / kPanelRows * a.row_stride, a.row_stride, cells_in(a.cols) * cell_bytes,
            ceil_div(rows, kPanelRows)};
  constexpr int kBytes = sizeof(BFloat16);
  const std::byte* const first = data + row * a.row_stride * kBytes;
  const auto cols = static_cast<int>(a.cols);
  if (is_column_major(a)) return {first, a.col_stride * kBytes, rows * kBytes, cols};
  return a.col_stride == 1 ? Region{first, a.row_stride * kBytes, cols * kBytes, rows} : Region{};
}

/// The sums over a segment of K, for `kSumsSide` rows from `row` on.
struct Sums {
  /// Calls `body(i, panel, words, accumulators)` for each vector of each column i.
  template <class Body>
  HALFTILE_INLINE void each(const KernelArgs& args, const Body& body) const {
    const std::int64_t stride = args.acc_stride;
    float* to = args.acc + col * stride + row;
    const float* from = words;
    for (int i = 0, count = cols; i < count; ++i, from += kSumsSide, to += stride) {
      body(i, 0, from, to);
      body(i, 1, from + kPanelRows, to + kPanelRows);
    }
  }

  [[nodiscard]] HALFTILE_INLINE bool are_first(const KernelArgs& args) const {
    return args.first && segment.first == 0;
  }

  const float* words;
  int row;
  int col;
  int cols;
  Segment segment;
};

/// What the tiles of A hold.
enum class TileContent : std::uint8_t {
  floats,
  codes,   ///< Less their zero points, which is exact. Their scales are applied to each segment's sums.
  values,  ///< Those times their scales, rounded to bf16
};

/// For activations of type T, and a weight of the same type or of codes.
///
/// The tiles multiply only bf16, so an f16 is split exactly: part 0 has its leading 8 bits, and part 1 the other 3.
/// Part 1 is often zero, which an Inf would turn into NaN. So it meets part 2, which is part 0 without Inf and NaN.
template <class Arch, class T, TileContent kContent>
class FloatForm {
  using Floats = typename Arch::Floats;
  using Words = typename Arch::Words;
  using B = CellsOfB<Arch, kTileRows>;
  static constexpr bool kCodes = kContent != TileContent::floats;
  static constexpr bool kScalesSums = kContent == TileContent::codes;
  static constexpr bool kSplits = std::is_same_v<T, Half>;

  static constexpr Term kWhole[]{{0, 0}};
  static constexpr Term kSplitB[]{{0, 0}, {0, 1}};
  static constexpr Term kSplitBoth[]{{0, 0}, {2, 1}, {1, 2}, {1, 1}};

  static constexpr const auto& terms() {
    if constexpr (!kSplits) {
      return kWhole;
    } else if constexpr (kCodes) {
      return kSplitB;
    } else {
      return kSplitBoth;
    }
  }

  static void pack_b(const ConstMatrixView& b, float* packed_b) {
    B::pack(b, packed_b);
    if constexpr (kSplits) split(packed_b, part_words(b.rows, b.cols));
  }

 public:
  static constexpr const char* kName = kScalesSums ? "quantized"
                                       : kCodes    ? "dequantized"
                                       : kSplits   ? "split f16"
                                                   : "bf16";
  static constexpr bool kIntegers = false;
  static constexpr int kStepCols = kCellCols;
  static constexpr int kAParts = kSplits && !kCodes ? 3 : 1;
  static constexpr int kBParts = !kSplits ? 1 : kCodes ? 2 : 3;
  static constexpr const auto& kTerms = terms();
  static constexpr auto kPackB = pack_b;
  static constexpr auto kPackCodes = B::pack_codes;

  template <int kSums, int kB, int kA>
  HALFTILE_INLINE static void dot() {
    Arch::Tiles::template dot_bf16<kSums, kB, kA>();
  }

  HALFTILE_INLINE static int cols(const KernelArgs& args) { return args.cols; }

  HALFTILE_INLINE static TilesOfB tiles_of_b(const KernelArgs& args, int col) {
    return {args.b + part_words(args.a.cols, col), smaller(kTileRows, args.cols - col) * kCacheLineWords,
            part_words(args.a.cols, args.cols)};
  }

  HALFTILE_INLINE static int cell_bytes(const KernelArgs& args) {
    return kCodes ? args.quantized->cell.bytes() : int{sizeof(Cell<T>)};
  }

  HALFTILE_INLINE static bool is_made_of_tiles(const KernelArgs& /*args*/) { return false; }

  /// The steps from `first` on, up to `end` at most, whose sums share their scales.
  HALFTILE_INLINE static Segment segment(const KernelArgs& args, int first, int end) {
    return kScalesSums ? group(args, first, end) : Segment{first, end, 0};
  }

  /// One step of the panel that starts at `row`.
  [[gnu::noinline]] static void expand(const KernelArgs& args, int row, int step, float* tile) {
    if constexpr (kCodes) {
      with_cell(args.quantized->cell, [&]<CodeCell kCell>() { expand_codes<kCell>(args, row, step, tile); });
    } else if (args.a_is_packed) {
      const Cell<T>& cell = panel_of<T>(args.a, row)[step];
      scatter(load<Words>(cell.metadata), tile, [&](int group) HALFTILE_INLINE_LAMBDA {
        const T* const values = cell.values[group];
        return kSplits ? Arch::load_u16(values) | Arch::load_u16(values + kPanelRows) << 16 : load<Words>(values);
      });
    } else {
      expand_dense(args.a, row, step * kStepCols, tile);
    }
    if constexpr (kAParts > 1) split(tile, kTileWords);
  }

  [[gnu::noinline]] static void add(const KernelArgs& args, const Sums& sums) {
    const bool replace = sums.are_first(args);
    const auto add_each = [&](const auto& scaled) HALFTILE_INLINE_LAMBDA {
      sums.each(args, [&](int i, int panel, const float* from, float* to) HALFTILE_INLINE_LAMBDA {
        store(to, scaled(load<Floats>(from), i, panel, replace ? Floats{} : load<Floats>(to)));
      });
    };
    if constexpr (!kScalesSums) return add_each([](Floats sum, int, int, Floats acc) { return sum + acc; });
    const QuantizedTile<Arch, 2> tile(args, sums.row);
    Floats scales[2];
    tile.load_scales(sums.segment, scales);
    if (sums.col == 0) tile.prefetch_records(sums.segment);
    const ConstMatrixView& b_scales = args.quantized->b_scales;
    if (b_scales.data == nullptr) {
      return add_each(
          [&](Floats sum, int, int panel, Floats acc) { return Arch::multiply_add_floats(sum, scales[panel], acc); });
    }
    add_each([&](Floats sum, int i, int panel, Floats acc) {
      const float b_scale = kernel::load_float(b_scales, sums.segment.index, sums.col + i);
      return Arch::multiply_add_floats(sum * scales[panel], Arch::broadcast(&b_scale), acc);
    });
  }

 private:
  HALFTILE_INLINE static Segment group(const KernelArgs& args, int first, int end) {
    const QuantizedArgs& quantized = *args.quantized;
    const std::int64_t index = (quantized.first_cell + first) / quantized.segment_cells;
    return {first, smaller(end, (index + 1) * quantized.segment_cells - quantized.first_cell), index};
  }

  HALFTILE_INLINE static std::int64_t part_words(std::int64_t depth, std::int64_t cols) {
    return cells_in(depth) * cols * kCacheLineWords;
  }

  /// Turns so many words of f16 into part 0, and writes the other parts after it.
  static void split(float* data, std::int64_t words) {
    for (float* at = data; at < data + words; at += Arch::kLanes / 2) {
      const Floats value = Arch::load_f16(reinterpret_cast<const Half*>(at));
      const Words high = bit_cast<Words>(value) & 0xffff0000;
      const auto is_finite = (high & 0x7f800000) != 0x7f800000;
      Arch::store_u16(at, high >> 16);
      Arch::store_u16(at + words, is_finite ? bit_cast<Words>(value - bit_cast<Floats>(high)) >> 16 : Words{});
      if constexpr (kBParts == 3) Arch::store_u16(at + 2 * words, is_finite ? high >> 16 : Words{});
    }
  }

  HALFTILE_INLINE static void expand_dense(const ConstMatrixView& a, int row, int k, float* tile) {
    const bool is_whole = row + kPanelRows <= a.rows && k + kStepCols <= a.cols;
    if (!is_whole || (a.col_stride != 1 && a.row_stride != 1)) {
      return copy<Arch, Word::column_pair>(transpose(slice(a, row, k, kPanelRows, kStepCols)),
                                           {tile, kTileRows, kPanelRows, kPanelRows});
    }
    // The usual cases, without the prefetches of `copy`, which would hold up those of the kernel.
    if (const std::int64_t stride = a.col_stride; stride != 1) {
      const T* from = static_cast<const T*>(a.data) + row + k * stride;
      HALFTILE_UNROLL_FULLY
      for (int i = 0; i < kTileRows; ++i, from += 2 * stride)
        store(tile + i * kPanelRows, Arch::load_u16(from) | Arch::load_u16(from + stride) << 16);
      return;
    }
    Floats square[kPanelRows];
    HALFTILE_UNROLL_FULLY
    for (int i = 0; i < kPanelRows; ++i)
      square[i] = load<Floats>(static_cast<const T*>(a.data) + (row + i) * a.row_stride + k);
    Arch::transpose(square);
    HALFTILE_UNROLL_FULLY
    for (int i = 0; i < kTileRows; ++i) store(tile + i * kPanelRows, square[i]);
  }

  /// `kept(group)` gives the pairs of kept values.
  template <class Kept>
  HALFTILE_INLINE static void scatter(Words metadata, float* tile, const Kept& kept) {
    const Scatter<Arch, 2> columns(metadata);
    HALFTILE_UNROLL_FULLY
    for (int group = 0; group < kCellGroups; ++group) {
      const Words pairs = kept(group);
      store(tile + 2 * group * kPanelRows, columns.word(pairs, group, 0));
      store(tile + (2 * group + 1) * kPanelRows, columns.word(pairs, group, 1));
    }
  }

  template <CodeCell kCell>
  HALFTILE_INLINE static void expand_codes(const KernelArgs& args, int row, int step, float* tile) {
    constexpr int kLineWords = kCell.line_codes() / 2;
    const QuantizedTile<Arch, 1> panel(args, row);
    const Segment own = !kScalesSums || args.quantized->record.zero_points ? group(args, step, step + 1) : Segment{};
    const auto reader = panel.template reader<kCell>(0, own);
    [[maybe_unused]] Floats scales[1];
    if constexpr (!kScalesSums) {
      panel.load_scales(own, scales);
      QuantizedTile<Arch, 1>(args, row + kPanelRows).prefetch_records(own);
      // Rounding could carry out of any other NaN.
      scales[0] =
          scales[0] == scales[0] ? scales[0] : Floats{} + __builtin_nanf("");  // NOLINT(misc-redundant-expression)
    }
    // The stores could change the cell, for all that the compiler knows. A copy lets a line's words share their work.
    constexpr int kLines = kCell.bytes() / kCodeLineBytes;
    Words lines[kLines];
    HALFTILE_UNROLL_FULLY
    for (int i = 0; i < kLines; ++i) lines[i] = load<Words>(panel.cells(0) + step * kCell.bytes() + i * kCodeLineBytes);
    const auto word = [&](int i) HALFTILE_INLINE_LAMBDA {
      const auto* const line = reinterpret_cast<const std::byte*>(lines) + kCell.line_offset(i / kLineWords);
      if constexpr (kScalesSums) return bit_cast<Words>(reader.word(line, 0, i % kLineWords));
      const int first = i % kLineWords * 2;
      return bit_cast<Words>(Arch::as_rounded_pairs(reader.value(line, 0, first) * scales[0],
                                                    reader.value(line, 0, first + 1) * scales[0]));
    };
    if constexpr (kCell.sparse) {
      scatter(lines[0], tile, word);
    } else {
      HALFTILE_UNROLL_FULLY
      for (int i = 0; i < kTileRows; ++i) store(tile + i * kPanelRows, word(i));
    }
  }
};

/// For int8 x int8; see int8_sums.hpp.
template <class Arch>
class Int8Form {
  using Words = typename Arch::Words;
  using B = Int8B<Arch, kTileRows>;

 public:
  static constexpr const char* kName = "int8";
  static constexpr bool kIntegers = true;
  static constexpr int kStepCols = B::kStepCols;
  static constexpr int kAParts = 1;
  static constexpr int kBParts = 1;
  static constexpr Term kTerms[]{{0, 0}};
  static constexpr auto kPackB = nullptr;
  static constexpr auto kPackCodes = B::pack;

  template <int kSums, int kB, int kA>
  HALFTILE_INLINE static void dot() {
    Arch::Tiles::template dot_signed_unsigned<kSums, kB, kA>();
  }

  HALFTILE_INLINE static int cols(const KernelArgs& args) { return B::cols(args); }
  HALFTILE_INLINE static TilesOfB tiles_of_b(const KernelArgs& args, int col) {
    return {B::codes(args, col), B::kStepWords, 0};
  }
  HALFTILE_INLINE static int cell_bytes(const KernelArgs& args) { return args.quantized->cell.bytes(); }
  /// Whether the block's strips can be read where they lie.
  HALFTILE_INLINE static bool is_made_of_tiles(const KernelArgs& args) {
    return !args.quantized->cell.sparse && cells_in(args.a.cols) % 2 == 0 && ceil_div(args.a.rows, kPanelRows) % 2 == 0;
  }
  HALFTILE_INLINE static Segment segment(const KernelArgs& /*args*/, int first, int end) { return {first, end, 0}; }

  /// A step is two cells. If the second lies past the end, its half of the tile meets zeros in B.
  [[gnu::noinline]] static void expand(const KernelArgs& args, int row, int step, float* tile) {
    const CodeCell form = args.quantized->cell;
    const auto* cell = static_cast<const std::byte*>(args.a.data) + row / kPanelRows * args.a.row_stride +
                       std::int64_t{2} * step * form.bytes();
    auto* to = reinterpret_cast<std::byte*>(tile);
    for (int count = smaller(2, cells_in(args.a.cols) - 2 * step); count > 0; --count) {
      if (form.sparse) {
        expand_int8_cell<Arch>(cell, to, [] {});
      } else {
        HALFTILE_UNROLL_FULLY
        for (int line = 0; line < kCellGroups * kCodeLineBytes; line += kCodeLineBytes)
          store(to + line, load<Words>(cell + line));
      }
      cell += form.bytes();
      to += kDenseInt8.bytes();
    }
  }

  [[gnu::noinline]] static void add(const KernelArgs& args, const Sums& sums) {
    const bool replace = sums.are_first(args);
    const bool with_offsets = sums.segment.first == 0;
    const float* const offsets[]{B::offsets(args, sums.col), B::offsets(args, sums.col + sums.cols - 1)};
    sums.each(args, [&](int i, int /*panel*/, const float* from, float* to) HALFTILE_INLINE_LAMBDA {
      auto sum = load<Words>(from);
      if (with_offsets) sum += bit_cast<Words>(Arch::broadcast(offsets[i / kTileRows] + i % kTileRows));
      store(to, replace ? sum : sum + load<Words>(to));
    });
  }
};

}  // namespace halftile::detail::cpu
