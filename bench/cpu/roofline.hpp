#pragma once

namespace halftile::bench {

/// What the machine does at best, on OpenMP's default number of threads.
struct Roofline {
  double bytes_per_second;
  double f32_flops;
  /// With vdpbf16ps; 0 without it.
  double bf16_flops;
};

Roofline measure_roofline();

}  // namespace halftile::bench
