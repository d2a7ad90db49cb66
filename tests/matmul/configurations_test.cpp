// The tiles, splits and clusters that a GPU kernel offers, whether or not its cost model would choose them here. There
// can be a thousand for one product, so each gets a random share: HALFTILE_TEST_CONFIGURATIONS sets how many.
#include <algorithm>
#include <map>
#include <regex>

#include "support/configurations.hpp"
#include "support/fixture.hpp"

namespace halftile::test {
namespace {

using Configurations = DeviceTest;
INSTANTIATE_TEST_SUITE_P(, Configurations, testing::ValuesIn(gpu_kernels()), testing::PrintToStringParamName());
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Configurations);

TEST_P(Configurations, ForEveryTypeAndOrder) {
  check(Cases()
            .shapes({{70, 20, 140}})
            .each(&Case::sparse, {false, true})
            .each(&Case::a_order, kOrders)
            .each(&Case::b_order, kOrders)
            .each(&Case::types, {{DType::f16}, {DType::bf16}}),
        [](Trial& trial) { return faulty_configurations(trial, 30); });
}

TEST_P(Configurations, OnRaggedShapes) {
  check(Cases()
            .shapes({{330, 5, 2100}, {330, 27, 1100}, {330, 60, 1100}, {330, 130, 1100}, {530, 540, 840}})
            .each_call()
            .any(&Case::types, types())
            .any_exact_epilogue(),
        [](Trial& trial) { return faulty_configurations(trial, 150); });
}

// Each width is another instruction, and on a small weight the cost models prefer the narrow ones.
TEST_P(Configurations, OfEveryWidth) {
  if (on_emulator()) GTEST_SKIP() << "the emulated kernels have only a few widths";
  for (std::int64_t width = 8; width <= 256 && !HasFailure(); width += 8) {
    check(Cases().shapes({{264, width, 200}}).each_call().any(&Case::types, types()),
          [&](Trial& trial) { return faulty_configurations(trial, 8, "x" + std::to_string(width) + "/"); });
  }
}

// These go through a loop over 64 columns at a time, whose turns depend on the tile's height and width.
TEST_P(Configurations, WithABiasAndAnActivation) {
  if (on_emulator()) GTEST_SKIP() << "the emulated kernels have one epilogue for all tiles";
  for (const std::string preferred : {":64x", ":128x", ":192x", ":256x"}) {
    check(Cases()
              .shapes({{520, 56, 200}, {520, 184, 200}, {520, 504, 200}})
              .each_call()
              .each(&Case::bias, {Bias::per_m, Bias::per_n})
              .each(&Case::activation, {Activation::relu})
              .any(&Case::addend, {Addend::none, Addend::separate}),
          [&](Trial& trial) { return faulty_configurations(trial, 12, preferred); });
  }
}

TEST_P(Configurations, OnALargeNumberOfTiles) {
  check(Cases().shapes({{8500, 1100, 200}}).each(&Case::sparse, {false, true}),
        [](Trial& trial) { return faulty_configurations(trial, 20); });
}

// With fewer steps than stages, about as many, and more: the epilogue reuses stages of the tile that follows.
TEST_P(Configurations, OnTilesThatFollowEachOther) {
  if (on_emulator()) GTEST_SKIP() << "only a GPU has persistent blocks";
  for (const std::string preferred : {"/across", "/down", "x256", "x192", ":64x2[0-4]", ":192x1[3-6]"}) {
    check(Cases()
              .shapes({{4104, 1544, 40}, {4104, 1544, 170}, {2440, 3016, 250}, {2440, 3016, 600}})
              .each_call()
              .any_exact_epilogue(),
          [&](Trial& trial) { return faulty_configurations(trial, 6, preferred); });
  }
}

// Boxes are whole, cut short or all outside, and blocks that load next to nothing must not get ahead of their
// neighbours.
TEST_P(Configurations, InClustersThatOverhangTheResult) {
  if (on_emulator()) GTEST_SKIP() << "only a GPU has clusters";
  for (const std::string preferred :
       {"/down4", "/across4", "/down2/across2", "/split2/down", "/split4/across", ":(64|192)x.*/down./across"}) {
    check(Cases()
              .shapes({{513, 257, 400}, {520, 200, 1100}, {592, 136, 4200}})
              .each_call()
              .any(&Case::a_order, kOrders)
              .any(&Case::b_order, kOrders)
              .any_exact_epilogue(),
          [&](Trial& trial) { return faulty_configurations(trial, 12, preferred); });
  }
}

// Stores keep a block's link busy, so what it tells its neighbours last can be late. That shows in few calls of many.
TEST_P(Configurations, OnManyCallsThatMostlyWrite) {
  if (on_emulator()) GTEST_SKIP() << "only a GPU has clusters";
  Cases cases;
  cases.shapes({{8192, 8192, 256}}).each(&Case::operation, {Operation::matmul}).each(&Case::addend, {Addend::separate});
  const std::regex reuses_stages(":(64x224|64x240|128x256|192x160)/stages./down2");
  check(cases, [&](Trial& trial) -> std::string {
    int found = 0;
    for (const std::string& configuration : trial.configurations()) {
      if (!std::regex_search(configuration, reuses_stages)) continue;
      ++found;
      watch(configuration);
      for (std::size_t i = 0; i < setting("HALFTILE_TEST_CONFIGURATIONS", 5000); ++i)
        trial.call({.kernel = configuration});
    }
    if (found == 0 && GetParam().kernel == "hopper-tiled") return "no configuration matches";
    trial.call({});
    return trial.faults();
  });
}

// A block with little to do leaves while its neighbours are still at work.
TEST_P(Configurations, OnManyCallsWithIdleNeighbours) {
  if (on_emulator()) GTEST_SKIP() << "only a GPU has clusters";
  check(Cases().shapes({{1032, 264, 100}, {1032, 264, 1400}}).each_call(), [](Trial& trial) -> std::string {
    const std::vector<std::string> all = trial.configurations();
    std::map<std::string, std::string> by_height;
    for (const std::string& name : all) {
      if (name.find("/down4/across2") != std::string::npos) by_height.emplace(name.substr(0, name.find('x')), name);
    }
    if (by_height.empty()) by_height.emplace("", all.front());
    for (const auto& [height, configuration] : by_height) {
      watch(configuration);
      for (std::size_t i = 0; i < setting("HALFTILE_TEST_CONFIGURATIONS", 500); ++i)
        trial.call({.kernel = configuration});
      if (std::string faults = trial.faults(); !faults.empty()) return faults.insert(0, configuration + ": ");
    }
    return "";
  });
}

// Narrow tiles make three waves or more, which at this depth are too many for one launch.
TEST_P(Configurations, OnSeveralLaunches) {
  if (on_emulator()) GTEST_SKIP() << "too much work for an emulator";
  check(
      Cases().shapes({{2440, 1384, 34'000}}).each(&Case::sparse, {false, true}).each(&Case::addend, {Addend::in_place}),
      [](Trial& trial) { return faulty_configurations(trial, 9, "tiled:.*x48/"); });
}

}  // namespace
}  // namespace halftile::test
