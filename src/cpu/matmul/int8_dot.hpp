// int8 x int8 with the vector units' dot products, for any number of columns; int8_sums.hpp has the arithmetic. Lanes
// run along A's rows, and each word of B is broadcast.
//
// A piece of A, which fits the level 1 cache, serves every column. A dense one is read where it lies, and a 2:4 one is
// first expanded. Meanwhile the next piece is fetched at an even pace, so that memory is never idle.
#pragma once

#include "cpu/matmul/int8_sums.hpp"

namespace halftile::detail::cpu {

template <class Arch>
class Int8Dot {
  using Words = typename Arch::Words;
  static constexpr int kChunkCols = Arch::kInt8TileCols;
  using B = Int8B<Arch, kChunkCols>;
  static constexpr int kPanels = kQuantizedBlockRows / kPanelRows;
  static constexpr int kPanelVectors = kPanelRows / Arch::kLanes;
  static constexpr int kMaxPieceCells = 16;
  static constexpr int kExpandedBytes = kMaxPieceCells * kDenseInt8.bytes();  // Of a panel
  static constexpr int kExpansionCols = 6;  // To expand a piece takes as long as to multiply it by so many columns.
  static constexpr int kUnrolledLines = 4;

  /// What one pass over a piece fetches of the next.
  struct Ahead {
    std::uintptr_t address;
    std::int64_t panel_bytes;
    std::int64_t line_bytes;  ///< To move on by with each dense line
  };

  /// Dense cells of every panel of a block.
  struct Piece {
    const std::byte* data;
    std::int64_t panel_bytes;
    int first_cell;
    int cells;
  };

 public:
  static constexpr Method method() {
    return {.name = "int8 dot",
            .a_block_rows = kQuantizedBlockRows,
            .row_unit = kQuantizedBlockRows,
            .col_unit = kChunkCols,
            .max_rows = 2048,
            .max_cols = round_up(170, kChunkCols),
            .max_depth = 16384,
            .max_b_values = Arch::kBlockWords * 4 / Arch::kInt8Parts,
            .b_value_bytes = Arch::kInt8Parts,
            .scratch_words = kPanels * kExpandedBytes / 4,
            .acc_is_column_major = true,
            .pack_b = nullptr,
            .multiply = multiply,
            .pack_codes = B::pack,
            .spare_cols = kChunkCols,
            .sums_integers = true};
  }

 private:
  static void multiply(const KernelArgs& args) {
    const CodeCell cell = args.quantized->cell;
    const int cells = cells_in(args.a.cols);
    const int cols = B::cols(args);
    const int work = cols + (cell.sparse ? kExpansionCols : 0);
    // Short pieces keep memory busier, and long ones spend less on the accumulators.
    const int piece_cells = cols > 24 ? kMaxPieceCells : kMaxPieceCells / 2;
    const int piece_bytes = piece_cells * cell.bytes();
    const float line_bytes = static_cast<float>(cell.bytes()) / static_cast<float>(kDenseInt8.lines() * work);
    for (int first = 0; first == 0 || first < cells; first += piece_cells) {
      Piece piece{static_cast<const std::byte*>(args.a.data) + first * cell.bytes(), args.a.row_stride, first,
                  smaller(piece_cells, cells - first)};
      // A single pass is fastest if it fetches just ahead of itself.
      constexpr int kNearBytes = 768;
      auto next = reinterpret_cast<std::uintptr_t>(piece.data) + (work > kChunkCols ? piece_bytes : kNearBytes);
      if (work > kChunkCols && first + piece_cells >= cells && args.next.data != nullptr)
        next = reinterpret_cast<std::uintptr_t>(args.next.data);
      const auto share = [&](int pass_cols) {
        const float bytes = line_bytes * static_cast<float>(pass_cols);
        const Ahead ahead{next, args.a.row_stride, static_cast<std::int64_t>(bytes + 0.99F)};
        next += static_cast<std::int64_t>(bytes * static_cast<float>(piece_cells * kDenseInt8.lines()));
        return ahead;
      };
      if (cell.sparse) piece = expand(args, piece, share(kExpansionCols));
      in_pieces<kChunkCols>(0, cols, [&]<int kCols>(int col) {
        constexpr int kVectors = Arch::int8_vectors(kCols);
        const Ahead pass = share(kCols);
        for (int row = 0; row < args.a.rows; row += kVectors * Arch::kLanes)
          multiply_tile<kCols, kVectors>(args, piece, pass, row, col);
      });
    }
    if (args.last) finish_int8_sums<Arch>(args);
  }

  [[gnu::noinline]] static Piece expand(const KernelArgs& args, Piece piece, Ahead ahead) {
    auto* const expanded = reinterpret_cast<std::byte*>(args.scratch);
    const std::int64_t panels = ceil_div(args.a.rows, kPanelRows);
    for (std::int64_t cell = 0; cell < piece.cells; ++cell) {
      for (std::int64_t panel = 0; panel < panels; ++panel) {
        std::uintptr_t address =
            ahead.address + panel * ahead.panel_bytes + cell * kDenseInt8.lines() * ahead.line_bytes;
        expand_int8_cell<Arch>(piece.data + panel * piece.panel_bytes + cell * kSparseInt8.bytes(),
                               expanded + panel * kExpandedBytes + cell * kDenseInt8.bytes(),
                               [&]() HALFTILE_INLINE_LAMBDA {
                                 prefetch_far(address);
                                 address += ahead.line_bytes;
                               });
      }
    }
    return {expanded, kExpandedBytes, piece.first_cell, piece.cells};
  }

  template <int kCols, int kVectors>
  [[gnu::noinline]] static void multiply_tile(const KernelArgs& args, const Piece& piece, const Ahead& ahead, int row,
                                              int col) {
    constexpr int kTilePanels = kVectors / kPanelVectors;
    const std::byte* a[kTilePanels];
    HALFTILE_UNROLL_FULLY
    for (int panel = 0; panel < kTilePanels; ++panel) {
      // Where the matrix ends, its last panel stands in for the next.
      a[panel] = piece.data + smaller(row / kPanelRows + panel, (args.a.rows - 1) / kPanelRows) * piece.panel_bytes;
    }
    float* const acc = args.acc + std::int64_t{col} * args.acc_stride + row;
    Accumulators<Arch, kCols, kVectors, Words> sums;
    sums.prefetch(acc, args.acc_stride);
    if (piece.first_cell == 0) {
      const float* const offsets = B::offsets(args, col);
      sums.each([&](Words& sum, int i, int /*v*/) { sum = bit_cast<Words>(Arch::broadcast(offsets + i)); });
    }
    const float* b = B::codes(args, col) + piece.first_cell / 2 * B::kStepWords;
    Ahead own{ahead.address + row / kPanelRows * ahead.panel_bytes, ahead.panel_bytes, ahead.line_bytes};
    const int lines = piece.cells * kDenseInt8.lines();
#pragma GCC unroll 1
    for (int line = 0; line < lines; line += kUnrolledLines) {
      const int word = line % kCacheLineWords;
      if constexpr (kCols == kChunkCols) prefetch_next_step(b, word);
      prefetch<kTilePanels>(own);
      HALFTILE_UNROLL_FULLY
      for (int i = 0; i < kUnrolledLines; ++i) add_line(sums, a, b + word + i);
      if (word + kUnrolledLines == kCacheLineWords) b += B::kStepWords;
    }
    sums.add_to(acc, args.acc_stride, args.first && piece.first_cell == 0);
  }

  /// Moves `a` on to the next line.
  template <int kCols, int kVectors, int kTilePanels>
  HALFTILE_INLINE static void add_line(Accumulators<Arch, kCols, kVectors, Words>& sums,
                                       const std::byte* (&a)[kTilePanels], const float* b) {
    HALFTILE_UNROLL_FULLY
    for (int part = 0; part < Arch::kInt8Parts; ++part, b += kCacheLineWords) {
      Words codes[kVectors];
      HALFTILE_UNROLL_FULLY
      for (int v = 0; v < kVectors; ++v)
        codes[v] = Arch::unsigned_part(load<Words>(a[v / kPanelVectors] + v % kPanelVectors * sizeof(Words)), part);
      sums.each([&](Words& sum, int col, int v) {
        sum = Arch::dot(codes[v], bit_cast<Words>(Arch::broadcast(b + col * B::kColumnWords)), sum);
      });
    }
    HALFTILE_UNROLL_FULLY
    for (const std::byte*& panel : a) panel += kCodeLineBytes;
  }

  template <int kTilePanels>
  HALFTILE_INLINE static void prefetch(Ahead& ahead) {
    const std::uintptr_t end = ahead.address + kUnrolledLines * ahead.line_bytes;
    for (std::uintptr_t address = ahead.address; address < end; address += kCacheLineBytes) {
      HALFTILE_UNROLL_FULLY
      for (int panel = 0; panel < kTilePanels; ++panel) prefetch_far(address + panel * ahead.panel_bytes);
    }
    ahead.address = end;
  }

  /// A step's first word touches all its lines of B at once, so each word fetches its share of the next step's.
  HALFTILE_INLINE static void prefetch_next_step(const float* b, int word) {
    constexpr int kShare = B::kStepWords / kCacheLineWords;
    HALFTILE_UNROLL_FULLY
    for (int i = 0; i < kUnrolledLines * kShare; i += kCacheLineWords)
      __builtin_prefetch(b + B::kStepWords + word * kShare + i);
  }
};

}  // namespace halftile::detail::cpu
