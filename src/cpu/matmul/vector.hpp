// What kernels share, in terms of an `Arch`: one instruction set's vectors, instructions and tile sizes.
//
// The linker keeps one copy of an inline function, perhaps the one that was built for the widest instruction set. So
// every function in this folder is always inlined or a template of an `Arch`, whose type is local to one file, and none
// calls the standard library.
#pragma once

#include <cstdint>
#include <type_traits>

#include <halftile/kernel/element.hpp>

#include "cpu/matmul/method.hpp"

#define HALFTILE_INLINE __attribute__((always_inline)) inline
// Arrays of vectors stay in registers only if their loops are unrolled.
#define HALFTILE_UNROLL_FULLY _Pragma("GCC unroll 32")

namespace halftile::detail::cpu {

using kernel::BFloat16;
using kernel::bit_cast;
using kernel::ceil_div;
using kernel::Half;
using kernel::round_up;

/// An `Arch`'s words with a sign, which is the type of a comparison.
template <class Arch>
using Ints = decltype(typename Arch::Floats{} < typename Arch::Floats{});

HALFTILE_INLINE constexpr int smaller(std::int64_t a, std::int64_t b) { return static_cast<int>(a < b ? a : b); }

template <class Vector>
HALFTILE_INLINE Vector load(const void* from) {
  Vector vector;
  __builtin_memcpy(&vector, from, sizeof(vector));
  return vector;
}

template <class Vector>
HALFTILE_INLINE void store(void* to, Vector vector) {
  __builtin_memcpy(to, &vector, sizeof(vector));
}

/// Keeps g++ from regrouping a chain of integer additions, for which it would run out of registers.
template <class Vector>
HALFTILE_INLINE Vector in_order(Vector sum) {
  asm("" : "+v"(sum));
  return sum;
}

/// The words `word(0)`, `word(1)` and so on, which the compiler turns into a constant.
template <class Arch, class Word>
HALFTILE_INLINE typename Arch::Words lanes_of(const Word& word) {
  typename Arch::Words words{};
  HALFTILE_UNROLL_FULLY
  for (int lane = 0; lane < Arch::kLanes; ++lane) words[lane] = word(lane);
  return words;
}

/// One vector's worth of elements, as f32.
template <class Arch, class T>
HALFTILE_INLINE typename Arch::Floats load_floats(const T* from) {
  if constexpr (std::is_same_v<T, Half>) return Arch::load_f16(from);
  if constexpr (std::is_same_v<T, BFloat16>) return bit_cast<typename Arch::Floats>(Arch::load_u16(from) << 16);
  if constexpr (std::is_same_v<T, float>) return load<typename Arch::Floats>(from);
}

/// Rounds to the nearest even.
template <class Arch, class T>
HALFTILE_INLINE void store_floats(T* to, typename Arch::Floats values) {
  if constexpr (std::is_same_v<T, Half>) Arch::store_f16(to, values);
  if constexpr (std::is_same_v<T, float>) store(to, values);
  if constexpr (std::is_same_v<T, BFloat16>) {
    const auto bits = bit_cast<typename Arch::Words>(values);
    const auto is_nan = values != values;  // NOLINT(misc-redundant-expression)
    Arch::store_u16(to, (is_nan ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16);
  }
}

/// Transposes each 4 x 4 square of a square of vectors: the first half of an x86 transposition.
template <class Arch, class Floats, int kLanes>
HALFTILE_INLINE void transpose_fours(const Floats (&from)[kLanes], Floats (&to)[kLanes]) {
  HALFTILE_UNROLL_FULLY
  for (int i = 0; i < kLanes; i += 4) {
    const Floats low[2] = {Arch::zip_low(from[i], from[i + 2]), Arch::zip_low(from[i + 1], from[i + 3])};
    const Floats high[2] = {Arch::zip_high(from[i], from[i + 2]), Arch::zip_high(from[i + 1], from[i + 3])};
    to[i] = Arch::zip_low(low[0], low[1]);
    to[i + 1] = Arch::zip_high(low[0], low[1]);
    to[i + 2] = Arch::zip_low(high[0], high[1]);
    to[i + 3] = Arch::zip_high(high[0], high[1]);
  }
}

/// Calls `body` with a value of the type that `dtype` names. An `Arch` that multiplies pairs meets only bf16.
/// Kernels cannot throw, so `check_kernel_types` in multiplier.cpp refuses the types that have no branch here.
template <class Arch, class Body>
HALFTILE_INLINE void with_type(DType dtype, const Body& body) {
  if constexpr (Arch::kValuesPerWord == 1) {
    if (dtype == DType::f32) return body(float{});
    if (dtype == DType::f16) return body(Half{});
  }
  body(BFloat16{});
}

/// Covers [first, end) with pieces of kLargest and one for the rest, calling `body.operator()<kSize>(start)` for each.
template <int kLargest, class Body>
HALFTILE_INLINE void in_pieces(int first, int end, const Body& body) {
  for (; first + kLargest <= end; first += kLargest) body.template operator()<kLargest>(first);
  if constexpr (kLargest > 1) in_pieces<kLargest - 1>(first, end, body);
}

/// A block of accumulators in registers: kLines lines of kVectors vectors, which start as zeros.
template <class Arch, int kLines, int kVectors, class Vector = typename Arch::Floats>
struct Accumulators {
  HALFTILE_INLINE Accumulators() {
    each([](auto& sum, int /*line*/, int /*vector*/) { sum = Vector{}; });
  }

  HALFTILE_INLINE void add(const Accumulators& other) {
    each([&](auto& sum, int line, int vector) { sum += other.at[line][vector]; });
  }

  HALFTILE_INLINE void prefetch(const float* to, std::int64_t stride) {
    each([&](auto& /*sum*/, int line, int vector) {
      if (vector * Arch::kLanes % kCacheLineWords == 0) __builtin_prefetch(to + line * stride + vector * Arch::kLanes);
    });
  }

  /// Adds these to the accumulators in memory, or replaces them. Those are read last, so no FMA waits for them.
  HALFTILE_INLINE void add_to(float* to, std::int64_t stride, bool replace) {
    asm("" : "+r"(to));  // Without this, g++ keeps the addresses from `prefetch` alive, and spills them.
    const auto address = [&](int line, int vector) { return to + line * stride + vector * Arch::kLanes; };
    if (!replace) each([&](auto& sum, int line, int vector) { sum += load<Vector>(address(line, vector)); });
    each([&](auto& sum, int line, int vector) { store(address(line, vector), sum); });
  }

  /// Calls `body(sum, line, vector)` for each.
  template <class Body>
  HALFTILE_INLINE void each(const Body& body) {
    HALFTILE_UNROLL_FULLY
    for (int i = 0; i < kLines * kVectors; ++i) body(at[i / kVectors][i % kVectors], i / kVectors, i % kVectors);
  }

  Vector at[kLines][kVectors];
};

/// Into the level 2 cache. The address is not a pointer, as it may lie outside every operand.
HALFTILE_INLINE void prefetch_far(std::uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);  // NOLINT(performance-no-int-to-ptr)
}

/// For a tile of `panels` that fetches up to `offset` in each. Past their end, it goes on in the tile below.
HALFTILE_INLINE std::int64_t wrapped(std::int64_t offset, std::int64_t panel_bytes, int panels) {
  return offset < panel_bytes ? offset : offset + (panels - 1) * panel_bytes;
}

/// Fetches a region into the level 2 cache over a number of steps, so that memory works while the multipliers do.
class Prefetcher {
 public:
  HALFTILE_INLINE Prefetcher(const Region& region, std::int64_t steps)
      : run_(reinterpret_cast<std::uintptr_t>(region.data)),
        stride_bytes_(region.stride_bytes),
        run_bytes_(region.run_bytes + static_cast<int>(run_ % kCacheLineBytes)),
        runs_(region.runs),
        lines_per_step_(static_cast<int>(
            ceil_div(std::int64_t{runs_} * ceil_div(run_bytes_, kCacheLineBytes), steps > 0 ? steps : 1))) {}

  /// The same for the region so many bytes on.
  [[nodiscard]] HALFTILE_INLINE Prefetcher moved(std::int64_t bytes) const {
    Prefetcher other = *this;
    other.run_ += bytes;
    return other;
  }

  HALFTILE_INLINE void step() {
    for (int line = 0; line < lines_per_step_ && runs_ > 0; ++line) {
      prefetch_far(run_ + offset_);
      offset_ += kCacheLineBytes;
      if (offset_ >= run_bytes_) {
        offset_ = 0;
        run_ += stride_bytes_;
        --runs_;
      }
    }
  }

 private:
  std::uintptr_t run_;
  std::int64_t stride_bytes_;
  int run_bytes_;
  int runs_;
  int lines_per_step_;
  int offset_ = 0;
};

/// As `Prefetcher`, but in several streams side by side, and at any pace. One core gets the most from memory that way.
class StreamPrefetcher {
 public:
  static constexpr int kStreams = 8;

  /// The streams take adjacent runs, or equal parts of a few.
  HALFTILE_INLINE StreamPrefetcher(const Region& region, std::int64_t steps) : steps_(steps) {
    const int parts = region.runs > 0 && region.runs < kStreams ? kStreams / region.runs : 1;
    const auto data = reinterpret_cast<std::uintptr_t>(region.data);
    part_lines_ = ceil_div(region.run_bytes + static_cast<int>(data % kCacheLineBytes), parts * kCacheLineBytes);
    lines_left_ = part_lines_;
    lines_ = std::int64_t{part_lines_} * ceil_div(region.runs * parts, kStreams);
    jump_bytes_ = kStreams * region.stride_bytes - std::int64_t{part_lines_} * kCacheLineBytes;
    for (int i = 0; i < kStreams; ++i)
      starts_[i] = data + i / parts * region.stride_bytes + std::int64_t{i % parts} * part_lines_ * kCacheLineBytes;
  }

  HALFTILE_INLINE void step() {
    for (due_ += lines_; due_ >= steps_; due_ -= steps_) {
      HALFTILE_UNROLL_FULLY
      for (const std::uintptr_t start : starts_) prefetch_far(start + offset_);
      offset_ += kCacheLineBytes;
      if (--lines_left_ > 0) continue;
      lines_left_ = part_lines_;
      offset_ += jump_bytes_;
    }
  }

 private:
  std::uintptr_t starts_[kStreams];
  std::int64_t steps_;
  std::int64_t lines_;  ///< Of each stream
  std::int64_t jump_bytes_;
  std::int64_t due_ = 0;  ///< Lines, times `steps_`
  std::int64_t offset_ = 0;
  int part_lines_;
  int lines_left_;  ///< Of the part
};

}  // namespace halftile::detail::cpu
