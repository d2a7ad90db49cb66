// The configurations that a GPU kernel offers for quantised products, whether or not its cost model would choose them.
// Each product gets a random share: HALFTILE_TEST_CONFIGURATIONS sets how many.
#include "support/configurations.hpp"

#include <algorithm>

#include "api/find_backend.hpp"
#include "quantized/fixture.hpp"

namespace halftile::test {
namespace {

class QuantizedConfigurations : public QuantizedTest {
 protected:
  static void check_each(const Cases& list, std::size_t count, const std::string& preferred = "") {
    check(list, [&](Trial& trial) { return faulty_configurations(trial, on_emulator() ? 3 : count, preferred); });
  }
};

INSTANTIATE_TEST_SUITE_P(, QuantizedConfigurations, with_kinds(gpu_kernels()), testing::PrintToStringParamName());
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(QuantizedConfigurations);

// A kernel with no candidate hands the product to another, and would so pass every other test.
TEST_P(QuantizedConfigurations, ExistForAnOrdinaryLayer) {
  const auto is_own = [](const detail::KernelRow& row) {
    return row.name == GetParam().kernel && row.formats.a.element == kind().weight &&
           (row.formats.a.sparsity != detail::Sparsity::dense) == kind().sparse &&
           row.formats.b.is_quantized() == kind().quantized_tokens;
  };
  if (std::ranges::none_of(detail::backend(device()).multiplier->table(), is_own)) {
    GTEST_SKIP() << "this kernel leaves the kind to another";
  }
  const Cases list = cases().shapes({{128, 64, 256}});
  const Trial trial(list.list().front(), GetParam());
  EXPECT_FALSE(trial.configurations().empty()) << trial.describe();
}

TEST_P(QuantizedConfigurations, ForEveryGranularity) {
  check_each(any_types(cases().each(&Case::a_blocks, a_blocks()).each(&Case::b_blocks, b_blocks()))
                 .shapes({on_emulator() ? Shape{40, 20, 267} : Shape{139, 20, 523}}),
             30);
}

// int4 with scales of the activations' type has shorter main loops, with and without zero points. In them a group of
// zeros may have a huge quotient.
TEST_P(QuantizedConfigurations, ForTheUsualInt4) {
  if (kind().weight != DType::int4) GTEST_SKIP() << "only int4 has that expansion";
  for (const bool zero_points : {false, true}) {
    const auto make_usual = [=](Case& one, std::uint64_t bits) {
      one.a_blocks = {Granularity::group(std::int64_t{64} << bits % 3), zero_points};
      one.a_scale_dtype = one.types.b;
    };
    check_each(cases()
                   .shapes({{33, 3, 800}, {100, 11, 2700}, {70, 50, 900}})
                   .each(&Case::types, wide_types())
                   .each(&Case::scale_pattern, {ScalePattern::negative, ScalePattern::zero_blocks})
                   .each(&Case::a_scale, {0x1p-12, 0x1p12})
                   .change(make_usual),
               30);
  }
}

// 8-bit weights with a scale for each row have a main loop for 8 tokens and one for 16, which reorder K and the tokens.
TEST_P(QuantizedConfigurations, ForTheFewestTokens) {
  if (kind().weight == DType::int4 || kind().quantized_tokens) GTEST_SKIP() << "only 8-bit weights alone have them";
  if (on_emulator()) GTEST_SKIP() << "only a GPU has them";
  check_each(cases()
                 .shapes({{70, 1, 200}, {330, 8, 5100}, {139, 9, 1100}, {200, 16, 5100}, {70, 37, 900}})
                 .each(&Case::types, types())
                 .any_exact_epilogue(),
             30, "x16/");
}

TEST_P(QuantizedConfigurations, OnRaggedShapes) {
  if (on_emulator()) GTEST_SKIP() << "too much work for an emulator";
  check_each(
      any_format(cases()
                     .shapes({{330, 5, 2100}, {330, 27, 1100}, {330, 60, 1100}, {330, 130, 1100}, {530, 540, 840}})
                     .each(&Case::fast_accumulation, {false, true}))
          .any_exact_epilogue(),
      150);
}

// Each width is another instruction, and on a small weight the cost models prefer the narrow ones.
TEST_P(QuantizedConfigurations, OfEveryWidth) {
  if (on_emulator()) GTEST_SKIP() << "the emulated kernels have only a few widths";
  for (std::int64_t width = 8; width <= 256 && !HasFailure(); width += 8) {
    check_each(any_format(cases(width).shapes({{264, width, 328}})).any(&Case::fast_accumulation, {false, true}), 8,
               "x" + std::to_string(width) + "/");
  }
}

// The usual scales have main loops of their own, which random formats seldom meet.
TEST_P(QuantizedConfigurations, OfEveryWidthWithTheUsualScales) {
  if (on_emulator() || kind().quantized_tokens) GTEST_SKIP() << "only a GPU's expanding kernels have such loops";
  for (std::int64_t width = 16; width <= 256 && !HasFailure(); width += 16) {
    const auto make_usual = [](Case& one, std::uint64_t bits) {
      if (kind().weight == DType::int4) one.a_blocks = {Granularity::group(bits % 4 == 0 ? 32 : 128)};
      one.a_scale_dtype = one.types.b;
    };
    check_each(cases(width).shapes({{520, width, 1100}}).each(&Case::types, types()).change(make_usual), 4,
               "x" + std::to_string(width) + "/");
  }
}

// With fewer steps than stages, about as many, and more: the epilogue reuses stages of the tile that follows.
TEST_P(QuantizedConfigurations, OnTilesThatFollowEachOther) {
  if (on_emulator()) GTEST_SKIP() << "only a GPU has persistent blocks";
  check_each(any_format(cases().shapes({{4104, 1544, 40}, {4104, 1544, 330}, {2440, 3016, 1100}}))
                 .any(&Case::fast_accumulation, {false, true})
                 .any_exact_epilogue(),
             10);
}

TEST_P(QuantizedConfigurations, OnALongK) {
  if (on_emulator()) GTEST_SKIP() << "too much work for an emulator";
  Cases list = any_format(cases().shapes({{136, 9, 9000}, {72, 40, 16'400}}));
  if (kind().quantized_tokens && kind().weight == DType::int8) {
    list.each(&Case::types, {types().front(), {DType::int8, DType::int8, DType::i32}});
  }
  check_each(list, 60, "split");
}

}  // namespace
}  // namespace halftile::test
