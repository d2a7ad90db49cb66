// Products on AMX, whose eight tile registers each hold 16 rows of 64 bytes. One instruction multiplies a tile of 16
// columns of B by one of 16 rows of A, over a step of 32 bf16 or 64 int8 along K. The kernel keeps 2 x 2 tiles of sums.
//
// A is cut into strips of 32 rows, and a strip into pieces of a few steps. A piece lies as dense tiles in a ring in the
// level 1 cache, and serves every column, in one pass for each 32. The last pass replaces each step that it has used
// with one of the next piece. Between steps, the vector units also fetch the next strip, and add the last sums to the
// accumulators.
//
// A `Form`, from amx_forms.hpp, says what A and B hold. `Arch::Tiles` has the instructions: isa/amx.cpp the real ones,
// and the tests a model of them.
#pragma once

#include "cpu/isa/tile_config.hpp"
#include "cpu/matmul/amx_forms.hpp"

namespace halftile::detail::cpu {

/// The most that a thread works on at a time.
struct AmxBlocks {
  int rows;
  int cols;
  int b_bytes;  ///< Which stay in the level 2 cache
};

/// Gives this thread whole tiles for a while. Another library may have configured them once and rely on that, so its
/// configuration comes back. Otherwise they are released, which lets the core sleep and switch tasks cheaply.
template <class Arch>
class WholeTiles {
 public:
  WholeTiles() {
    Arch::Tiles::store_config(before_);
    Arch::Tiles::load_config(kWholeTiles);
  }
  WholeTiles(const WholeTiles&) = delete;
  WholeTiles& operator=(const WholeTiles&) = delete;
  ~WholeTiles() { before_.palette == 0 ? Arch::Tiles::release() : Arch::Tiles::load_config(before_); }

 private:
  TileConfig before_{};
};

template <class Arch, class Form>
class AmxProduct {
  using Tiles = typename Arch::Tiles;
  // Tiles 0 to 3 hold sums: 2 * (half of the columns) + (panel).
  static constexpr int kB = 4;
  static constexpr int kA = 6;
  static constexpr int kBlockRows = 256;
  static constexpr int kPieceSteps = Arch::kPieceSteps / (Form::kAParts == 1 ? 1 : 4);
  static constexpr AmxBlocks kBlocks = Form::kIntegers || Form::kBParts > 1 ? Arch::kDeepBlocks : Arch::kWideBlocks;
  static constexpr int kPanelWords = Form::kAParts * kTileWords;
  static constexpr int kStepWords = 2 * kPanelWords;  // [panel][part]
  static constexpr int kRingWords = kPieceSteps * kStepWords;
  static_assert((kPieceSteps & (kPieceSteps - 1)) == 0, "the ring wraps around with a mask");

  /// A step of a strip.
  struct Place {
    HALFTILE_INLINE void advance(int steps) {
      if (++step < steps) return;
      step = 0;
      ++strip;
    }

    int strip = 0;
    int step = 0;
  };

 public:
  static constexpr Method method() {
    constexpr int kValueBytes = Form::kBParts * kCacheLineBytes / Form::kStepCols;
    return {.name = Form::kName,
            .a_block_rows = kBlockRows,
            .row_unit = kSumsSide,
            .col_unit = kSumsSide,
            .max_rows = kBlocks.rows,
            .max_cols = kBlocks.cols,
            .max_depth = Arch::kStripSteps * Form::kStepCols,
            .max_b_values = kBlocks.b_bytes / kValueBytes,
            .b_value_bytes = kValueBytes,
            .scratch_words = kRingWords + kSumsSide * kSumsSide,
            .acc_is_column_major = true,
            .pack_b = Form::kPackB,
            .multiply = multiply,
            .pack_codes = Form::kPackCodes,
            .spare_cols = kTileRows,
            .sums_integers = Form::kIntegers,
            .has_tall_tiles = true};
  }

 private:
  static void multiply(const KernelArgs& args) {
    if (args.a.cols == 0) {
      __builtin_memset(args.acc, 0, sizeof(float) * Form::cols(args) * args.acc_stride);
    } else {
      AmxProduct(args).run();
    }
    if constexpr (Form::kIntegers) {
      if (args.last) finish_int8_sums<Arch>(args);
    }
  }

  explicit AmxProduct(const KernelArgs& args)
      : args_(args),
        cols_(Form::cols(args)),
        passes_(ceil_div(cols_, kSumsSide)),
        steps_(static_cast<int>(ceil_div(args.a.cols, Form::kStepCols))),
        is_in_place_(Form::is_made_of_tiles(args)),
        // With few passes, A flows through the level 1 cache so fast that only a short ring stays there.
        ring_steps_(smaller(kPieceSteps, planned_cols(args) <= kSumsSide       ? 4
                                         : planned_cols(args) <= 4 * kSumsSide ? 8
                                                                               : kPieceSteps)),
        piece_steps_(planned_cols(args) <= kSumsSide || is_in_place_ ? steps_ : ring_steps_) {}

  /// The pieces decide the order of additions, so for floats they must not depend on this thread's columns.
  static std::int64_t planned_cols(const KernelArgs& args) {
    return Form::kIntegers ? Form::cols(args) : args.all_cols;
  }

  [[nodiscard]] HALFTILE_INLINE float* slot_of(Place place) const {
    return args_.scratch + ((place.strip * steps_ + place.step) & (ring_steps_ - 1)) * kStepWords;
  }

  [[nodiscard]] HALFTILE_INLINE Region strip_after(int strip) const {
    const int row = (strip + 1) * kSumsSide;
    const bool is_last = row >= args_.a.rows;
    return strip_of(args_, is_last ? args_.next_a : args_.a, is_last ? 0 : row, Form::cell_bytes(args_));
  }

  void run() {
    const WholeTiles<Arch> tiles;
    for (int i = 0; i < ring_steps_ && !is_in_place_; ++i) expand_step();
    for (int strip = 0; strip * kSumsSide < args_.a.rows; ++strip) {
      ahead_ = {strip_after(strip), std::int64_t{passes_} * steps_};
      for (int first = 0; first < steps_; first += piece_steps_) {
        const int end = smaller(first + piece_steps_, steps_);
        for (int col = 0; col < cols_; col += kSumsSide) {
          for (int step = first; step < end;) {
            const Segment segment = Form::segment(args_, step, end);
            cols_ - col > kTileRows ? multiply_segment<2>(strip, segment, col)
                                    : multiply_segment<1>(strip, segment, col);
            step = segment.end;
          }
        }
      }
    }
    add_sums();
  }

  /// Where the matrix ends, a panel's tiles keep what they held. That reaches only accumulators that nobody reads.
  HALFTILE_INLINE void expand_step() {
    const int row = to_expand_.strip * kSumsSide;
    for (int panel = 0; panel < 2 && row + panel * kPanelRows < args_.a.rows; ++panel)
      Form::expand(args_, row + panel * kPanelRows, to_expand_.step, slot_of(to_expand_) + panel * kPanelWords);
    to_expand_.advance(steps_);
  }

  /// `segment` counts steps, and `kHalves` the tiles of columns.
  template <int kHalves>
  [[gnu::noinline]] void multiply_segment(int strip, Segment segment, int col) {
    TilesOfB b[kHalves];
    for (int half = 0; half < kHalves; ++half) b[half] = Form::tiles_of_b(args_, col + half * kTileRows);
    const bool is_in_place = Form::kIntegers && is_in_place_;
    const bool expands = !is_in_place && col + kSumsSide >= cols_;
    const std::int64_t panel_words = is_in_place ? args_.a.row_stride / std::int64_t{sizeof(float)} : kPanelWords;
    for_each_sum_tile<kHalves>([]<int kTile>() { Tiles::template zero<kTile>(); });
    for (int step = segment.first; step < segment.end; ++step) {
      const float* const a = is_in_place
                                 ? static_cast<const float*>(args_.a.data) + 2 * panel_words * strip + step * kTileWords
                                 : slot_of({strip, step});
      HALFTILE_UNROLL_FULLY
      for (const Term term : Form::kTerms)
        multiply_step(a + term.a_part * kTileWords, panel_words, b, step, term.b_part);
      // By the second step, the last sums have reached the cache.
      if (step == smaller(segment.first + 1, segment.end - 1)) add_sums();
      if (expands) expand_step();
      ahead_.step();
      if (step < kSumsSide / 2 && !args_.first) prefetch_accumulators(strip, col + 2 * step);
    }
    float* const words = args_.scratch + kRingWords;
    for_each_sum_tile<kHalves>([words]<int kTile>() {
      Tiles::template store<kTile>(words + kTile / 2 * kTileRows * kSumsSide + kTile % 2 * kPanelRows,
                                   kSumsSide * sizeof(float));
    });
    sums_ = {words, strip * kSumsSide, col, smaller(kSumsSide, cols_ - col), segment};
  }

  /// Tile registers are not renamed, so each is loaded as late as it can be. B passes by, and should leave A in the
  /// level 1 cache.
  template <int kHalves>
  HALFTILE_INLINE static void multiply_step(const float* a, std::int64_t panel_words, const TilesOfB (&b)[kHalves],
                                            int step, int b_part) {
    Tiles::template stream<kB>(b[0].at(step, b_part), kCacheLineBytes);
    Tiles::template load<kA>(a, kCacheLineBytes);
    Form::template dot<0, kB, kA>();
    Tiles::template load<kA + 1>(a + panel_words, kCacheLineBytes);
    Form::template dot<1, kB, kA + 1>();
    if constexpr (kHalves == 2) {
      Tiles::template stream<kB + 1>(b[1].at(step, b_part), kCacheLineBytes);
      Form::template dot<2, kB + 1, kA>();
      Form::template dot<3, kB + 1, kA + 1>();
    }
  }

  template <int kHalves, class Body>
  HALFTILE_INLINE static void for_each_sum_tile(const Body& body) {
    body.template operator()<0>();
    body.template operator()<1>();
    if constexpr (kHalves == 2) {
      body.template operator()<2>();
      body.template operator()<3>();
    }
  }

  void add_sums() {
    if (sums_.cols > 0) Form::add(args_, sums_);
    sums_.cols = 0;
  }

  /// Those of two columns. After an earlier block along K, they may have left the level 2 cache.
  HALFTILE_INLINE void prefetch_accumulators(int strip, std::int64_t col) const {
    HALFTILE_UNROLL_FULLY
    for (int line = 0; line < 4; ++line) {
      const std::int64_t word = (col + line / 2) * args_.acc_stride + line % 2 * kPanelRows;
      prefetch_far(reinterpret_cast<std::uintptr_t>(args_.acc + strip * kSumsSide) + word * sizeof(float));
    }
  }

  const KernelArgs& args_;
  int cols_;
  int passes_;  ///< Over each piece
  int steps_;
  bool is_in_place_;  ///< If so, A needs no ring.
  int ring_steps_;
  int piece_steps_;
  StreamPrefetcher ahead_{{}, 1};
  Place to_expand_;
  Sums sums_{};  ///< Those that wait to be added
};

template <class Arch>
constexpr AmxMethods amx_methods_for() {
  return {.bf16 = AmxProduct<Arch, FloatForm<Arch, BFloat16, TileContent::floats>>::method(),
          .f16 = AmxProduct<Arch, FloatForm<Arch, Half, TileContent::floats>>::method(),
          .codes_by_bf16 = AmxProduct<Arch, FloatForm<Arch, BFloat16, TileContent::codes>>::method(),
          .values_by_bf16 = AmxProduct<Arch, FloatForm<Arch, BFloat16, TileContent::values>>::method(),
          .codes_by_f16 = AmxProduct<Arch, FloatForm<Arch, Half, TileContent::codes>>::method(),
          .int8 = AmxProduct<Arch, Int8Form<Arch>>::method()};
}

}  // namespace halftile::detail::cpu
