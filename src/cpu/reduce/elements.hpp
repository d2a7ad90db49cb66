// How the reductions' kernels find and read their elements.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "cpu/isa/array_vectors.hpp"

namespace halftile::detail::cpu {

/// Any byte but 0 is true, which a `bool` would not promise.
enum class Boolean : std::uint8_t {};

template <class T>
inline constexpr bool kIsInteger = std::is_integral_v<T> || std::is_same_v<T, Boolean>;

/// Reads elements of type T into the `Arch`'s integers or floats.
template <class Arch, class T, bool kAsIntegers = kIsInteger<T>>
struct Elements {
  using Lanes = std::conditional_t<kAsIntegers, typename Arch::Ints, typename Arch::Floats>;

  HALFTILE_INLINE static Lanes contiguous(const T* from) {
    if constexpr (std::is_same_v<T, std::uint8_t>) {
      return Arch::load_u8(from);
    } else if constexpr (std::is_same_v<T, std::int8_t>) {
      return (Arch::load_u8(reinterpret_cast<const std::uint8_t*>(from)) ^ 128) - 128;
    } else if constexpr (std::is_same_v<T, Boolean>) {
      return -(Arch::load_u8(reinterpret_cast<const std::uint8_t*>(from)) > 0);
    } else if constexpr (sizeof(T) == 2) {
      return load_floats<Arch>(from);
    } else {
      using Stored [[gnu::vector_size(sizeof(T) * Arch::kLanes)]] = T;
      return __builtin_convertvector(load<Stored>(from), Lanes);
    }
  }

  HALFTILE_INLINE static Lanes gathered(const T* from, const std::int64_t (&offsets)[Arch::kLanes]) {
    using Bits =
        std::conditional_t<(sizeof(T) > 2), T, std::conditional_t<sizeof(T) == 2, std::uint16_t, std::uint8_t>>;
    return [&]<int... kLane>(std::integer_sequence<int, kLane...>) __attribute__((always_inline)) {
      using Narrow [[gnu::vector_size(sizeof(T) * Arch::kLanes)]] = Bits;
      const Narrow elements{load<Bits>(from + offsets[kLane])...};
      return contiguous(reinterpret_cast<const T*>(&elements));
    }
    (std::make_integer_sequence<int, Arch::kLanes>{});
  }

  /// The first `count`, which are fewer than the lanes, and then zeros.
  HALFTILE_INLINE static Lanes first(const T* from, int count) {
    T elements[Arch::kLanes] = {};
    HALFTILE_UNROLL_FULLY
    for (int i = 0; i < Arch::kLanes - 1; ++i) {
      if (i < count) elements[i] = from[i];
    }
    return contiguous(elements);
  }
};

/// The offsets of consecutive elements of a line.
template <int kCount>
struct Step {
  std::int64_t first;
  /// These count from the first.
  std::int64_t offsets[kCount];
  std::int64_t least_offset;
  std::int64_t most_offset;

  [[nodiscard]] HALFTILE_INLINE std::int64_t least() const { return first + least_offset; }
  [[nodiscard]] HALFTILE_INLINE std::int64_t most() const { return first + most_offset; }
};

/// Walks a line of any number of axes. Within a run of the fastest one, a step costs an addition.
template <int kCount>
class Walk {
 public:
  HALFTILE_INLINE Walk(const Axes<1>& axes, std::int64_t start)
      : axes_(axes), stride_(axes.at[0].strides[0]), run_end_(start) {
    start_run();
  }

  /// That of the next element.
  [[nodiscard]] HALFTILE_INLINE std::int64_t offset() const { return offset_; }

  /// Past the line's end, the offsets may lie outside the array.
  HALFTILE_INLINE const Step<kCount>& take() {
    const bool in_run = left_ > kCount;
    step_.first = offset_;
    if (in_run && was_in_run_) {
      offset_ += kCount * stride_;
      left_ -= kCount;
      return step_;
    }
    was_in_run_ = in_run;
    step_.least_offset = step_.most_offset = 0;
    for (std::int64_t& offset : step_.offsets) {
      offset = offset_ - step_.first;
      step_.least_offset = lesser(step_.least_offset, offset);
      step_.most_offset = greater(step_.most_offset, offset);
      offset_ += stride_;
      if (--left_ == 0) start_run();
    }
    return step_;
  }

 private:
  HALFTILE_INLINE void start_run() {
    offset_ = axes_.offset(run_end_);
    left_ = axes_.rank == 1 ? INT64_MAX - run_end_ : axes_.at[0].size - run_end_ % axes_.at[0].size;
    run_end_ += left_;
  }

  const Axes<1>& axes_;
  std::int64_t stride_;
  std::int64_t run_end_;
  std::int64_t offset_ = 0;
  std::int64_t left_ = 0;
  bool was_in_run_ = false;
  Step<kCount> step_{};
};

}  // namespace halftile::detail::cpu
