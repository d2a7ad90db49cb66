// Which kernels a CPU gets, as a function of its feature registers.
#include <fstream>
#include <iterator>
#include <set>
#include <sstream>

#include <gtest/gtest.h>

#include "cpu/isa/isa.hpp"

namespace halftile::detail::cpu {
namespace {

// Written out from the bit numbers in Intel's manual. Nothing in them names a vendor.
constexpr FeatureRegisters kAvx2{.leaf_1_ecx = 0x3800'1000, .leaf_7_ebx = 0x20, .xcr0 = 0x6};
constexpr FeatureRegisters kAvx512{.leaf_1_ecx = 0x3800'1000, .leaf_7_ebx = 0xc003'0020, .xcr0 = 0xe6};
constexpr FeatureRegisters kBf16{kAvx512.leaf_1_ecx, kAvx512.leaf_7_ebx, 0, 0, 0x20, kAvx512.xcr0};
constexpr FeatureRegisters kAmx{kBf16.leaf_1_ecx, kBf16.leaf_7_ebx, 0, 0x0340'0000, kBf16.leaf_7_1_eax, 0x6'00e6};

TEST(CpuFeatures, EachSetOfThemGetsItsKernels) {
  EXPECT_EQ(isa_of({}), Isa::portable);
  EXPECT_EQ(isa_of(kAvx2), Isa::avx2);
  EXPECT_EQ(isa_of(kAvx512), Isa::avx512);
  EXPECT_EQ(isa_of(kBf16), Isa::avx512bf16);
  EXPECT_EQ(isa_of(kAmx), Isa::amx);
}

// XCR0 is among them: an operating system or a hypervisor may leave off registers that the CPU has.
TEST(CpuFeatures, EveryNeededBitCountsAndNoOtherDoes) {
  const auto clear_each_bit = [](auto field) {
    for (int bit = 0; bit < 32; ++bit) {
      FeatureRegisters registers{~0U, ~0U, ~0U, ~0U, ~0U, ~0U};
      registers.*field &= ~(1U << bit);
      const auto needs_it = [&](const FeatureRegisters& least) { return (least.*field >> bit & 1) != 0; };
      const Isa want = needs_it(kAvx2)     ? Isa::portable
                       : needs_it(kAvx512) ? Isa::avx2
                       : needs_it(kBf16)   ? Isa::avx512
                       : needs_it(kAmx)    ? Isa::avx512bf16
                                           : Isa::amx;
      EXPECT_EQ(isa_of(registers), want) << "without bit " << bit;
    }
  };
  clear_each_bit(&FeatureRegisters::leaf_1_ecx);
  clear_each_bit(&FeatureRegisters::leaf_7_ebx);
  clear_each_bit(&FeatureRegisters::leaf_7_ecx);
  clear_each_bit(&FeatureRegisters::leaf_7_edx);
  clear_each_bit(&FeatureRegisters::leaf_7_1_eax);
  clear_each_bit(&FeatureRegisters::xcr0);
}

TEST(CpuFeatures, ThoseOfThisCpuAreWhatLinuxReports) {
  if (std::getenv("HALFTILE_CPU_ISA") != nullptr) GTEST_SKIP() << "HALFTILE_CPU_ISA hides some";
  std::ifstream file("/proc/cpuinfo");
  std::string line;
  while (std::getline(file, line) && !line.starts_with("flags")) continue;
  if (!file) GTEST_SKIP() << "not an x86 CPU under Linux";
  std::istringstream words(line);
  const std::set<std::string> flags(std::istream_iterator<std::string>(words), {});
  const bool avx2 = flags.contains("avx2") && flags.contains("fma") && flags.contains("f16c");
  const bool avx512 = avx2 && flags.contains("avx512f") && flags.contains("avx512bw") && flags.contains("avx512dq") &&
                      flags.contains("avx512vl");
  // Old kernels do not know the flag of BF16.
  EXPECT_EQ(std::min(best_isa(), Isa::avx512), avx512 ? Isa::avx512 : avx2 ? Isa::avx2 : Isa::portable);
  EXPECT_TRUE(!avx512 || !flags.contains("avx512_bf16") || best_isa() >= Isa::avx512bf16);
  EXPECT_EQ(has_avx512_vnni(), avx512 && flags.contains("avx512_vnni"));
}

}  // namespace
}  // namespace halftile::detail::cpu
