// How the streaming kernel applies a quantised product's scales. All consumers call `load` before the main loop, which
// hides the wait, and the other two around the reduction.
#pragma once

#include <type_traits>

#include "gpu/hopper/epilogue/scales.cuh"
#include "gpu/hopper/epilogue/split_k.cuh"

namespace halftile::gpu::hopper {

/// For a product that is not quantised.
struct NoStreamingScales {
  static constexpr bool kAddsUp = false;
  struct Loaded {};

  NoStreamingScales(const Problem& /*problem*/, int /*tables*/) {}

  [[nodiscard]] static HALFTILE_DEVICE TokenTable table(int /*consumer*/) { return {}; }
  template <class Weights>
  [[nodiscard]] static HALFTILE_DEVICE Loaded load(const ConsumerWork& /*own*/, Position /*part*/,
                                                   const Weights& /*weights*/) {
    return {};
  }
  [[nodiscard]] static HALFTILE_DEVICE auto before_reduction(Loaded /*loaded*/, float /*factor*/) {
    return [](auto& /*values*/) {};
  }
};

/// With float tokens only the rows have scales, which each thread applies to its own accumulators.
template <Formats kFormats>
class RowScales : public NoStreamingScales {
 public:
  struct Loaded {
    Term rows[2];
  };

  RowScales(const Problem& problem, int tables) : NoStreamingScales(problem, tables), scales_(problem) {}

  template <class Weights>
  [[nodiscard]] HALFTILE_DEVICE Loaded load(const ConsumerWork& own, Position /*part*/,
                                            const Weights& /*weights*/) const {
    const auto row = [&](int half) {
      return scales_.row(own.corner.row + accumulator_row(half), own.bands.offsets[0]);
    };
    return {{row(0), row(1)}};
  }

  [[nodiscard]] static HALFTILE_DEVICE auto before_reduction(Loaded loaded, float factor) {
    return [=](float(&values)[4]) {
      HALFTILE_UNROLL
      for (int i = 0; i < 4; ++i) values[i] = SumScales<kFormats>::apply(values[i], factor, loaded.rows[i / 2], {});
    };
  }

 private:
  SumScales<kFormats> scales_;
};

/// With 8-bit tokens it scales in the buffer, after adding the partial sums up, so that those of int8 stay exact.
template <Formats kFormats>
class BufferScales {
  using Scales = SumScales<kFormats>;
  static constexpr int kMaxRows = streaming::kConsumers * kBlockRows;
  static constexpr int kThreads = streaming::kConsumers * kWarpgroupThreads;
  static_assert(kThreads == kMaxRows + streaming::kMaxQuantizedCols, "each thread loads one term");

 public:
  static constexpr bool kAddsUp = true;

  BufferScales(const Problem& problem, int tables) : scales_(problem), tables_(tables) {}

  [[nodiscard]] HALFTILE_DEVICE TokenTable table(int consumer) const {
    return {tables_ + streaming::kSumScalesBytes + consumer * streaming::kTokenTableBytes, consumer};
  }

  /// A thread's one row or token, of the part of d that its block finishes.
  template <class Weights>
  [[nodiscard]] HALFTILE_DEVICE Term load(const ConsumerWork& /*own*/, Position part, const Weights& weights) const {
    const int index = thread_index();
    return index < kMaxRows ? scales_.row(part.row + Weights::result_row(index), weights.offset(index / kFragmentRows))
                            : scales_.token(part.col + index - kMaxRows);
  }

  /// The reduction's barriers publish the table.
  [[nodiscard]] HALFTILE_DEVICE auto before_reduction(Term loaded, float /*factor*/) const {
    kernel::store_shared(term(thread_index()), loaded);
    return [](auto& /*values*/) {};
  }

  /// Once the buffer is whole, this leaves the results in the first partial sum.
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
      for (int i = 0; i < 4; ++i) sums.items[i] = Scales::apply(sums.items[i], 1, rows[i / 2], tokens[i % 2]);
      kernel::store_shared(first, sums);
    }
    named_barrier(1, kThreads);  // Other threads write these results out.
  }

 private:
  [[nodiscard]] HALFTILE_DEVICE int term(int index) const { return tables_ + static_cast<int>(sizeof(Term)) * index; }

  Scales scales_;
  int tables_;
};

template <Formats kFormats>
using StreamingScales =
    std::conditional_t<kFormats.b.is_quantized(), BufferScales<kFormats>,
                       std::conditional_t<expands_a(kFormats), RowScales<kFormats>, NoStreamingScales>>;

}  // namespace halftile::gpu::hopper
