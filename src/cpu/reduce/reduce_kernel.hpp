// Reduces pieces of lines with vectors. Float sums follow the tree of reduce_operators.hpp.
#pragma once

#include <type_traits>

#include "cpu/reduce/elements.hpp"

namespace halftile::detail::cpu {

// The operators on vectors, lane by lane. `lift` makes a value of the elements at an index, and `lane` gives the value
// of the scalar operator. In `merge`, a comes before b.

template <class Arch>
using RankingOf = Ranking<typename Arch::Real>;

template <class Arch>
struct FloatSums {
  using Scalar = RealSum<typename Arch::Real>;
  using Value = typename Arch::Floats;
  static constexpr bool kOrdered = true;

  HALFTILE_INLINE static Value identity() { return Value{}; }
  HALFTILE_INLINE static Value merge(Value a, Value b) { return a + b; }
  HALFTILE_INLINE static Value lift(Value x, int /*index*/, RankingOf<Arch> /*ranking*/) { return x; }
  HALFTILE_INLINE static auto lane(Value sums, int lane) { return sums[lane]; }
};

/// The sum of the low halves of a piece's elements fits a word, so it follows from two sums that are cheap to keep.
template <class Arch>
struct IntegerSums {
  using Scalar = IntegerSum;
  struct Value {
    typename Arch::Words wrapped;
    typename Arch::Ints high_halves;
  };
  static constexpr bool kOrdered = false;

  HALFTILE_INLINE static Value identity() { return {typename Arch::Words{}, typename Arch::Ints{}}; }
  HALFTILE_INLINE static Value merge(Value a, Value b) {
    return {a.wrapped + b.wrapped, a.high_halves + b.high_halves};
  }

  HALFTILE_INLINE static Value lift(typename Arch::Ints x, int /*index*/, RankingOf<Arch> /*ranking*/) {
    return {bit_cast<typename Arch::Words>(x), x >> 16};
  }

  HALFTILE_INLINE static std::uint64_t lane(const Value& sums, int lane, int /*shift*/ = 0) {
    const std::uint64_t high = static_cast<std::uint64_t>(sums.high_halves[lane]) << 16;
    return high + static_cast<std::uint32_t>(sums.wrapped[lane] - high);
  }
};

/// For lanes of 64 bits.
template <class Arch>
struct WrappingSums {
  using Scalar = IntegerSum;
  using Value = typename Arch::Words;
  static constexpr bool kOrdered = false;

  HALFTILE_INLINE static Value identity() { return Value{}; }
  HALFTILE_INLINE static Value merge(Value a, Value b) { return a + b; }
  HALFTILE_INLINE static std::uint64_t lane(Value sums, int lane, int /*shift*/ = 0) { return sums[lane]; }

  HALFTILE_INLINE static Value lift(typename Arch::Ints x, int /*index*/, RankingOf<Arch> /*ranking*/) {
    return bit_cast<Value>(x);
  }
};

/// `ScalarOp` is `Extreme` or `WideExtreme`.
template <class Arch, class ScalarOp>
struct Extremes {
  using Scalar = ScalarOp;
  using Ints = typename Arch::Ints;
  struct Value {
    Ints keys;
    Ints indices;
  };
  static constexpr bool kOrdered = false;

  /// It survives only where every key is the least, and there the first index is right.
  HALFTILE_INLINE static Value identity() { return {Ints{} + BitsOf<typename Arch::Real>::kLeast, Ints{}}; }

  HALFTILE_INLINE static Value merge(Value a, Value b) {
    return {greater(b.keys, a.keys), b.keys > a.keys ? b.indices : a.indices};
  }

  HALFTILE_INLINE static Value lift(Ints x, int index, RankingOf<Arch> ranking) {
    return {ranking.integer_key(x), Ints{} + index};
  }

  HALFTILE_INLINE static Value lift(typename Arch::Floats x, int index, RankingOf<Arch> ranking) {
    return {ranking.template float_key<Ints, typename Arch::Words>(x), Ints{} + index};
  }

  HALFTILE_INLINE static typename Scalar::Value lane(const Value& best, int lane, int shift = 0) {
    return Scalar::of(best.keys[lane], best.indices[lane] + shift);
  }
};

template <class Arch, class T, class Op>
struct ReduceKernels {
  static constexpr int kLanes = Arch::kLanes;
  using Real = typename Arch::Real;
  using Read = Elements<Arch, T, kIsInteger<T> && !Op::kOrdered>;
  using Value = typename Op::Value;
  using Scalar = typename Op::Scalar;

  /// Sweeps the lines a few rows at a time, so that it reads long runs of memory.
  static void across(const Pieces& pieces, typename Scalar::Value* values) {
    constexpr int kRows = 8;
    const Pieces p = pieces;
    if (p.lines <= kShortRow && p.lines % kLanes == 0 && p.line_stride == 1 && p.axes->rank == 1 &&
        splits_into_streams(p.length))
      return across_short_rows(p, values);
    const RankingOf<Arch> ranking(p.reduction);
    const int vectors = ceil_div(p.lines, kLanes);
    const int whole_vectors = p.line_stride == 1 ? p.lines / kLanes : 0;
    std::int64_t offsets[2][kLanes];  // Of any vector's lanes, and of the last one's, which repeat the last line.
    for (int lane = 0; lane < kLanes; ++lane) {
      offsets[0][lane] = lane * p.line_stride;
      offsets[1][lane] = smaller(lane, (p.lines - 1) % kLanes) * p.line_stride;
    }
    Walk<kRows> walk(*p.axes, p.start);
    const T* const line_start = static_cast<const T*>(p.data) - walk.offset();
    const auto rows_at = [&](int vector, int row, const Step<kRows>& step) __attribute__((always_inline)) {
      const T* from = line_start + step.first + vector * kLanes * p.line_stride;
      const auto rows = [&](const auto& read) __attribute__((always_inline)) {
        return tree_of<Op, kRows>(
            0, [&](int i) __attribute__((always_inline)) {
              return row + i < p.length ? Op::lift(read(from + step.offsets[i]), row + i, ranking) : Op::identity();
            });
      };
      if (vector < whole_vectors) return rows([](const T* at) { return read_in_stream(at); });
      return rows([&](const T* at) { return Read::gathered(at, offsets[vector + 1 == vectors ? 1 : 0]); });
    };

    Cascade<Op, Pieces::kLengthBits - 2> cascades[kMaxLines / kLanes];
    for (int row = 0; row < p.length; row += kRows) {
      const Step<kRows>& step = walk.take();
      for (int vector = 0; vector < vectors; ++vector) cascades[vector].push(row / kRows, rows_at(vector, row, step));
    }
    for (int vector = 0; vector < vectors; ++vector) {
      const Value total = cascades[vector].total(ceil_div(p.length, kRows));
      for (int lane = 0; lane < smaller(kLanes, p.lines - vector * kLanes); ++lane) *values++ = Op::lane(total, lane);
    }
  }

  static void along(const Pieces& pieces, typename Scalar::Value* values) {
    const auto start_of = [&](int line) { return static_cast<const T*>(pieces.data) + line * pieces.line_stride; };
    if constexpr (Op::kOrdered) {
      const int per_stream = pieces.length < kCube ? 0 : pieces.lines / kStreams;
      for (int line = 0; line < per_stream; ++line) {
        sum_runs<kStreams>(start_of(line), per_stream * pieces.line_stride, pieces.length, values + line, per_stream);
      }
      int line = per_stream * kStreams;
      // What a short line's last vector reads beyond it must lie within the later lines.
      for (; pieces.length <= 4 * kLanes && pieces.line_stride > 0 && line + 2 * kLanes <= pieces.lines;
           line += kLanes) {
        store(values + line, sum_short_lines(start_of(line), pieces.line_stride, pieces.length));
      }
      for (; line < pieces.lines; ++line) values[line] = sum_line(start_of(line), pieces.length);
    } else {
      const RankingOf<Arch> ranking(pieces.reduction);
      for (int line = 0; line < pieces.lines; ++line)
        values[line] = in_any_order(start_of(line), pieces.length, ranking);
    }
  }

 private:
  template <class, class, class>
  friend struct ReduceKernels;

  static constexpr int kMaxLines = sizeof(Real) == 8 ? Pieces::kMaxWideLines : Pieces::kMaxLines;
  static constexpr int kMaxLength = sizeof(Real) == 8 ? Pieces::kMaxWideLength : Pieces::kMaxLength;
  /// Memory is read at this many places at once, as one stream does not keep it busy.
  static constexpr int kStreams = 4;
  static constexpr int kShortRow = 64;
  // `Arch::fold` turns kLanes vectors into one vector of their sums. So one fold reduces a square of elements, and two
  // levels of folds a cube.
  static constexpr int kSquare = kLanes * kLanes;
  static constexpr int kCube = kSquare * kLanes;

  /// The loads alone keep too few cache lines in flight, as the arithmetic between them fills the reorder buffer.
  HALFTILE_INLINE static void prefetch_after(const T* from, int count) {
    HALFTILE_UNROLL_FULLY
    for (int i = 0; i < count; i += kCacheLineBytes / sizeof(T)) prefetch_ahead(from + i, 1024);
  }

  HALFTILE_INLINE static typename Read::Lanes read_in_stream(const T* from) {
    prefetch_after(from, kLanes);
    return Read::contiguous(from);
  }

  /// Whether each quarter of a piece is a subtree of its sum, and long enough to be a stream of its own.
  static bool splits_into_streams(int length) { return length >= 2048 && (length & (length - 1)) == 0; }

  /// Short rows lie end to end, which makes only one stream. So the piece's four quarters are read side by side.
  [[gnu::noinline]] static void across_short_rows(const Pieces p, typename Scalar::Value* values) {
    constexpr int kRows = 16;
    const RankingOf<Arch> ranking(p.reduction);
    const std::int64_t stride = p.axes->at[0].strides[0];
    const int quarter = p.length / kStreams;
    Cascade<Op, Pieces::kLengthBits - 5> cascades[kShortRow / kLanes][kStreams];
    for (int row = 0; row < quarter; row += kRows) {
      for (int line = 0; line < p.lines; line += kLanes) {
        for (int stream = 0; stream < kStreams; ++stream) {
          const int first = stream * quarter + row;
          const T* at = static_cast<const T*>(p.data) + first * stride + line;
          Value rows[kRows];
          HALFTILE_UNROLL_FULLY
          for (int i = 0; i < kRows; ++i, at += stride) {
            asm("" : "+r"(at));  // Without this, g++ keeps a pointer for each row, on the stack.
            rows[i] = Op::lift(read_in_stream(at), first + i, ranking);
          }
          cascades[line / kLanes][stream].push(row / kRows, tree_of<Op, kRows>(0, [&](int i) { return rows[i]; }));
        }
      }
    }
    for (int vector = 0; vector < p.lines / kLanes; ++vector) {
      const Value total =
          tree_of<Op, kStreams>(0, [&](int stream) { return cascades[vector][stream].total(quarter / kRows); });
      for (int lane = 0; lane < kLanes; ++lane) *values++ = Op::lane(total, lane);
    }
  }

  HALFTILE_INLINE static typename Scalar::Value in_any_order(const T* from, int length, RankingOf<Arch> ranking) {
    const auto vector_at = [&](int vector) __attribute__((always_inline)) {
      return Op::lift(read_in_stream(from + vector * kLanes), vector * kLanes, ranking);
    };
    const int per_stream = length / (kStreams * kLanes);
    Value streams[kStreams] = {Op::identity(), Op::identity(), Op::identity(), Op::identity()};
    for (int i = 0; i < per_stream; ++i) {
      HALFTILE_UNROLL_FULLY
      for (int stream = 0; stream < kStreams; ++stream) {
        streams[stream] = Op::merge(streams[stream], vector_at(stream * per_stream + i));
      }
    }
    Value lanes = tree_of<Op, kStreams>(0, [&](int stream) { return streams[stream]; });
    int done = per_stream * kStreams * kLanes;
    for (; done + kLanes <= length; done += kLanes) lanes = Op::merge(lanes, vector_at(done / kLanes));

    typename Scalar::Value total = Scalar::identity();
    for (int lane = 0; lane < kLanes; ++lane) total = Scalar::merge(total, Op::lane(lanes, lane, lane));
    if (done == length) return total;
    const Value rest = Op::lift(Read::first(from + done, length - done), done, ranking);
    for (int lane = 0; lane < length - done; ++lane) total = Scalar::merge(total, Op::lane(rest, lane, lane));
    return total;
  }

  /// Lane i is the sum of vector i of a square of elements, which are zeros from `count` on.
  template <bool kWhole>
  HALFTILE_INLINE static Value fold_square(const T* from, int count) {
    Value vectors[kLanes];
    HALFTILE_UNROLL_FULLY
    for (int i = 0; i < kLanes; ++i) {
      vectors[i] = kWhole || (i + 1) * kLanes <= count ? Read::contiguous(from + i * kLanes) : Value{};
    }
    if (!kWhole && count % kLanes != 0)
      vectors[count / kLanes] = Read::first(from + count / kLanes * kLanes, count % kLanes);
    return Arch::fold(vectors);
  }

  HALFTILE_INLINE static Real add_lanes(Value sums) {
    return tree_of<Scalar, kLanes>(0, [&](int lane) { return sums[lane]; });
  }

  /// Lane i is the sum of square i.
  static Value fold_cube(const T* from, int count) {
    Value squares[kLanes];
    HALFTILE_UNROLL_FULLY
    for (Value& square : squares) square = Value{};
    int done = 0;
    for (; done + kSquare <= count; done += kSquare) squares[done / kSquare] = fold_square<true>(from + done, kSquare);
    if (done < count) squares[done / kSquare] = fold_square<false>(from + done, count - done);
    return Arch::fold(squares);
  }

  /// Sums runs of one length side by side. No branch in the loop can be mispredicted, which would cancel loads in
  /// flight.
  template <int kRuns>
  static void sum_runs(const T* from, std::int64_t run_stride, int length, Real* sums, int sum_stride) {
    Real square_sums[kRuns][kMaxLength / kSquare];
    asm("" : "=m"(square_sums));  // Without this, g++ warns of the elements that are neither written nor read.
    const int whole = length / kCube;
    for (int cube = 0; cube < whole; ++cube) {
      Value squares[kRuns][kLanes];
      for (int square = 0; square < kLanes; ++square) {
        HALFTILE_UNROLL_FULLY
        for (int run = 0; run < kRuns; ++run) {
          const T* const at = from + run * run_stride + cube * kCube + square * kSquare;
          prefetch_after(at, kSquare);
          squares[run][square] = fold_square<true>(at, kSquare);
        }
      }
      for (int run = 0; run < kRuns; ++run) store(&square_sums[run][cube * kLanes], Arch::fold(squares[run]));
    }
    for (int run = 0; run < kRuns; ++run) {
      if (length % kCube != 0)
        store(&square_sums[run][whole * kLanes], fold_cube(from + run * run_stride + whole * kCube, length % kCube));
      sums[run * sum_stride] = ReduceKernels<Arch, Real, Op>::sum_line(square_sums[run], ceil_div(length, kSquare));
    }
  }

  /// Lane i is the sum of line i, which has at most four vectors.
  HALFTILE_INLINE static Value sum_short_lines(const T* from, std::int64_t line_stride, int length) {
    typename Arch::Ints places;
    HALFTILE_UNROLL_FULLY
    for (int lane = 0; lane < kLanes; ++lane) places[lane] = lane;
    return tree_of<Op, 4>(
        0, [&](int vector) __attribute__((always_inline)) {
          if (vector * kLanes >= length) return Value{};
          Value lines[kLanes];
          HALFTILE_UNROLL_FULLY
          for (int i = 0; i < kLanes; ++i) {
            const Value elements = read_in_stream(from + i * line_stride + vector * kLanes);
            lines[i] = places < length - vector * kLanes ? elements : Value{};
          }
          return Arch::fold(lines);
        });
  }

  HALFTILE_INLINE static Real sum_line(const T* from, int length) {
    if (length <= kSquare) return add_lanes(fold_square<false>(from, length));
    Real sums[kStreams] = {};
    if (splits_into_streams(length)) {
      sum_runs<kStreams>(from, length / kStreams, length / kStreams, sums, 1);
    } else {
      sum_runs<1>(from, 0, length, sums, 1);
    }
    return tree_of<Scalar, kStreams>(0, [&](int run) { return sums[run]; });
  }
};

/// The values are those of the operator that `with_operator` chooses. Only elements of 64 bits, and the mean of i32,
/// need lanes that wide.
template <class Arch, bool kAcross>
void reduce_pieces(const Pieces& pieces, void* values) {
  const auto run = [&]<class T, template <class...> class Op, class Lanes, class... Rest>(T /*element*/,
                                                                                          Op<Lanes, Rest...> /*op*/) {
    using Kernels = ReduceKernels<Lanes, T, Op<Lanes, Rest...>>;
    (kAcross ? Kernels::across : Kernels::along)(pieces, static_cast<typename Kernels::Scalar::Value*>(values));
  };
  const bool is_mean = pieces.reduction == Reduction::mean;
  const auto choose = [&](auto element, auto sums, auto extremes) {
    if (pieces.reduction == Reduction::sum || is_mean) return run(element, sums);
    run(element, extremes);
  };
  const FloatSums<Arch> floats;
  const IntegerSums<Arch> integers;
  const FloatSums<Wide<Arch>> doubles;
  const Extremes<Arch, Extreme> keys;
  const Extremes<Arch, WideExtreme> byte_keys;
  const Extremes<Wide<Arch>, WideExtreme> long_keys;
  const DType dtype = pieces.dtype;
  if (dtype == DType::f32) return choose(float{}, floats, keys);
  if (dtype == DType::f16) return choose(Half{}, floats, keys);
  if (dtype == DType::bf16) return choose(BFloat16{}, floats, keys);
  if (dtype == DType::f64) return choose(double{}, doubles, long_keys);
  if (dtype == DType::i32) return is_mean ? run(std::int32_t{}, doubles) : choose(std::int32_t{}, integers, keys);
  if (dtype == DType::i64) {
    return is_mean ? run(std::int64_t{}, doubles) : choose(std::int64_t{}, WrappingSums<Wide<Arch>>{}, long_keys);
  }
  if (dtype == DType::int8) return choose(std::int8_t{}, integers, byte_keys);
  if (dtype == DType::boolean) return choose(Boolean{}, integers, byte_keys);
  choose(std::uint8_t{}, integers, keys);  // `result_dtype` refuses any other type.
}

}  // namespace halftile::detail::cpu
