#pragma once

#include <map>
#include <optional>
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

/// A random weight in the usual format of its scheme. `floats` is the type of the layer's other operands.
struct QuantizedLayer {
  QuantizedLayer(Scheme scheme, bool sparse, DType floats, Weight shape);

  Scheme scheme;
  DType floats;
  Quantized weight;
  measure::Matrix values;  ///< Dequantised
  measure::Rotation rotation;
  std::map<std::string, measure::Rotation> peer_rotations;
};

/// Activations are quantised before the timed call.
struct QuantizedWorkload {
  QuantizedWorkload(QuantizedLayer& layer, std::int64_t tokens);

  /// Full of poison.
  [[nodiscard]] std::shared_ptr<measure::Matrix> new_result(DType dtype) const;

  QuantizedLayer& layer;
  measure::Matrix x;
  std::optional<Quantized> x_codes;
  measure::Reference reference;
};

/// An empty `kernel` is the default.
Implementation halftile_implementation(const QuantizedWorkload& workload, const std::string& kernel);

/// oneDNN with pre-packed weights of the same integer format, in each way for which it has more than its reference
/// code.
std::vector<Implementation> peer_implementations(const QuantizedWorkload& workload);

/// ggml with weights of the same codes, checked; none in a build without it.
#ifdef HALFTILE_WITH_GGML
std::vector<Implementation> ggml_implementations(const QuantizedWorkload& workload);
#else
inline std::vector<Implementation> ggml_implementations(const QuantizedWorkload& /*workload*/) { return {}; }
#endif

}  // namespace halftile::bench
