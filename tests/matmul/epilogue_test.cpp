// Each part of the epilogue alone, and the parts together.
#include <algorithm>
#include <cstring>

#include "measure/matrix.hpp"
#include "support/fixture.hpp"

namespace halftile::test {
namespace {

/// Whole and partial tiles, for a kernel that streams the weight and for one that tiles both sides.
Cases both_regimes() { return Cases().shapes({{139, 11, 72}, {139, 147, 72}}).each(&Case::sparse, {false, true}); }

measure::Matrix bf16_filled_with(std::uint16_t bits, std::int64_t rows, std::int64_t cols, Device device = {}) {
  measure::Matrix matrix(DType::bf16, rows, cols);
  for (std::size_t i = 0; i < matrix.bytes().size(); i += sizeof bits)
    std::memcpy(&matrix.bytes()[i], &bits, sizeof bits);
  return matrix.to(device);
}

using Fused = DeviceTest;
INSTANTIATE_TEST_SUITE_P(, Fused, every_dense_kernel(), testing::PrintToStringParamName());

TEST_P(Fused, Bias) {
  check(both_regimes()
            .each(&Case::operation, {Operation::linear, Operation::matmul})
            .each(&Case::bias, {Bias::per_m, Bias::per_n, Bias::scalar})
            .each(&Case::d_order, kOrders)
            .any(&Case::narrow_bias, {false, true})
            .any(&Case::types, types()));
}

TEST_P(Fused, BiasWithAnyStride) {
  check(both_regimes()
            .each(&Case::bias, {Bias::per_m, Bias::per_n})
            .each(&Case::bias_spacing, {Spacing::bare, Spacing::shifted, Spacing::spread, Spacing::reversed})
            .any(&Case::d_order, kOrders)
            .any(&Case::narrow_bias, {false, true})
            .any(&Case::types, types()));
}

TEST_P(Fused, AddendInEitherOrderAndType) {
  check(both_regimes()
            .each(&Case::addend, {Addend::separate})
            .each(&Case::addend_order, kOrders)
            .each(&Case::d_order, kOrders)
            .each(&Case::types, types())
            .any(&Case::narrow_addend, {false, true})
            .any(&Case::beta, {1, -2}));
}

TEST_P(Fused, AddendWithAnyStrides) {
  check(both_regimes()
            .each(&Case::addend, {Addend::separate})
            .each(&Case::addend_spacing, kInputSpacings)
            .any(&Case::addend_order, kOrders)
            .any(&Case::narrow_addend, {false, true})
            .any(&Case::types, types()));
}

TEST_P(Fused, InPlace) {
  check(both_regimes()
            .each(&Case::addend, {Addend::in_place})
            .each(&Case::d_order, kOrders)
            .each(&Case::types, types())
            .any(&Case::k, {72, 1100})
            .any(&Case::beta, {1, 0.5}));
}

TEST_P(Fused, ZeroBetaIgnoresAnAddendFullOfNan) {
  check(Cases()
            .shapes({{17, 19, 5}, {139, 147, 72}})
            .each_call()
            .each(&Case::addend, {Addend::separate, Addend::in_place})
            .each(&Case::beta, {0})
            .any(&Case::types, types()));
}

TEST_P(Fused, AlphaScalesOnlyTheProductAndBetaOnlyTheAddend) {
  check(both_regimes()
            .each(&Case::alpha, {0, -0.25})
            .each(&Case::beta, {1, 3})
            .each(&Case::addend, {Addend::none, Addend::separate})
            .any(&Case::bias, {Bias::none, Bias::per_m})
            .any(&Case::types, types()));
}

// The product and the addend cancel. A bias that met either of them first would be rounded away.
TEST_P(Fused, TheBiasIsAddedLast) {
  constexpr std::uint16_t kOne = 0x3F80;
  constexpr std::int64_t kRows = 136;
  constexpr std::int64_t kDepth = 64;
  for (const std::int64_t cols : {11, 16, 152}) {
    const auto a = bf16_filled_with(kOne, kRows, kDepth, device());
    const auto b = bf16_filled_with(kOne, kDepth, cols, device());
    const auto ones = bf16_filled_with(kOne, kRows, cols, device());
    const auto want = bf16_filled_with(kOne, kRows, cols);
    for (const auto& bias : {bf16_filled_with(kOne, 1, cols, device()), bf16_filled_with(kOne, kRows, 1, device())}) {
      measure::Matrix d(DType::bf16, kRows, cols, device());
      matmul(a.view(), b.view(), d.view(),
             {.addend = ones.view(), .bias = bias.view(), .alpha = 0x1p26F / kDepth, .beta = -0x1p26F}, context());
      EXPECT_TRUE(std::ranges::equal(d.to({}).bytes(), want.bytes())) << cols << " columns";
    }
  }
}

// Alpha keeps the values where the activations bend, and f32 shows all of their error.
TEST_P(Fused, Activations) {
  check(both_regimes()
            .each(&Case::activation, kActivations)
            .each(&Case::types, {{DType::f16}, {DType::bf16, DType::bf16, DType::f32}})
            .each(&Case::alpha, {0x1p-4})
            .any(&Case::d_order, kOrders));
}

TEST_P(Fused, NanAndInfReachOnlyTheirOwnElements) {
  check(both_regimes()
            .each(&Case::data, {Data::special})
            .each(&Case::activation, kActivations)
            .each(&Case::d_order, kOrders)
            .any(&Case::types, types())
            .any_exact_epilogue());
}

TEST_P(Fused, EveryCombination) {
  check(both_regimes()
            .each(&Case::addend, {Addend::none, Addend::separate, Addend::in_place})
            .each(&Case::bias, {Bias::none, Bias::per_m, Bias::per_n})
            .each(&Case::activation, {Activation::none, Activation::relu, Activation::gelu})
            .each(&Case::data, {Data::uniform})
            .any(&Case::operation, {Operation::linear, Operation::matmul})
            .any(&Case::alpha, {1, 0.03F})
            .any(&Case::beta, {1, -0.7F})
            .any(&Case::narrow_addend, {false, true})
            .any(&Case::narrow_bias, {false, true})
            .any(&Case::types, types()));
}

}  // namespace
}  // namespace halftile::test
