// With one token, int4 is multiplied by the digits of the activations. That must round none of them.
#include <cmath>

#include "support/fixture.hpp"
#include "support/random.hpp"
#include "support/scales.hpp"

namespace halftile::test {
namespace {

class CpuInt4 : public DeviceTest {
 protected:
  /// What is wrong with the f32 result of one token. Every scale is 1.
  static std::string faults(DType dtype, std::int64_t side, int zero_point, const Matrix::Function<double>& code,
                            const std::function<double(std::int64_t)>& activation, bool sparse) {
    Matrix codes({}, DType::int4, side, side);
    Scales scales({}, side, side, {.granularity = Granularity::group(64), .zero_points = true});
    Matrix x({}, dtype, 1, side);
    Matrix y({}, DType::f32, 1, side);
    codes.fill(code);
    scales.factors.fill([](std::int64_t, std::int64_t) { return 1.0; });
    if (scales.zero_points) scales.zero_points->fill([&](std::int64_t, std::int64_t) { return zero_point; });
    x.fill([&](std::int64_t, std::int64_t k) { return activation(k); });
    linear(x.view(), prepack(scales.with(codes.view()), sparse), y.view(), {}, context());
    return y.faults([&](std::int64_t, std::int64_t row) {
      double sum = 0;
      for (std::int64_t k = 0; k < side; ++k) sum += (code(row, k) - zero_point) * x.at(0, k);
      return sum;
    });
  }
};

INSTANTIATE_TEST_SUITE_P(, CpuInt4, every_kernel_on(Device::Kind::cpu), testing::PrintToStringParamName());

// The values of a cell lie within a factor of 2 in the first, and of 2^24 in the last.
TEST_P(CpuInt4, AnIdentityGivesEveryActivationBack) {
  const auto identity = [](std::int64_t row, std::int64_t k) { return row == k ? 4.0 : 3.0; };
  for (const auto& [dtype, bits, top] : {std::tuple(DType::f16, 11, 15), std::tuple(DType::bf16, 8, 0),
                                         std::tuple(DType::bf16, 8, 126), std::tuple(DType::bf16, 8, -98)}) {
    const auto activation = [bits = bits, top = top](std::int64_t k) {
      const std::uint64_t random = hash(1, k);
      const auto mantissa =
          static_cast<double>(k % 32 == 0 ? (1U << bits) - 1 : random % (1U << bits) | 1U << (bits - 1));
      const auto below = static_cast<int>(k % 32 == 0 ? 0 : (random >> 32) % (k / 32 + 1));
      return std::ldexp(random >> 20 & 1 ? mantissa : -mantissa, top - below - bits + 1);
    };
    for (const bool sparse : {false, true})
      EXPECT_EQ(faults(dtype, 25 * 32, 3, identity, activation, sparse), "") << name(dtype) << " below 2^" << top + 1;
  }
}

// Beside an activation of 2^7, which meets a zero, each of these has a digit of the largest magnitude.
TEST_P(CpuInt4, TheLargestDigitsDoNotSaturate) {
  for (const double value : {0x80p-14, 0x7fp-14, 0x80p-6, 0x7fp-6, -255.0, 255.0}) {
    for (const int zero_point : {-8, 7}) {
      for (const bool sparse : {false, true}) {
        const auto code = [&](std::int64_t row, std::int64_t k) {
          return k == 0 || (sparse && k % 2 == 0) ? zero_point : row % 2 == 0 ? 7 : -8;
        };
        EXPECT_EQ(faults(
                      DType::bf16, 32, zero_point, code, [&](std::int64_t k) { return k == 0 ? 128 : value; }, sparse),
                  "")
            << value;
      }
    }
  }
}

TEST_P(CpuInt4, OneTokenWithAnyData) {
  check(Cases()
            .shapes({{139, 1, 331}, {70, 1, 2100}})
            .each(&Case::sparse, {false, true})
            .each(&Case::data, {Data::integers, Data::uniform, Data::special})
            .each(&Case::types, {{DType::int4, DType::bf16}, {DType::int4, DType::f16, DType::f32}})
            .each(&Case::a_blocks, {{Granularity::row()}, {Granularity::group(32), true}, {Granularity::group(96)}})
            .any(&Case::b_spacing, kInputSpacings)
            .any(&Case::b_order, kOrders));
}

}  // namespace
}  // namespace halftile::test
