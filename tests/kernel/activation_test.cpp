// The host form of the activations, against the bound that their header states.
#include <algorithm>
#include <bit>
#include <cmath>

#include <gtest/gtest.h>

#include <halftile/kernel/activation.hpp>

#include "support/cases.hpp"
#include "support/floats.hpp"

namespace halftile::test {
namespace {

float computed(Activation activation, float x) {
  float values[1] = {x};
  kernel::activate(activation, values);
  return values[0];
}

TEST(Activation, IsWithinItsBoundOverAllMagnitudes) {
  for (const Activation activation : kActivations) {
    for (std::uint32_t bits = 0; bits < 0x7f800000; bits += 4099) {
      for (const float x : {std::bit_cast<float>(bits), -std::bit_cast<float>(bits)}) {
        ASSERT_NEAR(computed(activation, x), activate(activation, x), 1e-6 * std::max(1.0F, std::abs(x)))
            << name(activation) << " of " << x;
      }
    }
  }
}

TEST(Activation, PassesNanAndTakesTheLimitsAtInf) {
  for (const Activation activation : kActivations) {
    SCOPED_TRACE(name(activation));
    EXPECT_TRUE(std::isnan(computed(activation, NAN)));
    EXPECT_TRUE(std::isnan(computed(activation, -NAN)));
    EXPECT_EQ(computed(activation, INFINITY), INFINITY);
    EXPECT_EQ(computed(activation, -INFINITY), activation == Activation::none ? -INFINITY : 0);
    EXPECT_EQ(computed(activation, 0), 0);
  }
}

}  // namespace
}  // namespace halftile::test
