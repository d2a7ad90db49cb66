// What only the emulator can tell about the matmul kernels.
#include <halftile/emulator.hpp>

#include "support/fixture.hpp"

namespace halftile::test {
namespace {

using Emulated = DeviceTest;
INSTANTIATE_TEST_SUITE_P(, Emulated, every_kernel_on(Device::Kind::emulator), testing::PrintToStringParamName());

emulator::Counts count(const Case& problem, const Target& target) {
  Trial trial(problem, target);
  const emulator::Counts counts = emulator::observe([&] { trial.call(); });
  EXPECT_EQ(trial.faults(), "") << trial.describe();
  return counts;
}

TEST(EmulatedInstructions, EachKernelNameSelectsItsOwn) {
  struct Expected {
    const char* device;
    const char* kernel;
    int dense_terms;  // Of one instruction. A sparse one has twice as many.
  };
  for (const auto [device, kernel, terms] : {Expected{"emulator:cdna3", "portable-16x16", 16 * 16 * 16},
                                             Expected{"emulator:cdna3", "portable-32x32", 32 * 32 * 8},
                                             Expected{"emulator:sm80", "portable", 16 * 8 * 16}}) {
    const Cases cases = Cases().shapes({{256, 128, 128}}).each(&Case::sparse, {false, true});
    for (const Case& problem : cases.list()) {
      EXPECT_EQ(count(problem, {find_device(device), kernel}).matrix_instructions,
                256 * 128 * 128 / terms / (problem.sparse ? 2 : 1));
    }
  }
}

TEST_P(Emulated, TheOrderOfBlocksAndWavesChangesNoBit) {
  const Cases cases = Cases().shapes({{70, 20, 1000}}).each(&Case::sparse, {false, true});
  check(Cases(cases).each(&Case::data, {Data::uniform}), [](Trial& trial) -> std::string {
    trial.call();
    const auto first = trial.result_bytes();
    for (int seed = 1; seed < 3; ++seed) {
      trial.reset_result();
      emulator::observe([&] { trial.call(); }, seed);
      if (trial.result_bytes() != first) return "It differs under seed " + std::to_string(seed);
    }
    return trial.faults();
  });
}

// Two depths have the same epilogue, so their difference is the main loop's.
TEST(EmulatedBanks, TheCdnaMainLoopsHaveNoConflictsOnValues) {
  const Device device = find_device("emulator:cdna3");
  const Cases cases = Cases()
                          .shapes({{64, 16, 128}})
                          .each(&Case::sparse, {false, true})
                          .each(&Case::a_order, kOrders)
                          .each(&Case::b_order, kOrders);
  for (const Case& shallow : cases.list()) {
    Case deep = shallow;
    deep.k += 128;
    for (const std::string& configuration : Trial(shallow, {device, "portable"}).configurations()) {
      if (configuration.find("split") != std::string::npos) continue;
      const emulator::Counts less = count(shallow, {device, configuration});
      const emulator::Counts more = count(deep, {device, configuration});
      // Rows 16 apart keep their metadata in the same bank. That costs a cycle for each half of a wave, in each of
      // its 2 x 4 fragments of A, in four waves.
      const bool wide_sparse = shallow.sparse && configuration.starts_with("portable-32x32");
      EXPECT_GT(more.shared_cycles, less.shared_cycles);
      EXPECT_EQ(more.bank_conflicts - less.bank_conflicts, wide_sparse ? 2 * 8 * 4 : 0)
          << configuration << " on " << Trial(deep, {device}).describe();
    }
  }
}

}  // namespace
}  // namespace halftile::test
