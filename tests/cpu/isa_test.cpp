// HALFTILE_CPU_ISA is read once in a process, so these tests run the command.
#include <nlohmann/json.hpp>

#include "support/command.hpp"

namespace halftile::test {
namespace {

TEST(CpuIsa, TheVariableCapsTheKernels) {
  const CommandResult result = run_command(Scratch(), "devices --json", "export HALFTILE_CPU_ISA=portable");
  ASSERT_EQ(result.status, 0) << result.err;
  EXPECT_EQ(Names(Json::parse(result.out).at("devices").at(0).at("kernels")), Names{"portable"});
}

TEST(CpuIsa, AnUnknownValueIsRefused) {
  EXPECT_TRUE(ends_with(run_command(Scratch(), "matmul 1 1 1 --device cpu", "export HALFTILE_CPU_ISA=avx"), 1,
                        {"HALFTILE_CPU_ISA", "\"avx\"", "avx2"}));
}

TEST(CpuIsa, AKernelThatIsRuledOutSaysWhy) {
  const CommandResult result =
      run_command(Scratch(), "matmul 1 1 1 --device cpu --kernel avx2", "export HALFTILE_CPU_ISA=portable");
  EXPECT_TRUE(ends_with(result, 1, {"\"avx2\"", "HALFTILE_CPU_ISA", "it has portable"}));
}

}  // namespace
}  // namespace halftile::test
