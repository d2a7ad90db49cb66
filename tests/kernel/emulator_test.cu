// The emulator must catch each kind of kernel bug, under every order of waves, and pass the same kernel once mended.
// Built for both emulated devices.
#include <cmath>
#include <numeric>
#include <set>

#include <halftile/emulator.hpp>
#include <halftile/kernel/arch/float8.hpp>
#include <halftile/kernel/arch/simt.hpp>

#if defined(HALFTILE_CDNA)
#include <halftile/kernel/arch/cdna_bytes.hpp>
#else
#include <halftile/kernel/arch/sm80.hpp>
#endif

#include "support/fixture.hpp"

namespace halftile::kernel {
namespace {

constexpr int kThreads = 4 * kWaveLanes;
constexpr int kSharedBytes = 16 * kThreads;
constexpr std::uint32_t kFirstTwoOfEachGroup = 0x4444'4444;

template <int kCount>
struct Lambda {
  static constexpr int kThreads = kCount;

  std::function<void(int thread)> body;

  void operator()() const { body(thread_index()); }
};

template <int kCount = kThreads>
emulator::Counts run(const std::function<void(int)>& body, std::uint64_t seed = 0, int blocks = 1) {
  return emulator::observe([&] { launch(Lambda<kCount>{body}, {blocks, kSharedBytes}); }, seed);
}

template <int kCount = kThreads>
testing::AssertionResult is_caught(const std::function<void(int)>& body, const std::vector<std::string>& phrases,
                                   int blocks = 1) {
  for (int seed = 0; seed < 8; ++seed) {
    auto result = test::refuses([&] { run<kCount>(body, seed, blocks); }, Error::Kind::device, phrases);
    if (!result) return result << " (seed " << seed << ")";
  }
  return testing::AssertionSuccess();
}

void sparse_instruction(std::uint32_t metadata) {
  float d[4] = {};
#if defined(HALFTILE_CDNA)
  cdna::smfmac<Half, 16>(d, {}, {}, metadata);
#else
  sm80::mma_sp_m16n8k32<Half, 0>(d, {}, {}, metadata);
#endif
}

int next_wave(int thread) { return (thread + kWaveLanes) % kThreads; }

TEST(HALFTILE_TARGET, CatchesAMissingBarrierBeforeARead) {
  const auto kernel = [](bool mended) {
    return [mended](int thread) {
      store_shared(4 * thread, -1);
      barrier();
      store_shared(4 * thread, thread);
      if (mended) barrier();
      EXPECT_TRUE(load_shared<int>(4 * next_wave(thread)) == next_wave(thread) || !mended);
    };
  };
  EXPECT_TRUE(is_caught(kernel(false), {"a barrier is missing", "emulator_test.cu:"}));
  run(kernel(true));
}

// The first wave reads what the last overwrites. When it happens to run first, no value is wrong.
TEST(HALFTILE_TARGET, CatchesAMissingBarrierBeforeAWrite) {
  const auto kernel = [](bool mended) {
    return [mended](int thread) {
      if (thread == 0) store_shared(0, 1);
      barrier();
      if (thread < kWaveLanes) load_shared<int>(0);
      if (mended) barrier();
      if (thread == kThreads - 1) store_shared(0, 2);
    };
  };
  EXPECT_TRUE(is_caught(kernel(false), {"a barrier is missing"}));
  run(kernel(true));
}

TEST(HALFTILE_TARGET, CatchesTwoWritersOfOneByte) {
  EXPECT_TRUE(is_caught([](int thread) { store_shared<char>(thread / 2, 0); }, {"a barrier is missing"}));
  run([](int thread) { store_shared<char>(thread, 0); });
}

TEST(HALFTILE_TARGET, CatchesAReadOfWhatThisBlockNeverWrote) {
  const auto half_written = [](int thread) {
    store_shared<std::uint16_t>(4 * thread, 0);
    load_shared<std::uint32_t>(4 * thread);
  };
  EXPECT_TRUE(is_caught(half_written, {"before it is written"}));

  const auto left_by_another_block = [](int thread) {
    if (block_index() == 0) store_shared(4 * thread, 0);
    load_shared<int>(4 * thread);
  };
  EXPECT_TRUE(is_caught(left_by_another_block, {"before it is written", "block 1"}, 2));
}

TEST(HALFTILE_TARGET, CatchesAnAccessOutOfBoundsOrOutOfAlignment) {
  EXPECT_TRUE(is_caught([](int thread) { store_shared(16 * thread + 16, 0); }, {"writes", "out of bounds"}));
  EXPECT_TRUE(is_caught([](int) { load_shared<int>(-4); }, {"reads", "out of bounds"}));
  EXPECT_TRUE(is_caught([](int) { load_shared<Chunk<int>>(8); }, {"not aligned to 16"}));
  const Chunk<char> source[2] = {};
  EXPECT_TRUE(is_caught([&](int) { ChunkCopy().start(0, &source[0].items[2], 16); }, {"aligned chunk"}));
  run([](int thread) { store_shared(16 * thread + 12, 0); });
}

TEST(HALFTILE_TARGET, CatchesABarrierThatNotAllReach) {
  for (const int reaching : {1, kWaveLanes, kThreads - 1}) {
    const auto kernel = [&](int thread) {
      if (thread < reaching) barrier();
    };
    EXPECT_TRUE(is_caught(kernel, {"not all lanes reach the barrier", "the end of the kernel"})) << reaching;
  }
  const auto two_barriers = [](int thread) {
    if (thread < kWaveLanes) barrier();
    if (thread >= kWaveLanes) barrier();
  };
  EXPECT_TRUE(is_caught(two_barriers, {"not all lanes reach the barrier"}));
}

TEST(HALFTILE_TARGET, CatchesAMatrixInstructionThatNotAllLanesReach) {
  const auto kernel = [](int reaching) {
    return [reaching](int thread) {
      if (thread < reaching) sparse_instruction(kFirstTwoOfEachGroup);
    };
  };
  EXPECT_TRUE(is_caught(kernel(kWaveLanes + 1), {"not all lanes reach", "f16"}));
  EXPECT_TRUE(is_caught<kWaveLanes - 1>(kernel(kWaveLanes), {"not all lanes reach", "the last wave"}));
  EXPECT_EQ(run(kernel(2 * kWaveLanes)).matrix_instructions, 2);
}

TEST(HALFTILE_TARGET, CatchesSparsePositionsOutOfOrder) {
  EXPECT_TRUE(is_caught([](int) { sparse_instruction(0x1111'1111); }, {"positions 1 and 0"}));
  EXPECT_TRUE(is_caught([](int) { sparse_instruction(0); }, {"positions 0 and 0"}));
}

TEST(HALFTILE_TARGET, ACopyLandsOnlyAtItsWait) {
  const Chunk<std::uint16_t> source{{1, 2, 3, 4, 5, 6, 7, 8}};
  const auto kernel = [&](bool mended) {
    return [&, mended](int thread) {
      ChunkCopy copy;
      copy.start(16 * thread, &source, 6);
#if defined(HALFTILE_CDNA)
      if (mended) copy.finish(16 * thread);
#else
      commit_copies();
      wait_for_copies<1>();
      if (mended) wait_for_copies<0>();
#endif
      barrier();
      EXPECT_EQ(load_shared<std::uint64_t>(16 * next_wave(thread)), 0x0003'0002'0001U);
    };
  };
  EXPECT_TRUE(is_caught(kernel(false), {kWaveLanes == 64 ? "before it is written" : "has waited for its copy"}));
  run(kernel(true));
}

TEST(HALFTILE_TARGET, TheSeedOrdersBlocksAndWaves) {
  const auto order = [](std::uint64_t seed) {
    std::vector<int> waves;
    const auto kernel = [&](int thread) {
      if (thread % kWaveLanes == 0) waves.push_back(4 * block_index() + thread / kWaveLanes);
    };
    run(kernel, seed, 2);
    return waves;
  };
  std::set<int> first_waves;
  for (int seed = 0; seed < 64; ++seed) first_waves.insert(order(seed).front());
  EXPECT_EQ(first_waves.size(), 8);
  EXPECT_EQ(order(5), order(5));
}

TEST(HALFTILE_TARGET, ShufflesStayInsideTheirWave) {
  run([](int thread) {
    const int first = thread / kWaveLanes * kWaveLanes;
    EXPECT_EQ(shuffle(thread, thread + 1), first + (thread + 1) % kWaveLanes);
    EXPECT_EQ(shuffle_xor(static_cast<float>(thread), kWaveLanes / 2), thread ^ kWaveLanes / 2);
  });
  EXPECT_TRUE(is_caught([](int thread) { return thread == 3 ? 0 : shuffle(thread, 0); }, {"reach the shuffle"}));
}

TEST(HALFTILE_TARGET, ABlockMayWaitForOthersButNotForEver) {
  std::uint64_t arrived = 0;
  const auto wait_for_two = [&](int thread) {
    if (thread != 0) return;
    atomic_add(&arrived, 1);
    while (atomic_load(&arrived) < 2) {
    }
  };
  EXPECT_TRUE(test::refuses([&] { run(wait_for_two); }, Error::Kind::device, {"keeps polling"}));
  arrived = 0;
  run(wait_for_two, 0, 2);
  EXPECT_EQ(arrived, 2);
}

TEST(HALFTILE_TARGET, CountsBankConflicts) {
  constexpr int kPhases = kWaveLanes / 32;
  for (const int stride : {1, 2, 3, 8}) {
    const auto counts = run<kWaveLanes>([&](int thread) { store_shared(4 * stride * thread, 0); });
    EXPECT_EQ(counts.shared_cycles, kPhases * std::gcd(stride, 32)) << stride;
    EXPECT_EQ(counts.bank_conflicts, counts.shared_cycles - kPhases) << stride;
  }
  const auto broadcast = [](int thread) {
    if (thread == 0) store_shared(0, 0);
    barrier();
    load_shared<int>(0);
  };
  EXPECT_EQ(run(broadcast).bank_conflicts, 0);
}

// Lanes 0-3 share a phase of a 16-byte load with 20-23 on CDNA, and with 4-7 on NVIDIA.
TEST(HALFTILE_TARGET, KnowsThePhasesOfWideLoads) {
  const auto conflicts_with_lane_0 = [](int other) {
    const auto kernel = [&](int thread) {
      store_shared(16 * thread, Chunk<int>{});
      barrier();
      if (thread == 0 || thread == other) load_shared<Chunk<int>>(thread == 0 ? 0 : 128);
    };
    return run(kernel).bank_conflicts;
  };
  EXPECT_EQ(conflicts_with_lane_0(20), kWaveLanes == 64 ? 1 : 0);
  EXPECT_EQ(conflicts_with_lane_0(4), kWaveLanes == 64 ? 0 : 1);
}

TEST(HALFTILE_TARGET, RefusesALaunchThatTheGpuWould) {
  const auto refused = [](Grid grid, const std::string& phrase) {
    return test::refuses([&] { launch(Lambda<kThreads>{[](int) {}}, grid); }, Error::Kind::device, {phrase});
  };
  EXPECT_TRUE(refused({0, 0}, "0 blocks"));
#if defined(HALFTILE_CDNA)
  constexpr int kTooMany = (std::int64_t{1} << 32) / kThreads;
  EXPECT_TRUE(refused({kTooMany, 0}, "takes 1 to " + std::to_string(kTooMany - 1)));
#endif
  EXPECT_TRUE(refused({1, (kWaveLanes == 64 ? 64 : 163) * 1024 + 1}, "shared memory"));
}

#if defined(HALFTILE_CDNA)

constexpr std::uint32_t kPatterns[] = {0b0100, 0b1000, 0b1100, 0b1001, 0b1101, 0b1110};

// gfx908 and gfx90a get this in place of SMFMAC.
template <class T, int kSide>
void expect_same_as_smfmac(int lane) {
  const auto four = [&](int salt) {
    const auto value = [&](int i) { return static_cast<float>((7 * lane + 5 * i + 3 * salt) % 13 - 6); };
    return cdna::Four{{pack_pair<T>(value(0), value(1)), pack_pair<T>(value(2), value(3))}};
  };
  const std::uint32_t index = kPatterns[lane % 6] | kPatterns[lane / 6 % 6] << 4 | 0xabcdef00;
  cdna::Sums<kSide> native = {1};
  cdna::Sums<kSide> expanded = {1};
  cdna::smfmac<T, kSide>(native, four(0), {{four(1), four(2)}}, index);
  cdna::expanded_smfmac<T, kSide>(expanded, four(0), {{four(1), four(2)}}, index);
  EXPECT_TRUE(std::equal(std::begin(native), std::end(native), expanded)) << "lane " << lane << " of " << kSide;
}

TEST(HALFTILE_TARGET, ExpandingToMfmaGivesWhatSmfmacDoes) {
  const auto counts = run<kWaveLanes>([](int lane) {
    expect_same_as_smfmac<Half, 16>(lane);
    expect_same_as_smfmac<Half, 32>(lane);
    expect_same_as_smfmac<BFloat16, 16>(lane);
    expect_same_as_smfmac<BFloat16, 32>(lane);
  });
  EXPECT_EQ(counts.matrix_instructions, 4 * (1 + 2));
}

/// Eight bytes that differ by lane and salt. As fp8 they are from 2 to 30 in magnitude, so that sums are exact.
cdna::Four some_bytes(int lane, int salt) {
  std::uint64_t bytes = 0;
  for (int i = 0; i < 8; ++i) bytes = bytes << 8 | 0x40 | ((37 * lane + 91 * i + 53 * salt) & 0x9f);
  return bit_cast<cdna::Four>(bytes);
}

template <class Sum, int kSide>
void expect_same_as_byte_smfmac(int lane) {
  std::uint32_t index = 0xabcd0000;
  for (int group = 0; group < 4; ++group) index |= kPatterns[(lane / (1 + group) + group) % 6] << (4 * group);
  const cdna::Eight b{{some_bytes(lane, 1), some_bytes(lane, 2)}};
  Sum native[kSide * kSide / 64] = {1};
  Sum expanded[kSide * kSide / 64] = {1};
  cdna::byte_smfmac<kSide>(native, some_bytes(lane, 0), b, index);
  cdna::expanded_byte_smfmac<kSide>(expanded, some_bytes(lane, 0), b, index);
  EXPECT_TRUE(std::equal(std::begin(native), std::end(native), expanded)) << "lane " << lane << " of " << kSide;
}

TEST(HALFTILE_TARGET, ExpandingToMfmaGivesWhatEightBitSmfmacDoes) {
  const auto counts = run<kWaveLanes>([](int lane) {
    expect_same_as_byte_smfmac<int, 16>(lane);
    expect_same_as_byte_smfmac<int, 32>(lane);
    expect_same_as_byte_smfmac<float, 16>(lane);
    expect_same_as_byte_smfmac<float, 32>(lane);
  });
  EXPECT_EQ(counts.matrix_instructions, 4 * (1 + 2));
}

/// Multiplies OCP's fp8 as gfx942 does and as gfx90a does. Both must agree, and this returns the first sum.
template <int kSide>
float multiply_fp8(cdna::Four a, cdna::Four b) {
  const auto native = [](cdna::Four bytes) {
    return cdna::Four{{cdna::native_fp8<true>(bytes.words[0]), cdna::native_fp8<true>(bytes.words[1])}};
  };
  cdna::Sums<kSide> quarters = {};
  cdna::Sums<kSide> expanded = {};
  cdna::byte_mfma<kSide>(quarters, native(a), native(b));
  cdna::expanded_fp8_mfma<kSide>(expanded, a, b);
  for (int i = 0; i < kSide * kSide / 64; ++i) {
    EXPECT_TRUE(std::isnan(expanded[i]) ? std::isnan(quarters[i]) : expanded[i] == 4 * quarters[i]) << expanded[i];
  }
  return expanded[0];
}

TEST(HALFTILE_TARGET, EveryFp8CodeKeepsItsValueOnEveryChip) {
  run<kWaveLanes>([](int lane) {
    multiply_fp8<16>(some_bytes(lane, 0), some_bytes(lane, 1));
    multiply_fp8<32>(some_bytes(lane, 0), some_bytes(lane, 1));
    // Ones times columns that hold one code each, in every byte of a lane in turn.
    for (int first = 0; first < 256; first += 32) {
      const Float8 code{static_cast<std::uint8_t>(first + lane % 32)};
      const std::uint64_t bytes = lane < 32 ? std::uint64_t{code.bits} << (first / 4) : 0;
      const float got = multiply_fp8<32>({{0x38383838, 0x38383838}}, bit_cast<cdna::Four>(bytes));
      EXPECT_TRUE(code.is_nan() ? std::isnan(got) : got == to_float(code)) << int{code.bits} << " gives " << got;
    }
  });
}

#endif

}  // namespace
}  // namespace halftile::kernel
