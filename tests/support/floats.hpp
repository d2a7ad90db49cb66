// Number formats from their definitions, sharing no code with the library.
#pragma once

#include <cstdint>

#include <halftile/activation.hpp>
#include <halftile/dtype.hpp>

namespace halftile::test {

/// The value of an element's bits.
double decode(DType dtype, std::uint32_t bits);

/// The bits of the nearest element, the even one on a tie. Integers and fp8 saturate.
std::uint32_t encode(DType dtype, double value);

inline double round_to(DType dtype, double value) { return decode(dtype, encode(dtype, value)); }

/// The exact function, with its limit at -Inf.
double activate(Activation activation, double x);

}  // namespace halftile::test
