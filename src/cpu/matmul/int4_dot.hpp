// int4 weights with one column of 16-bit floats. To turn each code into a float takes longer than to read it from
// memory, so this turns the activations into integers instead, without rounding any.
//
// A cell's 32 activations are whole multiples of one power of two, its unit. Nearly always each multiple fits in three
// signed bytes, its digits, which integer instructions multiply by the codes. A cell whose values lie further apart, or
// are not finite, is multiplied as floats.
//
// With 2:4, which takes VNNI, a byte shuffle gives each row the digits of the activations that it keeps.
#pragma once

#include "cpu/matmul/quantized_tile.hpp"

namespace halftile::detail::cpu {

template <class Arch, bool kSparse = false>
class Int4Dot {
  using Floats = typename Arch::Floats;
  using Words = typename Arch::Words;
  static constexpr CodeCell kCell{DType::int4, kSparse};
  static constexpr int kLines = kCell.lines();
  static constexpr int kVectors = Arch::narrow_vectors(1);
  static constexpr bool kHasVnni = requires { Arch::kHasVnni; };
  static constexpr int kDigits = 3;
  static constexpr int kMaxDepth = 16384;
  using Tile = QuantizedTile<Arch, kVectors>;
  static constexpr int kPanels = ceil_div(Tile::kRows, kPanelRows);
  static constexpr int kAheadBytes = 4096 / kPanels;

  /// A cell's activations. An activation is (low digits + 2^16 high digit) * unit.
  struct CellOfB {
    /// For the low and then the high nibbles of each line, a word of each digit, and one unused. With 2:4, for each
    /// line the 16 bytes of each digit in the order of K, plus 128, and 16 unused.
    std::uint32_t digits[kCellGroups][4];
    float units[2];  ///< Of the low digits and the high one
    float sums[2];   ///< Likewise. The second is NaN if the cell has no digits.
  };

 public:
  static constexpr Method method() {
    return {.name = "int4 dot",
            .a_block_rows = kQuantizedBlockRows,
            .row_unit = Tile::kRows,
            .col_unit = 1,
            .max_rows = 16384,
            .max_cols = 1,
            .max_depth = kMaxDepth,
            .max_b_values = kMaxDepth,
            .b_value_bytes = sizeof(float) + ceil_div(int{sizeof(CellOfB)}, kCellCols),
            .scratch_words = 0,
            .acc_is_column_major = true,
            .pack_b = pack_b,
            .multiply = multiply};
  }

 private:
  /// The floats, and then the cells.
  static void pack_b(const ConstMatrixView& b, float* packed_b) {
    const int cells = cells_in(b.rows);
    copy<Arch>(transpose(b), {packed_b, 1, cells * kCellCols, 0});
    for (std::int64_t cell = 0; cell < cells; ++cell)
      make_digits(packed_b + cell * kCellCols, reinterpret_cast<CellOfB*>(packed_b + cells * kCellCols)[cell]);
  }

  HALFTILE_INLINE static void make_digits(const float* values, CellOfB& to) {
    constexpr int kBias = 127;
    constexpr int kLargestExponent = kBias + 100;  // Keeps the units and their products within f32
    constexpr int kSmallestExponent = kBias - 100;
    constexpr float kRounder = 0x1.8p23F;  // Adding this leaves an integer below 2^22 in the lowest bits.
    Words largest{};
    HALFTILE_UNROLL_FULLY
    for (int i = 0; i < kCellCols; i += Arch::kLanes) {
      const Words magnitude = load<Words>(values + i) & 0x7fffffff;
      largest = magnitude > largest ? magnitude : largest;
    }
    const int exponent = static_cast<int>(Arch::max_lanes(largest) >> 23);
    const int unit = smaller(kLargestExponent, exponent < kSmallestExponent ? kSmallestExponent : exponent) - 21;
    to.units[0] = bit_cast<float>(unit << 23);
    to.units[1] = to.units[0] * 0x1p16F;
    const auto per_unit = bit_cast<float>((2 * kBias - unit) << 23);

    Floats low_sums{};
    Floats high_sums{};
    HALFTILE_UNROLL_FULLY
    for (int i = 0; i < kCellCols; i += Arch::kLanes) {
      const auto in_k_order = load<Words>(values + i);
      const auto value = bit_cast<Floats>(kSparse ? in_k_order : Arch::look_up(in_k_order, nibble_order()));
      const Floats rounded = value * per_unit + kRounder;
      // With 128 added to each digit, they are the bytes of the number.
      const Words bytes = bit_cast<Words>(rounded) - bit_cast<std::uint32_t>(kRounder) + 0x808080;
      const Words digits = Arch::shuffle_bytes(bytes, by_digit());
      store(to.digits[i / 4], kSparse ? Arch::look_up(digits, by_quarter()) : digits ^ 0x80808080);
      low_sums += __builtin_convertvector(bit_cast<Ints<Arch>>(bytes & 0xffff) - 0x8080, Floats);
      const Floats high = __builtin_convertvector(bit_cast<Ints<Arch>>(bytes >> 16) - 0x80, Floats);
      high_sums += (rounded - kRounder) * to.units[0] == value ? high : Floats{} + __builtin_nanf("");
    }
    to.sums[0] = Arch::add_lanes(low_sums);
    to.sums[1] = exponent <= kLargestExponent ? Arch::add_lanes(high_sums) : __builtin_nanf("");
  }

  /// The low nibbles of a word hold the codes 0 4 1 5, and the high ones 2 6 3 7.
  HALFTILE_INLINE static Words nibble_order() {
    return lanes_of<Arch>([](int lane) { return lane / 8 * 8 + lane % 2 * 4 + lane % 8 / 2; });
  }

  /// Transposes the bytes of every four words.
  HALFTILE_INLINE static Words by_digit() {
    return lanes_of<Arch>([](int lane) { return 0x0c080400 + lane % 4 * 0x01010101; });
  }

  /// Transposes the words of a square of 16.
  HALFTILE_INLINE static Words by_quarter() {
    return lanes_of<Arch>([](int lane) { return lane % 4 * 4 + lane / 4; });
  }

  static void multiply(const KernelArgs& args) {
    Tile::start_block(args);
    for (int row = 0; row < args.a.rows; row += Tile::kRows) multiply_tile(args, row);
  }

  [[gnu::noinline]] static void multiply_tile(const KernelArgs& args, int first_row) {
    const Tile tile(args, first_row);
    const auto* const b = reinterpret_cast<const CellOfB*>(args.b + cells_in(args.a.cols) * kCellCols);
    for_each_segment(args, kMaxDepth / kCellCols, [&](Segment segment) HALFTILE_INLINE_LAMBDA {
      Floats zero_points[kVectors];
      [[maybe_unused]] Words zero_bytes[kVectors];
      HALFTILE_UNROLL_FULLY
      for (int v = 0; v < kVectors; ++v) {
        const Words stored = tile.zero_points(kCell, v, segment);
        zero_points[v] = as_floats(stored);
        zero_bytes[v] = stored * 0x01010101;
      }
      tile.prefetch_records(segment);
      Accumulators<Arch, 1, kVectors> sums;
      for (std::int64_t cell = segment.first; cell < segment.end; ++cell) {
        prefetch(tile, wrapped(cell * kCell.bytes() + kAheadBytes, args.a.row_stride, kPanels));
        if (__builtin_expect(__builtin_isnan(b[cell].sums[1]), 0)) {
          sums.each([&](Floats& sum, int /*col*/, int v) {
            sum += multiply_floats(tile.cells(v) + cell * kCell.bytes(), tile.row(v), zero_points[v],
                                   args.b + cell * kCellCols);
          });
        } else if constexpr (kSparse) {
          sums.each([&](Floats& sum, int /*col*/, int v) HALFTILE_INLINE_LAMBDA {
            add_sparse_cell(sum, tile.cells(v) + cell * kCell.bytes(), zero_bytes[v], b[cell]);
          });
        } else {
          add_cell(sums, tile, zero_points, cell * kCell.bytes(), b[cell]);
        }
      }
      Floats scales[kVectors];
      tile.load_scales(segment, scales);
      tile.add(sums, scales, segment, 0);
    });
  }

  /// A cell of each panel.
  HALFTILE_INLINE static void prefetch(const Tile& tile, std::int64_t offset) {
    constexpr int kCellLines = kCell.bytes() / kCacheLineBytes;
    HALFTILE_UNROLL_FULLY
    for (int i = 0; i < kCellLines * kPanels; ++i) {
      const auto panel = reinterpret_cast<std::uintptr_t>(tile.cells(i % kPanels * kPanelRows / Arch::kLanes));
      prefetch_far(panel + offset + i / kPanels * std::int64_t{kCacheLineBytes});
    }
  }

  /// A cell's sums of a digit stay below 8 * 2 * 15 * 128 < 2^15, so no 16-bit sum saturates. Those of the two low
  /// digits together stay below 2^24, so f32 takes off the zero points exactly.
  HALFTILE_INLINE static void add_cell(Accumulators<Arch, 1, kVectors>& sums, const Tile& tile,
                                       const Floats (&zero_points)[kVectors], std::int64_t offset, const CellOfB& b) {
    Accumulators<Arch, kDigits, kVectors, Words> halves;
    HALFTILE_UNROLL_FULLY
    for (int i = 0; i < 2 * kLines; ++i) {
      Words codes[kVectors];
      HALFTILE_UNROLL_FULLY
      for (int v = 0; v < kVectors; ++v) {
        const std::byte* const line = tile.cells(v) + offset + kCell.line_offset(i / 2);
        codes[v] = load<Words>(line + 4 * tile.row(v)) >> i % 2 * 4 & 0x0f0f0f0f;
      }
      halves.each([&](Words& sum, int digit, int v) {
        const auto digits = bit_cast<Words>(Arch::broadcast(reinterpret_cast<const float*>(&b.digits[i][digit])));
        if constexpr (kHasVnni) {
          sum = Arch::dot(codes[v], digits, sum);
        } else {
          const Words products = Arch::multiply_bytes(codes[v], digits);
          sum = i == 0 ? products : Arch::add_halves(sum, products);
        }
      });
    }
    sums.each([&](Floats& sum, int /*col*/, int v) {
      const Words wholes[]{whole(halves.at[0][v], 1) + whole(halves.at[1][v], 256), whole(halves.at[2][v], 1)};
      HALFTILE_UNROLL_FULLY
      for (int i = 0; i < 2; ++i) {
        const Floats exact = Arch::multiply_add(-zero_points[v], Arch::broadcast(&b.sums[i]), as_floats(wholes[i]));
        sum = Arch::multiply_add(exact, Arch::broadcast(&b.units[i]), sum);
      }
    });
  }

  HALFTILE_INLINE static Words whole(Words sums, short factor) {
    if constexpr (kHasVnni) {
      return sums * factor;
    } else {
      return Arch::join_halves(sums, factor);
    }
  }

  /// The sum of the kept activations differs by row, so here the zero points come off the codes first. Those are then
  /// the signed operand, and the 128 of each digit comes off the sums.
  HALFTILE_INLINE static void add_sparse_cell(Floats& sum, const std::byte* cell, Words zero_bytes, const CellOfB& b) {
    const auto metadata = load<Words>(cell);
    Words totals[kDigits]{};
    Words excess{};
    HALFTILE_UNROLL_FULLY
    for (int i = 0; i < 2 * kLines; ++i) {
      // A line's low nibbles hold the first kept codes of its groups 0 and 2, and then their second ones. The high
      // nibbles have those of groups 1 and 3.
      const Words of_line = metadata >> i / 2 * 8;
      const Words in_bytes = (of_line & 0x00ff00ff) | (of_line << 4 & 0xff00ff00);
      const Words columns = (in_bytes >> i % 2 * 2 & 0x03030303) | (0x08000800 + i % 2 * 0x04040404);
      const Words stored = load<Words>(cell + kCell.line_offset(i / 2)) >> i % 2 * 4 & 0x0f0f0f0f;
      const Words codes = Arch::subtract_bytes(stored, zero_bytes);
      HALFTILE_UNROLL_FULLY
      for (int digit = 0; digit < kDigits; ++digit)
        totals[digit] = Arch::dot(Arch::pick_bytes(b.digits[i / 2 * 4 + digit], columns), codes, totals[digit]);
      excess = Arch::dot(Words{} + 0x80808080, codes, excess);
    }
    sum = Arch::multiply_add(as_floats(totals[0] - excess + (totals[1] - excess) * 256), Arch::broadcast(&b.units[0]),
                             sum);
    sum = Arch::multiply_add(as_floats(totals[2] - excess), Arch::broadcast(&b.units[1]), sum);
  }

  HALFTILE_INLINE static Floats multiply_floats(const std::byte* cell, int row, Floats zero_points, const float* b) {
    Floats sum{};
#pragma GCC unroll 1
    for (int i = 0; i < kCellCols >> int{kSparse}; ++i) {
      const Words codes = load<Words>(cell + kCell.line_offset(i / 8) + 4 * row) >> kCell.shift(i % 8) & 15;
      Floats activations;
      if constexpr (kSparse) {
        activations = Arch::template pick<1>(b + i / 2 * 4, load<Words>(cell) >> i / 2 * 2, i % 2);
      } else {
        activations = Arch::broadcast(b + i);
      }
      sum = Arch::multiply_add(as_floats(codes) - zero_points, activations, sum);
    }
    return sum;
  }

  HALFTILE_INLINE static Floats as_floats(Words integers) {
    return __builtin_convertvector(bit_cast<Ints<Arch>>(integers), Floats);
  }
};

}  // namespace halftile::detail::cpu
