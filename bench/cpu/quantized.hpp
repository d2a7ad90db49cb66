#pragma once

#include <string>
#include <vector>

#include "implementation.hpp"

namespace halftile::bench {

/// The type of a weight's codes, and whether the activations are quantised to it too.
struct Scheme {
  const char* name;
  DType codes;
  bool quantized_activations;
};

inline constexpr std::array<Scheme, 5> kSchemes{{{"int4", DType::int4, false},
                                                 {"int8", DType::int8, false},
                                                 {"fp8", DType::fp8, false},
                                                 {"int8xint8", DType::int8, true},
                                                 {"fp8xfp8", DType::fp8, true}}};

/// A layer with a random weight in the usual format of its scheme. `floats` is the type of its other operands.
class QuantizedLayer {
 public:
  QuantizedLayer(Scheme scheme, bool sparse, DType floats, Weight shape);

  /// One for each kernel, where an empty name is the default. Each has been checked. Activations are quantised before
  /// the timed call.
  [[nodiscard]] std::vector<Implementation> implementations(std::int64_t tokens,
                                                            const std::vector<std::string>& kernels) const;

  [[nodiscard]] std::size_t weight_bytes() const { return rotation_.bytes(); }

 private:
  [[nodiscard]] QuantizedMatrixView packed(int copy) const;

  Scheme scheme_;
  DType floats_;
  Quantized weight_;
  measure::Rotation rotation_;
};

}  // namespace halftile::bench
