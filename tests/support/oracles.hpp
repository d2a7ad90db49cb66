// Reductions and packed math from their definitions, sharing no code with the library.
#pragma once

#include <cstdint>

#include <halftile/packed.hpp>
#include <halftile/reduce.hpp>

#include "support/array.hpp"

namespace halftile::test::oracle {

/// No axis is negative.
Elements reduce(Reduction reduction, DType dtype, const Sizes& shape, const Elements& x, const ReducedAxes& axes);

std::uint32_t sad(std::uint32_t a, std::uint32_t b, bool masked);
std::uint64_t qsad(std::uint64_t window, std::uint32_t b, std::uint64_t acc, bool masked);
std::uint32_t dot4(std::uint32_t a, std::uint32_t b, std::uint32_t acc, bool is_signed, bool clamp);
std::uint32_t quantize(float x, float scale, int zero_point);

struct Motion {
  Elements offsets;
  Elements costs;
};

Motion match(const Elements& current, const Elements& reference, int rows, int cols, const BlockSearch& search);

}  // namespace halftile::test::oracle
