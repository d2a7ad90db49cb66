// Products on AMX, whose eight tile registers each hold 16 rows of 64 bytes. One instruction multiplies a tile of 16
// columns of B by one of 16 rows of A, over a step of 32 bf16 or 64 int8 along K. The kernel keeps 2 x 2 tiles of sums.
//
// A is cut into strips of 32 rows, which are expanded to dense tiles in a ring in scratch memory, a step at a time. A
// piece of a few steps then serves every column, in one pass for each 32. The vector units work while the tiles
// multiply: between steps they fetch and expand what lies ahead, and add the last sums to the accumulators.
//
// A `Form`, from amx_forms.hpp, says what A and B hold. `Arch::Tiles` has the instructions: isa/amx.cpp the real ones,
// and the tests a model of them.
#pragma once

#include "cpu/isa/tile_config.hpp"
#include "cpu/matmul/amx_forms.hpp"

namespace halftile::detail::cpu {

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
  static constexpr int kBlockRows = 128;
  static constexpr int kPieceSteps = Arch::kPieceSteps / (Form::kAParts == 1 ? 1 : 4);
  static constexpr int kPanelWords = Form::kAParts * kTileWords;
  static constexpr int kStepWords = 2 * kPanelWords;  // [panel][part]
  static constexpr int kRingWords = 2 * kPieceSteps * kStepWords;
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
            .max_rows = Arch::kMaxRows * (Form::kBParts == 1 ? 1 : 2),
            .max_cols = Arch::kMaxCols / (Form::kBParts == 1 ? 1 : 2),
            .max_depth = 16384,
            .max_b_values = Arch::kBlockBytes / kValueBytes,
            .b_value_bytes = kValueBytes,
            .scratch_words = kRingWords + kSumsSide * kSumsSide,
            .acc_is_column_major = true,
            .pack_b = Form::kPackB,
            .multiply = multiply,
            .pack_codes = Form::kPackCodes,
            .spare_cols = kTileRows,
            .sums_integers = Form::kIntegers};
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
        // A single pass can follow closely on the expansion, which keeps the ring in the level 1 cache.
        lead_(passes_ == 1 ? 2 : kPieceSteps),
        source_(Form::source(args)),
        first_step_(source_.first_step, passes_),
        ahead_{{{}, 1}, {args.addend, all_steps()}, {args.result, all_steps()}} {}

  [[nodiscard]] std::int64_t all_steps() const { return ceil_div(args_.a.rows, kSumsSide) * passes_ * steps_; }

  [[nodiscard]] HALFTILE_INLINE float* tiles_of(Place place) const {
    return args_.scratch + ((place.strip * steps_ + place.step) & (2 * lead_ - 1)) * kStepWords;
  }

  void run() {
    const WholeTiles<Arch> tiles;
    for (int i = 0; i < Arch::kFetchSteps; ++i) to_fetch_.advance(steps_);
    for (int i = 0; i < lead_; ++i) expand_step();
    for (int strip = 0; strip * kSumsSide < args_.a.rows; ++strip) {
      for (int first = 0; first < steps_; first += kPieceSteps) {
        const int end = smaller(first + kPieceSteps, steps_);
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
      Form::expand(args_, row + panel * kPanelRows, to_expand_.step, tiles_of(to_expand_) + panel * kPanelWords);
    ahead_[0] = first_step_.moved(to_fetch_.strip * source_.strip_bytes + to_fetch_.step * source_.step_bytes);
    to_expand_.advance(steps_);
    to_fetch_.advance(steps_);
    steps_to_expansion_ = passes_;
  }

  /// `segment` counts steps, and `kHalves` the tiles of columns.
  template <int kHalves>
  [[gnu::noinline]] void multiply_segment(int strip, Segment segment, int col) {
    TilesOfB b[kHalves];
    for (int half = 0; half < kHalves; ++half) b[half] = Form::tiles_of_b(args_, col + half * kTileRows);
    for_each_sum_tile<kHalves>([]<int kTile>() { Tiles::template zero<kTile>(); });
    for (int step = segment.first; step < segment.end; ++step) {
      const float* const a = tiles_of({strip, step});
      HALFTILE_UNROLL_FULLY
      for (const Term term : Form::kTerms) multiply_step(a + term.a_part * kTileWords, b, step, term.b_part);
      // By the second step, the last sums have reached the cache.
      if (step == smaller(segment.first + 1, segment.end - 1)) add_sums();
      // One step is expanded for each that all passes multiply, so the expansion keeps its lead.
      if (--steps_to_expansion_ == 0) expand_step();
      prefetch(strip, step, col);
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
  HALFTILE_INLINE static void multiply_step(const float* a, const TilesOfB (&b)[kHalves], int step, int b_part) {
    Tiles::template stream<kB>(b[0].at(step, b_part), kCacheLineBytes);
    Tiles::template load<kA>(a, kCacheLineBytes);
    Form::template dot<0, kB, kA>();
    Tiles::template load<kA + 1>(a + kPanelWords, kCacheLineBytes);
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

  /// With many columns, the accumulators of earlier blocks along K have left the level 2 cache.
  HALFTILE_INLINE void prefetch(int strip, int step, int col) {
    HALFTILE_UNROLL_FULLY
    for (Prefetcher& each : ahead_) each.step();
    if (step >= kPieceSteps || args_.first) return;
    constexpr int kCols = ceil_div(kSumsSide, kPieceSteps);
    HALFTILE_UNROLL_FULLY
    for (int line = 0; line < 2 * kCols; ++line) {
      const std::int64_t word = std::int64_t{col + step * kCols + line / 2} * args_.acc_stride + line % 2 * kPanelRows;
      prefetch_far(reinterpret_cast<std::uintptr_t>(args_.acc + strip * kSumsSide) + word * sizeof(float));
    }
  }

  const KernelArgs& args_;
  int cols_;
  int passes_;  ///< Over each piece
  int steps_;
  int lead_;  ///< In steps, of the expansion over the products. The ring is twice as long.
  Source source_;
  Prefetcher first_step_;
  Prefetcher ahead_[3];  ///< A step of A, and what the epilogue touches
  Place to_expand_;
  Place to_fetch_;  ///< Past the last strip, it goes on into the next block.
  int steps_to_expansion_ = 0;
  Sums sums_{};  ///< Those that wait to be added
};

template <class Arch>
constexpr AmxMethods amx_methods_for() {
  return {.bf16 = AmxProduct<Arch, FloatForm<Arch, BFloat16, false>>::method(),
          .f16 = AmxProduct<Arch, FloatForm<Arch, Half, false>>::method(),
          .codes_by_bf16 = AmxProduct<Arch, FloatForm<Arch, BFloat16, true>>::method(),
          .codes_by_f16 = AmxProduct<Arch, FloatForm<Arch, Half, true>>::method(),
          .int8 = AmxProduct<Arch, Int8Form<Arch>>::method()};
}

}  // namespace halftile::detail::cpu
