// Small kernels with one bug each, which the Ascend emulator must report by its lines.
#include <array>

#include "ascend/kernel/arguments.hpp"
#include "core/fail.hpp"
#include "support/fixture.hpp"

namespace halftile::ascend {
namespace {

class AscendEmulator : public testing::Test {
 protected:
  using Code = std::function<void()>;

  void run(const Code& on_cube_core, const Code& on_vector_core, int blocks = 1) {
    const auto after_setup = [](const Code& code) {
      return [&code] {
        set_ffts_base_addr(0);
        set_atomic_none();
        set_mask_norm();
        set_vector_mask(UINT64_MAX, UINT64_MAX);
        if (code && get_subblockid() == 0) code();
      };
    };
    const std::array<emulated::Region, 2> memory{
        {{input.data(), sizeof input, false}, {output.data(), sizeof output, true, output_pitch, output_pitch / 2}}};
    emulated::run(emulated::record(blocks, after_setup(on_cube_core), after_setup(on_vector_core)), memory);
  }

  /// Whether the report holds the phrases, and each line that `mark` was called on.
  testing::AssertionResult reports(std::vector<std::string> phrases, const Code& on_cube_core,
                                   const Code& on_vector_core, int blocks = 1) {
    marks_.clear();
    const auto call = [&] { run(on_cube_core, on_vector_core, blocks); };
    if (auto result = test::refuses(call, Error::Kind::device, phrases); !result) return result;
    phrases.insert(phrases.end(), marks_.begin(), marks_.end());
    return test::refuses(call, Error::Kind::device, phrases);
  }

  Site mark(Site site = Site::caller()) {
    marks_.push_back(detail::concat("emulator_test.cpp:", site.line));
    return site;
  }

  void load(int offset = 0, Site site = Site::caller()) {
    copy_gm_to_ubuf_align_b16(local<float>(offset), input.data(), 0, 1, sizeof input, 0, 0, 0, 0, site);
  }
  void store(Site site = Site::caller()) {
    copy_ubuf_to_gm_align_b16(output.data(), local<float>(0), 0, 1, sizeof output, 0, 0, 0, 0, site);
  }
  static void twice(Site site = Site::caller()) { vmuls(local<float>(0), local<float>(0), 2, 1, 1, 1, 8, 8, site); }
  static void order(pipe_t from, pipe_t to) {
    set_flag(from, to, EVENT_ID0);
    wait_flag(from, to, EVENT_ID0);
  }

  std::array<float, 64> input{1.5F, NAN, INFINITY};
  std::array<float, 64> output{};
  std::size_t output_pitch = 0;  ///< Only the first half of each belongs to the output.

 private:
  std::vector<std::string> marks_;
};

TEST_F(AscendEmulator, APipeMayWaitForAFlagThatIsIssuedLater) {
  run({}, [&] {
    wait_flag(PIPE_MTE2, PIPE_MTE3, EVENT_ID0);
    store();
    load();
    set_flag(PIPE_MTE2, PIPE_MTE3, EVENT_ID0);
  });
  EXPECT_EQ(output[0], 1.5F);
}

TEST_F(AscendEmulator, SaturatesUntilItIsToldNotTo) {
  const auto kernel = [&] {
    load();
    order(PIPE_MTE2, PIPE_V);
    twice();
    pipe_barrier(PIPE_ALL);
    store();
  };
  run({}, kernel);
  EXPECT_EQ(output, (std::array<float, 64>{3, 0, std::numeric_limits<float>::max()}));
}

TEST_F(AscendEmulator, FindsRaces) {
  EXPECT_TRUE(reports({"race in UB", "(V of vector core 0.0)", "(MTE2 of vector core 0.0)"}, {}, [&] {
    load(0, mark());
    twice(mark());
  }));
  EXPECT_TRUE(reports({"race in UB", "reads what", "writing"}, {}, [&] {
    twice(mark());
    twice(mark());
  }));
  EXPECT_TRUE(reports({"race in UB", "writes what", "reading"}, {}, [&] {
    set_flag(PIPE_MTE3, PIPE_MTE2, EVENT_ID0);
    store(mark());
    pipe_barrier(PIPE_MTE3);
    set_flag(PIPE_MTE3, PIPE_MTE2, event_t{1});
    wait_flag(PIPE_MTE3, PIPE_MTE2, EVENT_ID0);  // The wrong flag.
    load(0, mark());
  }));
  EXPECT_TRUE(reports(
      {"race in global memory", "vector core 0.0", "vector core 1.0"}, {}, [&] { store(mark()); }, 2));
}

TEST_F(AscendEmulator, FindsAFlagThatIsSetTwice) {
  EXPECT_TRUE(reports({"sets flag 0 from V to MTE3 twice"}, {}, [&] {
    set_flag(PIPE_V, PIPE_MTE3, EVENT_ID0, mark());
    set_flag(PIPE_V, PIPE_MTE3, EVENT_ID0, mark());
    wait_flag(PIPE_V, PIPE_MTE3, EVENT_ID0);
    wait_flag(PIPE_V, PIPE_MTE3, EVENT_ID0);
  }));
  EXPECT_TRUE(reports({"past 15"}, {}, [&] {
    for (int i = 0; i < 16; ++i) ffts_cross_core_sync(PIPE_V, kPeersMessage, mark());
  }));
}

TEST_F(AscendEmulator, FindsAFlagThatIsNeverSetOrNeverTaken) {
  EXPECT_TRUE(reports({"never set"}, [&] { wait_flag(PIPE_M, PIPE_FIX, EVENT_ID0, mark()); }, {}));
  EXPECT_TRUE(reports({"nothing waits for"}, [&] { set_flag(PIPE_M, PIPE_FIX, EVENT_ID0, mark()); }, {}));
  // Only one of the two vector cores answers.
  EXPECT_TRUE(reports(
      {"never set"}, [&] { wait_flag_dev(0, mark()); }, [] { ffts_cross_core_sync(PIPE_V, kPeersMessage); }));
}

TEST_F(AscendEmulator, FindsADeadlock) {
  EXPECT_TRUE(reports({"deadlock"}, {}, [&] {
    wait_flag(PIPE_V, PIPE_MTE2, EVENT_ID0, mark());
    set_flag(PIPE_MTE2, PIPE_V, EVENT_ID0);
    wait_flag(PIPE_MTE2, PIPE_V, EVENT_ID0, mark());
    set_flag(PIPE_V, PIPE_MTE2, EVENT_ID0);
  }));
}

TEST_F(AscendEmulator, FindsOverflowsAndMisalignment) {
  run({}, [&] { load(kUbBytes - sizeof input); });
  EXPECT_TRUE(reports({"overflow", "UB", "196608"}, {}, [&] { load(kUbBytes - sizeof input + 32, mark()); }));
  EXPECT_TRUE(reports({"not aligned to 32"}, {}, [&] { load(16, mark()); }));
  EXPECT_TRUE(reports({"overflow", "UB, of which this core has 0"}, [&] { twice(mark()); }, {}));
  const auto multiply = [&](int c, int b, int m, int n) {
    return [=, this] { mad(local<float>(c), local<half>(0), local<half>(b), m, 64, n, 0, false, false, true, mark()); };
  };
  EXPECT_TRUE(reports({"overflow", "L0C"}, multiply(0, 0, 144, 256), {}));
  EXPECT_TRUE(reports({"overflow", "L0B"}, multiply(0, 32768 + 512, 128, 256), {}));
  EXPECT_TRUE(reports({"not aligned to 1024"}, multiply(512, 0, 16, 16), {}));
  EXPECT_TRUE(reports({"m = 1"}, multiply(0, 0, 1, 16), {}));
  const auto write = [&](float* to) {
    return [=, this] { copy_ubuf_to_gm_align_b16(to, local<float>(0), 0, 1, sizeof output, 0, 0, 0, 0, mark()); };
  };
  EXPECT_TRUE(reports({"overflow", "outside the outputs"}, {}, write(&output[1])));
  EXPECT_TRUE(reports({"overflow", "outside the outputs"}, {}, write(input.data())));
  output_pitch = 64;
  EXPECT_TRUE(reports({"overflow", "outside the outputs"}, {}, write(output.data())));
}

TEST_F(AscendEmulator, FindsWhatACoreInheritsOrLacks) {
  const auto needs = [&](const std::string& call, const Code& on_cube_core, const Code& on_vector_core) {
    const auto launch = [&] { emulated::record(1, on_cube_core, on_vector_core); };
    return test::refuses(launch, Error::Kind::device, {"needs " + call});
  };
  const auto load_image = [] {
    set_fmatrix(16 | 1 << 16);
    img2colv2_cbuf_to_ca(local<half>(0), local<half>(0), 16, 16, 0, 0, 1, 1, 1, 1, 1, 1, false, false, false, false,
                         16);
  };
  const auto with_whole_mask = [] {
    set_vector_mask(UINT64_MAX, UINT64_MAX);
    twice();
  };
  const Code nothing = [] {};
  EXPECT_TRUE(needs("set_l1_3d_size", load_image, nothing));
  EXPECT_TRUE(needs("set_atomic_none", nothing, [&] { store(); }));
  EXPECT_TRUE(needs("set_vector_mask", nothing, [] { twice(); }));
  EXPECT_TRUE(needs("set_mask_norm", nothing, with_whole_mask));
  EXPECT_TRUE(reports({"the pipe V"}, [&] { pipe_barrier(PIPE_V, mark()); }, {}));
  EXPECT_TRUE(reports({"the flag 6"}, [&] { set_flag(PIPE_M, PIPE_FIX, event_t{6}, mark()); }, {}));
}

TEST_F(AscendEmulator, FindsAnOperandThatItsBitsCannotHold) {
  const auto long_rows = [&] {
    copy_gm_to_cbuf_multi_nd2nz_b16(local<half>(0), local<half>(0), 0, 1, 2, 16, 0, 65536, 16, 1, 0, mark());
  };
  EXPECT_TRUE(reports({"the row stride 65536"}, long_rows, {}));
  EXPECT_TRUE(
      reports({"the repeats 256"}, {}, [&] { vrelu(local<float>(0), local<float>(0), 256, 1, 1, 8, 8, mark()); }));
}

}  // namespace
}  // namespace halftile::ascend
