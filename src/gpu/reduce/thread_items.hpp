// What a thread of a reduction reads in one step: four quads of four elements. The element type is a run-time value, as
// the branches cost nothing beside the loads, and one kernel then serves all five. `result_dtype` refuses any other.
#pragma once

#include <cstdint>
#include <type_traits>

#include <halftile/kernel/arch/streaming.hpp>

#include "core/reduce_operators.hpp"
#include "gpu/common/packet.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

/// Holds floats as f32 and integers as i32. An element that was not read is 0.
class ThreadItems {
 public:
  /// Reads the first `quads`, each of them contiguous and aligned to its size.
  HALFTILE_DEVICE void load(const detail::ReduceProblem& problem, std::int64_t offset, std::int64_t quad_stride,
                            int quads) {
    if (size_of(problem.dtype) == 4) {
      load_as(static_cast<const std::uint32_t*>(problem.input) + offset, quad_stride, quads);
    } else if (size_of(problem.dtype) == 2) {
      load_as(static_cast<const std::uint16_t*>(problem.input) + offset, quad_stride, quads);
      widen(problem.dtype);
    } else {
      load_as(static_cast<const std::uint8_t*>(problem.input) + offset, quad_stride, quads);
    }
  }

  /// Reads the elements for which `exists(quad, i)` holds, from `offset_of(quad, i)`. The loop stays rolled to keep the
  /// code small; where a quad is contiguous, its first round brings the others into the cache.
  template <class Exists, class Offset>
  HALFTILE_DEVICE void gather(const detail::ReduceProblem& problem, const Exists& exists, const Offset& offset_of) {
    HALFTILE_NO_UNROLL
    for (int i = 0; i < 4; ++i) {
      HALFTILE_UNROLL
      for (int quad = 0; quad < 4; ++quad) {
        HALFTILE_UNROLL
        for (int k = 0; k < 3; ++k) at_[quad][k] = at_[quad][k + 1];
        at_[quad][3] = exists(quad, i) ? element(problem, offset_of(quad, i)) : 0;
      }
    }
    if (size_of(problem.dtype) == 2) widen(problem.dtype);
  }

  /// An element as a value of the operator. `index` counts from the start of the piece.
  template <class Op>
  [[nodiscard]] HALFTILE_DEVICE typename Op::Value value(const detail::ReduceProblem& problem, int quad, int i,
                                                         int index, bool exists) const {
    const auto integer = static_cast<std::int32_t>(at_[quad][i]);
    const auto real = kernel::bit_cast<float>(at_[quad][i]);
    if constexpr (std::is_same_v<Op, detail::Extreme>) {
      const detail::Ranking ranking(problem.reduction);
      const bool integers = !detail::is_float(problem.dtype);
      // A missing element has a later index than any other, so it loses even a tie.
      return Op::of(!exists ? INT32_MIN : integers ? ranking.integer_key(integer) : ranking.float_key(real), index);
    } else if constexpr (std::is_same_v<Op, detail::FloatSum>) {
      return real;
    } else {
      return integer;
    }
  }

 private:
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
    if (size_of(problem.dtype) == 4) return static_cast<const std::uint32_t*>(problem.input)[offset];
    if (size_of(problem.dtype) == 2) return static_cast<const std::uint16_t*>(problem.input)[offset];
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

}  // namespace halftile::gpu::inline HALFTILE_TARGET
