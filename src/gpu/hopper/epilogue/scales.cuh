// The first part of a quantised product's epilogue: (sum * row's scale) * token's scale, in f32. The rest then sees
// accumulators like those of any other product.
#pragma once

#include <cstdint>

#include "gpu/hopper/epilogue/split_k.cuh"
#include "gpu/hopper/variants.hpp"

namespace halftile::gpu::hopper {

/// What a row or a token contributes. With int8 x int8, `offset` is the sum of the row's codes, or the token's zero
/// point.
struct alignas(8) Term {
  float scale;
  int offset;
};

/// The scales that the main loop has not applied. Rows and tokens outside d take the last.
template <Formats kFormats>
class SumScales {
  static constexpr bool kIsInt8 = kFormats.b.element == DType::int8;

 public:
  explicit SumScales(const Problem& problem)
      : row_scales_(static_cast<const float*>(problem.a.data)),
        last_{static_cast<int>(problem.m() - 1), static_cast<int>(problem.n() - 1)},
        token_scales_(problem.quantization.b_scales),
        zero_points_(problem.quantization.b_zero_points) {
    const Formats formats = problem.formats();
    if (has_block_scales(formats)) token_scales_.data = nullptr;
    if (has_block_scales(formats) && formats.a.scaling == Scaling::groups) row_scales_ = nullptr;
    if (zero_points_.data == nullptr) return;
    const std::int64_t offset = QuantizedPacking(problem.weight()).row_sums;
    row_sums_ = reinterpret_cast<const std::int64_t*>(static_cast<const std::byte*>(problem.a.data) + offset);
  }

  [[nodiscard]] HALFTILE_DEVICE bool has_zero_points() const { return kIsInt8 && row_sums_ != nullptr; }

  [[nodiscard]] HALFTILE_DEVICE Term row(int index) const {
    index = min(index, last_.row);
    return {row_scales_ == nullptr ? 1 : row_scales_[index],
            has_zero_points() ? static_cast<int>(row_sums_[index]) : 0};
  }

  [[nodiscard]] HALFTILE_DEVICE Term token(int index) const {
    if (!kFormats.b.is_quantized() || token_scales_.data == nullptr) return {1, 0};
    index = min(index, last_.col);
    return {kernel::load_float(token_scales_, 0, index),
            has_zero_points() ? *kernel::address<std::int8_t>(zero_points_, 0, index) : 0};
  }

  /// Of two accumulators.
  static HALFTILE_DEVICE float add(float x, float y) {
    return kIsInt8 ? __int_as_float(__float_as_int(x) + __float_as_int(y)) : x + y;
  }

  static HALFTILE_DEVICE float apply(float sum, Term row, Term token) {
    if constexpr (expands_a(kFormats)) {
      constexpr float kLoss = 1 / Expansion<kFormats.a.element, Element<kFormats.b.element>>::kGain;
      return sum * kLoss * row.scale;
    } else {
      if constexpr (kIsInt8) sum = static_cast<float>(__float_as_int(sum) - row.offset * token.offset);
      return sum * row.scale * token.scale;
    }
  }

 private:
  const float* row_scales_;
  const std::int64_t* row_sums_ = nullptr;
  Position last_;
  ConstMatrixView token_scales_;
  ConstMatrixView zero_points_;
};

/// In the place of the two classes below, for a product that is not quantised.
struct NoScales {
  struct Loaded {};

  NoScales(const Problem& /*problem*/, const Config& /*config*/, int /*tables*/) {}

  [[nodiscard]] static int table_bytes() { return 0; }
  [[nodiscard]] static HALFTILE_DEVICE TokenTable table(int /*consumer*/) { return {}; }
  [[nodiscard]] static HALFTILE_DEVICE Loaded load(ConsumerTile /*tile*/) { return {}; }
  static HALFTILE_DEVICE void apply(Loaded /*loaded*/, TokenTable /*table*/, int /*cols*/) {}
};

/// For the tiled kernel, whose consumers scale their accumulators in place.
template <Variant kVariant>
class RegisterScales {
  using Scales = SumScales<kVariant.formats>;
  static constexpr bool kHasTokens = kVariant.formats.b.is_quantized();
  static constexpr int kOwnTokens = ceil_div(kVariant.max_cols, kWarpgroupThreads);

 public:
  /// The consumers' tables start at the offset `tables`.
  RegisterScales(const Problem& problem, const Config& config, int tables)
      : scales_(problem), tables_(tables), table_bytes_(tiled::token_table_bytes(problem, config.cols)) {}

  [[nodiscard]] int table_bytes() const { return table_bytes_; }
  [[nodiscard]] HALFTILE_DEVICE TokenTable table(int consumer) const {
    return {tables_ + consumer * table_bytes_, consumer};
  }

  /// A thread's two rows, and its share of the tokens. They are loaded before the main loop, to hide the wait.
  struct Loaded {
    Term rows[2];
    Term tokens[kOwnTokens];
  };

  [[nodiscard]] HALFTILE_DEVICE Loaded load(ConsumerTile tile) const {
    const int row = tile.corner.row + accumulator_row();
    Loaded loaded{{scales_.row(row), scales_.row(row + 8)}, {}};
    HALFTILE_UNROLL
    for (int i = 0; i < kOwnTokens; ++i) {
      loaded.tokens[i] = scales_.token(tile.corner.col + warpgroup_thread() + i * kWarpgroupThreads);
    }
    return loaded;
  }

  HALFTILE_DEVICE void apply(const Loaded& loaded, TokenTable table, int cols) const {
    const int zero_points = table.offset + table_bytes_ / 2;
    if constexpr (kHasTokens) {
      table.barrier();  // Nobody still reads what was there.
      HALFTILE_UNROLL
      for (int i = 0; i < kOwnTokens; ++i) {
        const int col = warpgroup_thread() + i * kWarpgroupThreads;
        if (col >= cols) break;
        kernel::store_shared(table.offset + 4 * col, loaded.tokens[i].scale);
        if (scales_.has_zero_points()) kernel::store_shared(zero_points + 4 * col, loaded.tokens[i].offset);
      }
      table.barrier();
    }
    unrolled<kVariant.widths()>([&](auto piece) {
      if (piece * kVariant.col_step >= cols) return;
      unrolled<kVariant.col_step / 8>([&](auto within) {
        constexpr int kCol = decltype(piece)::value * kVariant.col_step + 8 * decltype(within)::value;
        const int own = 4 * (kCol + accumulator_col());
        const float2 scales = kHasTokens ? kernel::load_shared<float2>(table.offset + own) : float2{};
        const int2 offsets = scales_.has_zero_points() ? kernel::load_shared<int2>(zero_points + own) : int2{};
        unrolled<4>([&](auto i) {
          constexpr int kIndex = kCol / 2 + decltype(i)::value;
          const Term token = i % 2 == 0 ? Term{scales.x, offsets.x} : Term{scales.y, offsets.y};
          write_accumulator<kIndex>(Scales::apply(read_accumulator<kIndex>(), loaded.rows[i / 2], token));
        });
      });
    });
    if constexpr (kVariant.promotes) table.barrier();  // The next main loop may write to it.
  }

 private:
  Scales scales_;
  int tables_;
  int table_bytes_;
};

/// For the streaming kernel. It scales in the buffer, after adding the partial sums up, so that those of int8 stay
/// exact.
template <Formats kFormats>
class BufferScales {
  using Scales = SumScales<kFormats>;
  static constexpr int kMaxRows = streaming::kConsumers * kBlockRows;
  static constexpr int kThreads = streaming::kConsumers * kWarpgroupThreads;

 public:
  BufferScales(const Problem& problem, const Config& /*config*/, int tables) : scales_(problem), tables_(tables) {}

  [[nodiscard]] HALFTILE_DEVICE TokenTable table(int consumer) const {
    return {tables_ + streaming::kSumScalesBytes + consumer * streaming::kTokenTableBytes, consumer};
  }

  /// All consumers call this, for the part of d that starts at `corner`. The reduction's barriers publish it.
  HALFTILE_DEVICE void fill_table(Position corner) const {
    const int index = thread_index();
    if (index < kMaxRows) {
      kernel::store_shared(term(index), scales_.row(corner.row + index));
    } else if (kFormats.b.is_quantized() && index < kMaxRows + streaming::kMaxQuantizedCols) {
      kernel::store_shared(term(index), scales_.token(corner.col + index - kMaxRows));
    }
  }

  /// All consumers call this once the buffer is whole. It leaves the results in the first partial sum.
  HALFTILE_DEVICE void add_up(const SplitKReduction& reduction, int cols) const {
    using kernel::load_shared;
    const streaming::Reduction& shape = reduction.shape();
    const int row_bits = __ffs(shape.fragment_rows) - 1;
    HALFTILE_NO_UNROLL
    for (int fragment = thread_index() / 32; fragment < cols / 8 << row_bits; fragment += kThreads / 32) {
      const Position at{fragment & (shape.fragment_rows - 1), fragment >> row_bits};
      const int first = reduction.buffer().lane_offset(at.row, at.col);
      const int row = kFragmentRows * at.row + lane_index() / 4;
      const int col = kMaxRows + 8 * at.col + accumulator_col();
      const Term rows[] = {load_shared<Term>(term(row)), load_shared<Term>(term(row + 8))};
      const Term tokens[] = {load_shared<Term>(term(col)), load_shared<Term>(term(col + 1))};
      auto sums = load_shared<kernel::Chunk<float>>(first);
      HALFTILE_NO_UNROLL
      for (int partial = 1; partial < shape.partials; ++partial) {
        const auto more = load_shared<kernel::Chunk<float>>(first + partial * shape.partial_bytes);
        HALFTILE_UNROLL
        for (int i = 0; i < 4; ++i) sums.items[i] = Scales::add(sums.items[i], more.items[i]);
      }
      HALFTILE_UNROLL
      for (int i = 0; i < 4; ++i) sums.items[i] = Scales::apply(sums.items[i], rows[i / 2], tokens[i % 2]);
      kernel::store_shared(first, sums);
    }
    named_barrier(1, kThreads);  // Other threads write these results out.
  }

 private:
  [[nodiscard]] HALFTILE_DEVICE int term(int index) const { return tables_ + static_cast<int>(sizeof(Term)) * index; }

  Scales scales_;
  int tables_;
};

}  // namespace halftile::gpu::hopper
