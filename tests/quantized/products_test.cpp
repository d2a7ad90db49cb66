// Quantised products of every kind, format, layout and size, on every kernel.
#include <cmath>

#include <halftile/emulator.hpp>
#include <halftile/timing.hpp>

#include "quantized/fixture.hpp"
#include "support/floats.hpp"
#include "support/random.hpp"

namespace halftile::test {
namespace {

using QuantizedProduct = QuantizedTest;
INSTANTIATE_TEST_SUITE_P(, QuantizedProduct, with_kinds(listed(every_kernel())), testing::PrintToStringParamName());

TEST_P(QuantizedProduct, OneTile) { check(cases().shapes({{64, 16, 64}, {64, 16, 256}, {128, 128, 128}})); }

// An identity on the other side shows each code by itself, so a failure names the codes or the places that are wrong.
TEST_P(QuantizedProduct, EveryCodeOfTheWeight) {
  constexpr std::int64_t kSide = 64;
  const DType dtype = kind().weight;
  QuantizedArrays weight(device(), kSide, kSide, {dtype});
  weight.fill(
      [&](std::int64_t row, std::int64_t col) {
        if (kind().sparse && !is_kept(1, row, col)) return 0.0;
        const auto bits = static_cast<std::uint32_t>((row * 67 + col) % 256);
        const double code = dtype == DType::int4 ? bits % 16 - 8.0 : decode(dtype, bits);
        return std::isnan(code) ? 0 : code;
      },
      {0.5});
  const QuantizedMatrix packed = prepack(weight.view(), kind().sparse);
  const auto identity = [](std::int64_t row, std::int64_t col) { return row == col ? 1.0 : 0.0; };
  for (const Types types : wide_types()) {
    Matrix x(device(), types.b, kSide, kSide);
    Scales scales(device(), kSide, kSide, {});
    x.fill(identity);
    scales.factors.fill(constant(1));
    const Activations tokens = kind().quantized_tokens ? Activations(QuantizedView(scales.with(x.view()))) : x.view();
    Matrix y(device(), types.d, kSide, kSide);
    linear(tokens, packed, y.view(), {}, context());
    EXPECT_EQ(y.faults([&](std::int64_t col, std::int64_t row) { return weight.value(row, col); }), "")
        << "the weight's transpose, from " << name(types.b) << " tokens on "
        << kernel_name(Operation::linear, packed, tokens, y.view(), {}, context());
  }
}

TEST_P(QuantizedProduct, EveryGranularity) {
  check(any_types(cases().each(&Case::a_blocks, a_blocks()).each(&Case::b_blocks, b_blocks()).shapes(ragged())));
}

TEST_P(QuantizedProduct, EveryType) {
  check(cases()
            .each(&Case::types, types())
            .each(&Case::a_scale_dtype, kFloatTypes)
            .any_shape(ragged())
            .any(&Case::b_scale_dtype, kFloatTypes)
            .any(&Case::a_blocks, a_blocks())
            .any(&Case::b_blocks, b_blocks()));
}

// A short K keeps the bound tight enough to show a scale that lost its last bits.
TEST_P(QuantizedProduct, RandomData) {
  check(any_types(cases()
                      .each(&Case::data, {Data::uniform})
                      .each(&Case::a_blocks, a_blocks())
                      .shapes({{40, 9, 3}, {40, 21, 267}}))
            .any(&Case::b_blocks, b_blocks()));
}

TEST_P(QuantizedProduct, NegativeScales) {
  check(any_types(cases().each(&Case::scale_pattern, {ScalePattern::negative}).each(&Case::a_blocks, a_blocks()))
            .any_shape(ragged())
            .any(&Case::b_blocks, b_blocks()));
}

// `quantize` gives a block of zeros the scale 1, which must not push its neighbours of 10^-9 out of f16's range.
TEST_P(QuantizedProduct, ScalesFarOutsideF16) {
  check(cases()
            .each(&Case::scale_pattern, {ScalePattern::zero_blocks, ScalePattern::wide})
            .each(&Case::a_blocks, a_blocks())
            .each(&Case::a_scale, {0x1p-30})
            .any_shape(ragged())
            .any(&Case::b_blocks, b_blocks())
            .any(&Case::types, wide_types())
            .any(&Case::a_scale_dtype, {DType::bf16, DType::f32}));
}

// The fastest expansion of int4 has little range in f16, so one such row must send the weight to another.
TEST_P(QuantizedProduct, GroupsOfOneRowFarApart) {
  if (kind().weight == DType::fp8 || kind().quantized_tokens) GTEST_SKIP() << "only integer weights have such groups";
  constexpr std::int64_t kRows = 70;
  constexpr std::int64_t kGroup = 128;
  constexpr std::int64_t kTokens = 16;
  for (const Types types : wide_types()) {
    Matrix x(device(), types.b, kTokens, 2 * kGroup);
    x.fill([](std::int64_t token, std::int64_t col) { return col == kGroup + token ? 1.0 : 0.0; });
    for (const int span : {4, 5, 7, 12, 18}) {
      QuantizedArrays weight(device(), kRows, 2 * kGroup, {kind().weight, Granularity::group(kGroup), types.b});
      weight.codes.fill([](std::int64_t row, std::int64_t col) {
        return kind().sparse && col % 2 == 0 ? 0.0 : static_cast<double>((row + col) % 16 - 8);
      });
      weight.scales.factors.fill([&](std::int64_t row, std::int64_t group) {
        return std::ldexp(1 + 93.0 / 128, row == kRows - 1 && group == 1 ? 4 - span : 4);
      });
      Matrix y(device(), types.d, kTokens, kRows);
      linear(x.view(), prepack(weight.view(), kind().sparse), y.view(), {}, context());
      const double bound = types.b == DType::bf16 ? 0x1p-7 : 0x1p-10;  // Two roundings.
      const auto want = [&](std::int64_t token, std::int64_t row) { return weight.value(row, kGroup + token); };
      const auto is_right = [&](std::int64_t token, std::int64_t row) {
        return std::abs(y.at(token, row) - want(token, row)) <= bound * std::abs(want(token, row));
      };
      EXPECT_EQ(y.faults(is_right, want), "") << name(types.b) << ", 2^" << span << " apart";
    }
  }
}

TEST_P(QuantizedProduct, SubnormalAndLargeF16Scales) {
  check(cases()
            .each(&Case::a_scale, {0x1p-17, 0x1p15})
            .each(&Case::a_scale_dtype, {DType::f16})
            .each(&Case::scale_pattern, {ScalePattern::plain, ScalePattern::zero_blocks})
            .change([](Case& one, std::uint64_t) { one.a_blocks = a_blocks().back(); })
            .any_shape(ragged())
            .any(&Case::types, wide_types()));
}

TEST_P(QuantizedProduct, EveryAddendAndBias) {
  check(any_format(cases()
                       .each(&Case::addend, {Addend::none, Addend::separate, Addend::in_place})
                       .each(&Case::bias, {Bias::none, Bias::per_m, Bias::per_n, Bias::scalar}))
            .any_shape(ragged())
            .any(&Case::narrow_addend, {false, true})
            .any(&Case::narrow_bias, {false, true})
            .any(&Case::addend_order, kOrders)
            .any(&Case::addend_spacing, mostly_padded(kInputSpacings))
            .any(&Case::bias_spacing, mostly_padded(kInputSpacings))
            .any(&Case::alpha, {1, -0.5, 0})
            .any(&Case::beta, {1, 2, 0}));
}

TEST_P(QuantizedProduct, EveryActivation) {
  check(any_format(cases().each(&Case::activation, kActivations).shapes(ragged()))
            .any_exact_epilogue()
            .any(&Case::alpha, {0x1p-6}));  // So that many sums lie where the functions bend.
}

TEST_P(QuantizedProduct, AnyStridesInTheTokens) {
  check(any_format(cases().each(&Case::b_spacing, kInputSpacings).each(&Case::b_order, kOrders))
            .any_shape(ragged())
            .any(&Case::b_scale_spacing, kInputSpacings)
            .any(&Case::b_scale_order, kOrders));
}

TEST_P(QuantizedProduct, AnyStridesInTheResult) {
  check(any_format(cases().each(&Case::d_spacing, kOutputSpacings).each(&Case::d_order, kOrders))
            .any_shape(ragged())
            .any_exact_epilogue());
}

TEST_P(QuantizedProduct, EmptySidesAndVectors) {
  check(any_format(cases()
                       .shapes({{0, 5, 8}, {5, 0, 8}, {0, 0, 0}, {1, 1, 0}, {70, 9, 0}})
                       .each(&Case::b_spacing, {Spacing::padded, Spacing::bare}))
            .any(&Case::activation, kActivations)
            .any_exact_epilogue());
  check(any_format(cases()
                       .shapes({{1, 1, 1}, {1, 1, 200}, {1, 40, 200}, {40, 1, 200}, {72, 40, 1}})
                       .each(&Case::b_spacing, {Spacing::bare, Spacing::padded}))
            .any(&Case::b_order, kOrders)
            .any(&Case::d_order, kOrders)
            .any(&Case::d_spacing, kOutputSpacings)
            .any_exact_epilogue());
}

TEST_P(QuantizedProduct, EdgesOfM) {
  check(any_format(cases().each(&Case::m, around({8, 16, 64, 128, 192, 256, 384})))
            .any(&Case::n, {1, 16, 43})
            .any(&Case::k, {64, 136})
            .any_exact_epilogue());
}

TEST_P(QuantizedProduct, EdgesOfN) {
  check(any_format(cases().each(&Case::n, around({2, 5, 8, 16, 32, 64, 128, 256})))
            .any(&Case::m, {24, 64, 75})
            .any(&Case::k, {64, 136})
            .any_exact_epilogue());
}

// From fewer steps than a pipeline has stages to a few turns of its ring.
TEST_P(QuantizedProduct, EdgesOfK) {
  check(any_format(cases().each(&Case::k, around({3, 16, 32, 64, 96, 128, 192, 256, 384, 640, 1600})))
            .any(&Case::m, {24, 64, 75})
            .any(&Case::n, {1, 3, 16, 27})
            .any(&Case::b_spacing, {Spacing::padded, Spacing::padded, Spacing::bare}));
}

// With few tiles, kernels split K and add up the parts.
TEST_P(QuantizedProduct, LongK) {
  check(any_format(cases().shapes({{1, 1, 70'001}, {16, 3, 1500}, {20, 1, 16'384}, {70, 9, 4163}, {24, 40, 4096}}))
            .any(&Case::activation, {Activation::none, Activation::relu})
            .any_exact_epilogue());
}

TEST_P(QuantizedProduct, TheSameBitsEveryTime) {
  check(any_format(cases().shapes({{70, 20, 600}, {40, 2, 1500}}).each(&Case::data, {Data::uniform})),
        [](Trial& trial) -> std::string {
          trial.call({.threads = 1});
          const auto first = trial.result_bytes();
          const RawMemory workspace(device(), trial.workspace_bytes({.threads = 3}), 0);
          trial.reset_result();
          // The seed gives an emulator another order of blocks and waves.
          emulator::observe([&] { trial.call({.workspace = workspace.span(), .threads = 3}); }, 1);
          return trial.result_bytes() == first ? trial.faults() : "The second call differs. " + trial.faults();
        });
}

TEST_P(QuantizedProduct, ANaNSpoilsItsTokenAlone) {
  check(any_types(cases().each(&Case::data, {Data::special}).each(&Case::b_blocks, b_blocks()).shapes(ragged()))
            .any(&Case::a_blocks, a_blocks())
            .any(&Case::activation, {Activation::none, Activation::relu}));
}

TEST_P(QuantizedProduct, AReplaySeesNewValues) {
  check(any_format(cases().shapes({{72, 9, 264}}).each(&Case::b_spacing, {Spacing::padded, Spacing::shifted})),
        [](Trial& trial) -> std::string {
          const RawMemory workspace(device(), trial.workspace_bytes(), 0);
          trial.call();  // A graph cannot load a kernel.
          const Replay replay = record_calls(device(), [&](void* stream) { trial.call({stream, workspace.span()}); });
          trial.reload();
          replay(2);
          return trial.faults();
        });
}

TEST_P(QuantizedProduct, RandomProblems) {
  const double side = on_emulator() ? 150 : on_cpu() ? 300 : 700;
  Cases list = cases(setting("HALFTILE_TEST_SEED", 1));
  check(any_format(list.multiply(setting("HALFTILE_TEST_PROBLEMS", on_gpu() ? 60 : 20), [](Case&, std::size_t) {}))
            .change([&](Case& one, std::uint64_t random) { one.m = random_size(random, side); })
            .change([&](Case& one, std::uint64_t random) { one.n = random_size(random, side); })
            .change([](Case& one, std::uint64_t random) { one.k = random_size(random, 2000); })
            .any(&Case::data, {Data::integers, Data::integers, Data::uniform})
            .any(&Case::scale_pattern, {ScalePattern::plain, ScalePattern::plain, ScalePattern::negative})
            .any(&Case::fast_accumulation, {false, true})
            .any(&Case::b_order, kOrders)
            .any(&Case::d_order, kOrders)
            .any(&Case::addend_order, kOrders)
            .any(&Case::b_scale_order, kOrders)
            .any(&Case::b_spacing, mostly_padded(kInputSpacings))
            .any(&Case::b_scale_spacing, mostly_padded(kInputSpacings))
            .any(&Case::d_spacing, mostly_padded(kOutputSpacings))
            .any(&Case::addend_spacing, mostly_padded(kInputSpacings))
            .any(&Case::bias_spacing, mostly_padded(kInputSpacings))
            .any(&Case::activation, kActivations)
            .any(&Case::threads, {0, 1, 3})
            .any_exact_epilogue());
}

using QuantizedInt8 = QuantizedTest;
INSTANTIATE_TEST_SUITE_P(, QuantizedInt8, with_kinds(listed(every_kernel()), DType::int8),
                         testing::PrintToStringParamName());

TEST_P(QuantizedInt8, SumsAreExactAsI32) {
  check(any_format(cases().shapes({{64, 16, 128}, {37, 21, 267}, {139, 75, 299}, {20, 3, 9000}, {9, 5, 0}}))
            .each(&Case::types, {{DType::int8, DType::int8, DType::i32}})
            .each(&Case::b_blocks, b_blocks())
            .any(&Case::d_order, kOrders)
            .any(&Case::d_spacing, mostly_padded(kOutputSpacings)));
}

using QuantizedFp8 = QuantizedTest;
INSTANTIATE_TEST_SUITE_P(, QuantizedFp8, with_kinds(listed(every_kernel()), DType::fp8),
                         testing::PrintToStringParamName());

TEST_P(QuantizedFp8, FastAccumulation) {
  check(any_types(cases()
                      .each(&Case::fast_accumulation, {true})
                      .each(&Case::a_blocks, a_blocks())
                      .each(&Case::b_blocks, b_blocks())
                      .shapes({{37, 21, 267}, {139, 75, 1100}}))
            .any(&Case::data, {Data::integers, Data::integers, Data::uniform})
            .any_exact_epilogue());
}

std::vector<Target> real_kernels() {
  std::vector<Target> targets = listed(every_kernel());
  std::erase_if(targets, [](const Target& target) { return target.device.kind == Device::Kind::emulator; });
  return targets;
}

using QuantizedLarge = QuantizedTest;
INSTANTIATE_TEST_SUITE_P(, QuantizedLarge, with_kinds(real_kernels()), testing::PrintToStringParamName());

TEST_P(QuantizedLarge, SeveralCacheBlocksAlongEachSide) {
  check(any_format(cases().shapes({{300, 330, 1100}, {2100, 3, 300}, {20, 2100, 140}})).any_exact_epilogue());
}

// A matrix instruction has a form for each multiple of 8 tokens.
TEST_P(QuantizedLarge, EveryTokenCount) {
  check(any_format(cases().each(&Case::n, on_gpu() ? range(4, 264, 4) : range(1, 26)))
            .any(&Case::m, {24, 72, on_gpu() ? 264 : 40})
            .any(&Case::k, {128, 200}));
}

// An odd number of K steps carries the pipeline's phase from one tile into the next.
TEST_P(QuantizedLarge, SeveralTilesForEveryBlock) {
  if (!on_gpu()) GTEST_SKIP() << "only a GPU has persistent blocks";
  check(any_format(cases().shapes({{4300, 3100, 330}, {33'000, 264, 64}})).any_exact_epilogue());
}

// Kernels choose their tiles by how they fill the GPU, so only a weight of real size reaches most of them.
TEST_P(QuantizedLarge, LayersAtManyTokenCounts) {
  if (!on_gpu()) GTEST_SKIP() << "only a GPU chooses tiles by the number of blocks";
  check(any_format(cases().each(&Case::n, {1, 8, 16, 24, 56, 64, 100, 128, 200, 256, 400, 1024}))
            .any(&Case::m, {2304, 4096, 14'336})
            .any(&Case::k, {256, 328})
            .any(&Case::fast_accumulation, {false, true})
            .any_exact_epilogue());
  check(any_format(cases().shapes({{4096, 16, 4096}, {1024, 1, 14'336}, {1024, 250, 8192}})));
}

TEST_P(QuantizedLarge, OffsetsPast32Bits) {
  for (const auto operand : {&Case::b_spacing, &Case::d_spacing}) {
    check(cases().shapes({{72, 9, 72}}).each(operand, {Spacing::far}));
  }
}

}  // namespace
}  // namespace halftile::test
