// The host forms of the 16-bit conversions, on every 16-bit value and on each side of every rounding boundary.
#include <bit>
#include <cmath>
#include <cstdint>

#include <gtest/gtest.h>

#include <halftile/kernel/arch/float16.hpp>

#include "support/floats.hpp"

namespace halftile::test {
namespace {

using kernel::BFloat16;
using kernel::Half;

bool same(double got, double want) {
  return std::isnan(want) ? std::isnan(got) : got == want && std::signbit(got) == std::signbit(want);
}

template <class T>
void check_widening(DType dtype) {
  for (std::uint32_t bits = 0; bits <= 0xffff; ++bits) {
    ASSERT_PRED2(same, kernel::to_float(T{static_cast<std::uint16_t>(bits)}), decode(dtype, bits)) << bits;
  }
}

/// Every 16-bit value and every tie is a float whose low 12 bits are 0.
template <class T>
void check_narrowing(DType dtype) {
  for (std::uint32_t high = 0; high < 1U << 20; ++high) {
    for (const std::uint32_t low : {0U, 1U, 0xfffU}) {
      const auto value = std::bit_cast<float>(high << 12 | low);
      ASSERT_PRED2(same, decode(dtype, kernel::from_float<T>(value).bits), round_to(dtype, value)) << value;
    }
  }
}

TEST(Float16, TheReferenceKnowsTheLandmarks) {
  EXPECT_EQ(decode(DType::f16, 0x0001), 0x1p-24);
  EXPECT_EQ(decode(DType::f16, 0xfbff), -65504);
  EXPECT_EQ(decode(DType::bf16, 0x3fc0), 1.5);
  EXPECT_EQ(encode(DType::f16, 65519), 0x7bff);
  EXPECT_EQ(encode(DType::f16, 65520), 0x7c00);
  EXPECT_EQ(round_to(DType::f16, 2049), 2048);
  EXPECT_EQ(round_to(DType::f16, 2051), 2052);
  EXPECT_EQ(encode(DType::f32, -0.1), std::bit_cast<std::uint32_t>(-0.1F));
}

TEST(Float16, EveryValueWidensExactly) {
  check_widening<Half>(DType::f16);
  check_widening<BFloat16>(DType::bf16);
}

TEST(Float16, NarrowingRoundsToTheNearestEven) {
  check_narrowing<Half>(DType::f16);
  check_narrowing<BFloat16>(DType::bf16);
}

TEST(Float16, APairHasItsFirstValueInTheLowHalf) {
  EXPECT_EQ(kernel::pack_pair<Half>(1, -2), 0xc0003c00);
  EXPECT_EQ(kernel::pack_pair<BFloat16>(1, -2), 0xc0003f80);
  EXPECT_EQ(kernel::unpack_pair<Half>(0xc0003c00, 0), 1);
  EXPECT_EQ(kernel::unpack_pair<BFloat16>(0xc0003f80, 1), -2);
}

}  // namespace
}  // namespace halftile::test
