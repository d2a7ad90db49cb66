#pragma once

#include <cstddef>
#include <span>

namespace halftile::bench {

/// What the machine does at best, on OpenMP's default number of threads.
struct Roofline {
  /// Reads a word of each cache line, in the way that was fastest.
  void (*read)(std::span<const std::byte> bytes);
  double bytes_per_second;
  double f32_flops;
  // Each of these is 0 without its instruction.
  double bf16_flops;  ///< vdpbf16ps
  double int8_ops;    ///< vpdpbusd
  double amx_flops;   ///< tdpbf16ps. int8 is twice as fast.
};

Roofline measure_roofline();

}  // namespace halftile::bench
