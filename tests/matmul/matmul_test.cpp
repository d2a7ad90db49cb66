// Products of every type, layout and size, on every kernel.
#include "support/fixture.hpp"

namespace halftile::test {
namespace {

using enum DType;

constexpr Shape kWhole{128, 128, 128};
constexpr Shape kRagged{139, 75, 203};
constexpr Shape kFewTokens{203, 5, 331};

using Matmul = DeviceTest;
INSTANTIATE_TEST_SUITE_P(, Matmul, every_dense_kernel(), testing::PrintToStringParamName());

TEST_P(Matmul, OneTile) { check(Cases().shapes({{64, 16, 64}, kWhole}).each_call()); }

TEST_P(Matmul, EveryType) {
  check(Cases()
            .each(&Case::data, {Data::integers, Data::uniform})
            .shapes({kRagged, kFewTokens, {200, 1, 512}})
            .each(&Case::types, types())
            .each_call());
}

TEST_P(Matmul, EveryOrder) {
  check(Cases()
            .shapes({kWhole, kRagged, kFewTokens, {7, 270, 100}, {300, 330, 136}})
            .each(&Case::operation, {Operation::matmul})
            .each(&Case::sparse, {false, true})
            .each(&Case::a_order, kOrders)
            .each(&Case::b_order, kOrders)
            .each(&Case::d_order, kOrders)
            .any(&Case::types, types()));
}

TEST_P(Matmul, AnyStridesInA) {
  check(Cases()
            .shapes({kRagged, kFewTokens})
            .each(&Case::a_spacing, kInputSpacings)
            .each(&Case::a_order, kOrders)
            .any(&Case::b_order, kOrders)
            .any(&Case::types, types()));
}

TEST_P(Matmul, AnyStridesInB) {
  check(Cases()
            .shapes({kRagged, kFewTokens})
            .each(&Case::sparse, {false, true})
            .each(&Case::b_spacing, kInputSpacings)
            .each(&Case::b_order, kOrders)
            .any(&Case::types, types()));
}

TEST_P(Matmul, AnyStridesInD) {
  check(Cases()
            .shapes({kRagged, kFewTokens})
            .each(&Case::sparse, {false, true})
            .each(&Case::d_spacing, kOutputSpacings)
            .each(&Case::d_order, kOrders)
            .any(&Case::types, types())
            .any_exact_epilogue());
}

// The stride of a side of length 1 is arbitrary, and must not decide the layout.
TEST_P(Matmul, Vectors) {
  check(Cases()
            .shapes({{1, 1, 1}, {1, 1, 200}, {1, 72, 200}, {72, 1, 200}, {72, 40, 1}})
            .each_call()
            .each(&Case::b_spacing, {Spacing::bare, Spacing::padded, Spacing::repeated})
            .any(&Case::a_spacing, kInputSpacings)
            .any(&Case::d_spacing, kOutputSpacings)
            .any(&Case::a_order, kOrders)
            .any(&Case::b_order, kOrders)
            .any(&Case::d_order, kOrders)
            .any(&Case::types, types())
            .any_exact_epilogue());
}

TEST_P(Matmul, EmptyResult) {
  check(Cases()
            .shapes({{0, 5, 8}, {5, 0, 8}, {0, 0, 0}})
            .each_call()
            .any(&Case::d_spacing, {Spacing::padded, Spacing::bare})
            .any_exact_epilogue());
}

TEST_P(Matmul, EmptyKGivesTheEpilogueOfZero) {
  check(Cases()
            .shapes({{1, 1, 0}, {70, 9, 0}, {130, 140, 0}})
            .each_call()
            .each(&Case::a_spacing, {Spacing::padded, Spacing::bare})
            .change([](Case& one, std::uint64_t) { one.b_spacing = one.a_spacing; })
            .any(&Case::types, types())
            .any(&Case::activation, kActivations)
            .any_exact_epilogue());
}

TEST_P(Matmul, EdgesOfM) {
  check(Cases()
            .each(&Case::m, around({2, 8, 16, 32, 48, 64, 128, 192, 256, 384, 512}))
            .each_call()
            .any(&Case::n, {1, 16, 43, 136})
            .any(&Case::k, {64, 136})
            .any(&Case::types, types())
            .any_exact_epilogue());
}

TEST_P(Matmul, EdgesOfN) {
  check(Cases()
            .each(&Case::n, around({2, 5, 12, 16, 32, 48, 64, 128, 192, 256, 384, 512}))
            .each_call()
            .any(&Case::m, {64, 75, 264})
            .any(&Case::k, {64, 136})
            .any(&Case::types, types())
            .any_exact_epilogue());
}

// From fewer steps than a pipeline has stages to a few turns of its ring.
TEST_P(Matmul, EdgesOfK) {
  check(Cases()
            .each(&Case::k, around({2, 5, 8, 16, 32, 64, 68, 96, 128, 132, 192, 256, 320, 384, 448, 512, 1024, 1600}))
            .each_call()
            .any(&Case::m, {64, 75, 136})
            .any(&Case::n, {1, 16, 43, 136})
            .any(&Case::types, types())
            .any(&Case::b_spacing, {Spacing::padded, Spacing::padded, Spacing::bare}));
}

// A matrix instruction has a form for each multiple of 8 tokens.
TEST_P(Matmul, EveryTokenCount) {
  check(Cases()
            .each(&Case::n, range(1, 264))
            .each(&Case::sparse, {true})
            .any(&Case::m, {64, 136, 264})
            .any(&Case::k, {128, 200})
            .any(&Case::types, types()));
  check(Cases()
            .each(&Case::n, range(8, 264, 8))
            .each_call()
            .any(&Case::m, {64, 136, 264})
            .any(&Case::k, {128, 200})
            .any(&Case::types, types()));
}

// With few tiles, kernels split K and add up the parts.
TEST_P(Matmul, LongK) {
  check(Cases()
            .shapes({{1, 1, 70'001}, {16, 3, 3000}, {64, 1, 16'384}, {70, 17, 8200}, {200, 64, 4163}, {130, 150, 4096}})
            .each_call()
            .any(&Case::types, types())
            .any(&Case::activation, {Activation::none, Activation::relu})
            .any_exact_epilogue());
}

TEST_P(Matmul, RandomDataWithinTheFixedBound) {
  check(Cases().shapes({{96, 72, 2047}, {130, 3, 2040}}).each_call().each(&Case::data, {Data::uniform}));
}

TEST_P(Matmul, SubnormalF16IsKept) {
  if (describe(device()).find("gfx90a") != std::string::npos) GTEST_SKIP() << "its matrix cores flush subnormals";
  check(Cases()
            .shapes({kRagged, kFewTokens})
            .each(&Case::sparse, {false, true})
            .each(&Case::types, {{f16}, {f16, f16, f32}})
            .each(&Case::a_scale, {0x1p-24}));
}

TEST_P(Matmul, Bf16HasTheRangeOfF32) {
  check(Cases()
            .shapes({kRagged, kFewTokens})
            .each(&Case::sparse, {false, true})
            .each(&Case::types, {{bf16}})
            .each(&Case::a_scale, {0x1p-100, 0x1p100}));
}

// Sums pass the largest f16. They become Inf, unless alpha brings them back first.
TEST_P(Matmul, OnlyTheResultOverflows) {
  check(Cases()
            .shapes({kRagged, {64, 5, 4096}})
            .each(&Case::sparse, {false, true})
            .each(&Case::a_scale, {0x1p10})
            .each(&Case::alpha, {1, 0x1p-10}));
}

TEST_P(Matmul, RandomProblems) {
  check(Cases(setting("HALFTILE_TEST_SEED", 1))
            .multiply(setting("HALFTILE_TEST_PROBLEMS", 200), [](Case&, std::size_t) {})
            .change([](Case& one, std::uint64_t random) { one.m = random_size(random, 700); })
            .change([](Case& one, std::uint64_t random) { one.n = random_size(random, 700); })
            .change([](Case& one, std::uint64_t random) { one.k = random_size(random, 2000); })
            .any(&Case::operation, {Operation::linear, Operation::matmul})
            .any(&Case::sparse, {false, true})
            .any(&Case::types, types())
            .any(&Case::data, {Data::integers, Data::uniform})
            .any(&Case::a_order, kOrders)
            .any(&Case::b_order, kOrders)
            .any(&Case::d_order, kOrders)
            .any(&Case::addend_order, kOrders)
            .any(&Case::a_spacing, mostly_padded(kInputSpacings))
            .any(&Case::b_spacing, mostly_padded(kInputSpacings))
            .any(&Case::d_spacing, mostly_padded(kOutputSpacings))
            .any(&Case::addend_spacing, mostly_padded(kInputSpacings))
            .any(&Case::bias_spacing, mostly_padded(kInputSpacings))
            .any(&Case::activation, kActivations)
            .any(&Case::threads, {0, 1, 3})
            .any_exact_epilogue());
}

using DefaultKernel = DeviceTest;
INSTANTIATE_TEST_SUITE_P(, DefaultKernel, every_dense_device(), testing::PrintToStringParamName());

TEST_P(DefaultKernel, Multiplies) {
  check(Cases().shapes({kRagged, kFewTokens}).each_call().any(&Case::types, types()).any_exact_epilogue());
}

using MixedTypes = DeviceTest;
INSTANTIATE_TEST_SUITE_P(, MixedTypes, every_kernel_on(Device::Kind::cpu), testing::PrintToStringParamName());

TEST_P(MixedTypes, TheWeightOfADenseMatmulMayBeB) {
  check(Cases()
            .shapes({kRagged, kFewTokens, {3, 150, 70}})
            .each(&Case::operation, {Operation::matmul})
            .each(&Case::types, {{f32, f16, f32}, {f32, bf16, f32}})
            .each(&Case::a_order, kOrders)
            .each(&Case::b_order, kOrders)
            .each(&Case::data, {Data::uniform})
            .any_exact_epilogue());
}

}  // namespace
}  // namespace halftile::test
