// Quantised operands for checks and timings. A check takes their values as floats.
#pragma once

#include <cstdint>

#include <halftile/quantized.hpp>

#include "measure/matrix.hpp"

namespace halftile::measure {

/// As models mostly hold them: int4 in groups of 128 with scales of `floats`, and 8-bit codes by row. Tokens too.
QuantizedFormat usual_format(DType codes, DType floats, bool sparse = false);

/// `random_normal`, or `random_sparse` if the format is 2:4, quantised on the host.
Quantized random_quantized(const QuantizedFormat& format, std::int64_t rows, std::int64_t cols, std::uint64_t seed,
                           float deviation = 1);

/// As f32, on the codes' device.
Matrix dequantized(const QuantizedView& quantized);

/// For a `Reference`: how far each product of a quantised weight and a token of this type may be off, as a share of it.
double product_error(DType tokens, std::int64_t k, Device device, bool fast_accumulation = false);

}  // namespace halftile::measure
