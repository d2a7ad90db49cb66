// What a thread of a reduction reads in one step: four quads of four elements. The element type is a run-time value, as
// the branches cost nothing beside the loads, and one kernel then serves several. `result_dtype` refuses any other.
#pragma once

#include <cstdint>
#include <type_traits>

#include <halftile/kernel/arch/streaming.hpp>

#include "core/reduce_operators.hpp"
#include "gpu/common/packet.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

/// Sets each item to `read(quad, i)`. The loop stays rolled to keep the code small; where a quad is contiguous, its
/// first round brings the others into the cache.
template <class Item, class Read>
HALFTILE_DEVICE void gather_quads(Item (&items)[4][4], const Read& read) {
  HALFTILE_NO_UNROLL
  for (int i = 0; i < 4; ++i) {
    HALFTILE_UNROLL
    for (int quad = 0; quad < 4; ++quad) {
      HALFTILE_UNROLL
      for (int k = 0; k < 3; ++k) items[quad][k] = items[quad][k + 1];
      items[quad][3] = read(quad, i);
    }
  }
}

/// Holds f32, f16 and bf16 as f32, and i32 and u8 as i32. An element that was not read is 0.
class ThreadItems {
 public:
  /// Reads the first `quads`, each of them contiguous and aligned to its size.
  HALFTILE_DEVICE void load(const detail::ReduceProblem& problem, std::int64_t offset, std::int64_t quad_stride,
                            int quads) {
    if (has_four_bytes(problem.dtype)) {
      load_as(static_cast<const std::uint32_t*>(problem.input) + offset, quad_stride, quads);
    } else if (has_two_bytes(problem.dtype)) {
      load_as(static_cast<const std::uint16_t*>(problem.input) + offset, quad_stride, quads);
      widen(problem.dtype);
    } else {
      load_as(static_cast<const std::uint8_t*>(problem.input) + offset, quad_stride, quads);
    }
  }

  /// Reads the elements for which `exists(quad, i)` holds, from `offset_of(quad, i)`.
  template <class Exists, class Offset>
  HALFTILE_DEVICE void gather(const detail::ReduceProblem& problem, const Exists& exists, const Offset& offset_of) {
    gather_quads(at_, [&](int quad, int i) HALFTILE_INLINE_LAMBDA {
      return exists(quad, i) ? element(problem, offset_of(quad, i)) : 0;
    });
    if (has_two_bytes(problem.dtype)) widen(problem.dtype);
  }

  /// An element as a value of the operator. `index` counts from the start of the piece.
  template <class Op>
  [[nodiscard]] HALFTILE_DEVICE typename Op::Value value(const detail::ReduceProblem& problem, int quad, int i,
                                                         int index, bool exists) const {
    const auto integer = static_cast<std::int32_t>(at_[quad][i]);
    const auto real = kernel::bit_cast<float>(at_[quad][i]);
    if constexpr (std::is_same_v<Op, detail::Extreme>) {
      const detail::Ranking<float> ranking(problem.reduction);
      const bool integers = !detail::is_standard_float(problem.dtype);
      // A missing element has a later index than any other, so it loses even a tie.
      return Op::of(!exists ? INT32_MIN : integers ? ranking.integer_key(integer) : ranking.float_key(real), index);
    } else if constexpr (Op::kOrdered) {
      return real;
    } else {
      return integer;
    }
  }

 private:
  // nvcc would turn each `size_of` into a search and a load from global memory.
  static HALFTILE_DEVICE bool has_four_bytes(DType dtype) { return dtype == DType::f32 || dtype == DType::i32; }
  static HALFTILE_DEVICE bool has_two_bytes(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

  template <class Bits>
  HALFTILE_DEVICE void load_as(const Bits* from, std::int64_t quad_stride, int quads) {
    Packet<Bits, 4> packets[4] = {};
    HALFTILE_UNROLL
    for (int quad = 0; quad < 4; ++quad) {
      if (quad >= quads) continue;
      const auto* packet = reinterpret_cast<const Packet<Bits, 4>*>(from + quad * quad_stride);
      if constexpr (sizeof(*packet) == 16) {
        packets[quad] = kernel::detail::load_streaming(packet);
      } else {
        packets[quad] = *packet;
      }
    }
    HALFTILE_UNROLL
    for (int i = 0; i < 16; ++i) at_[i / 4][i % 4] = packets[i / 4].items[i % 4];
  }

  static HALFTILE_DEVICE std::uint32_t element(const detail::ReduceProblem& problem, std::int64_t offset) {
    if (has_four_bytes(problem.dtype)) return static_cast<const std::uint32_t*>(problem.input)[offset];
    if (has_two_bytes(problem.dtype)) return static_cast<const std::uint16_t*>(problem.input)[offset];
    return static_cast<const std::uint8_t*>(problem.input)[offset];
  }

  HALFTILE_DEVICE void widen(DType dtype) {
    HALFTILE_UNROLL
    for (int i = 0; i < 16; ++i) {
      std::uint32_t& bits = at_[i / 4][i % 4];
      bits = dtype == DType::bf16 ? bits << 16
                                  : kernel::bit_cast<std::uint32_t>(kernel::unpack_pair<kernel::Half>(bits, 0));
    }
  }

  std::uint32_t at_[4][4] = {};
};

/// The same for the wide operators. It holds f64 as it is, and integers and booleans as i64.
class WideThreadItems {
 public:
  HALFTILE_DEVICE void load(const detail::ReduceProblem& problem, std::int64_t offset, std::int64_t quad_stride,
                            int quads) {
    with_elements(problem, [&](const auto* input) HALFTILE_INLINE_LAMBDA {
      using Quad = Packet<std::remove_cvref_t<decltype(*input)>, 4>;
      Quad packets[4] = {};
      HALFTILE_UNROLL
      for (int quad = 0; quad < 4; ++quad) {
        if (quad < quads) packets[quad] = *reinterpret_cast<const Quad*>(input + offset + quad * quad_stride);
      }
      HALFTILE_UNROLL
      for (int i = 0; i < 16; ++i) at_[i / 4][i % 4] = packets[i / 4].items[i % 4];
    });
    widen(problem.dtype);
  }

  template <class Exists, class Offset>
  HALFTILE_DEVICE void gather(const detail::ReduceProblem& problem, const Exists& exists, const Offset& offset_of) {
    gather_quads(at_, [&](int quad, int i) HALFTILE_INLINE_LAMBDA {
      std::int64_t element = 0;
      if (!exists(quad, i)) return element;
      const std::int64_t offset = offset_of(quad, i);
      with_elements(problem, [&](const auto* input) { element = input[offset]; });
      return element;
    });
    widen(problem.dtype);
  }

  template <class Op>
  [[nodiscard]] HALFTILE_DEVICE typename Op::Value value(const detail::ReduceProblem& problem, int quad, int i,
                                                         int index, bool exists) const {
    const std::int64_t integer = at_[quad][i];
    const auto real = kernel::bit_cast<double>(integer);
    const bool integers = problem.dtype != DType::f64;
    if constexpr (std::is_same_v<Op, detail::WideExtreme>) {
      const detail::Ranking<double> ranking(problem.reduction);
      return Op::of(!exists ? INT64_MIN : integers ? ranking.integer_key(integer) : ranking.float_key(real), index);
    } else if constexpr (Op::kOrdered) {
      return integers ? static_cast<double>(integer) : real;
    } else {
      return integer;
    }
  }

 private:
  /// Calls `body` with the input, as integers of its width.
  template <class Body>
  static HALFTILE_DEVICE void with_elements(const detail::ReduceProblem& problem, const Body& body) {
    if (problem.dtype == DType::f64 || problem.dtype == DType::i64)
      return body(static_cast<const std::int64_t*>(problem.input));
    if (problem.dtype == DType::i32) return body(static_cast<const std::int32_t*>(problem.input));
    body(static_cast<const std::uint8_t*>(problem.input));
  }

  HALFTILE_DEVICE void widen(DType dtype) {
    if (dtype != DType::int8 && dtype != DType::boolean) return;
    HALFTILE_UNROLL
    for (int i = 0; i < 16; ++i) {
      const auto byte = static_cast<std::int8_t>(at_[i / 4][i % 4]);
      at_[i / 4][i % 4] = dtype == DType::int8 ? byte : static_cast<int>(byte != 0);
    }
  }

  std::int64_t at_[4][4] = {};
};

template <class Op>
using ItemsOf = std::conditional_t<Op::kWide, WideThreadItems, ThreadItems>;

}  // namespace halftile::gpu::inline HALFTILE_TARGET
