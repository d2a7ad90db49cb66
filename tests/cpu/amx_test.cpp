// What is particular to the AMX kernels, on the model. The shared suites check their products.
#include <algorithm>
#include <cstring>

#include "cpu/matmul/kernel_sets.hpp"
#include "cpu/tile_model.hpp"
#include "support/fixture.hpp"
#include "support/floats.hpp"
#include "support/scales.hpp"

namespace halftile::test {
namespace {

using detail::cpu::Isa;
using detail::cpu::KernelSet;

bool model_is_permitted = true;

KernelSet modelled_set(std::string_view name) {
  KernelSet set{Isa::amx, detail::cpu::avx512_methods(), name, [] { return model_is_permitted; }};
  set.methods.amx = modelled_amx_methods();
  return set;
}

// Before main, so that the suites find it when they list their kernels.
const bool has_amx_model = [] {
  if (detail::cpu::best_isa() < Isa::avx512) return false;
  detail::cpu::unlisted_sets().push_back(modelled_set(kAmxModel));
  return true;
}();

class AmxModel : public testing::Test {
 protected:
  void SetUp() override {
    if (!has_amx_model) GTEST_SKIP() << "the kernels around the model need AVX-512";
  }

  ~AmxModel() override {
    model_is_permitted = true;
    tiles().tilerelease();
  }

  static TileModel& tiles() { return TileModel::of_this_thread(); }

  /// Checks a product on this thread, and says whether it used the tiles.
  static bool uses_tiles(Types types, bool sparse = false, Shape shape = {40, 20, 100}) {
    Case one{shape};
    one.types = types;
    one.sparse = sparse;
    one.threads = 1;
    Trial trial(one, {{}, kAmxModel});
    const std::int64_t before = tiles().products();
    trial.call();
    EXPECT_EQ(trial.faults(), "") << trial.describe();
    return tiles().products() > before;
  }
};

TEST_F(AmxModel, TakesEveryProductButThoseOfF32) {
  using enum DType;
  for (const bool sparse : {false, true}) {
    for (const Types types : {Types{bf16}, Types{f16}, Types{int4, bf16}, Types{int8, f16}, Types{fp8, bf16},
                              Types{fp8, fp8, f32}, Types{int8, int8, f32}}) {
      EXPECT_TRUE(uses_tiles(types, sparse)) << name(types.a) << " x " << name(types.b);
    }
    for (const Types types : {Types{f32}, Types{bf16, f32}, Types{int4, f32}}) EXPECT_FALSE(uses_tiles(types, sparse));
  }
  EXPECT_FALSE(uses_tiles({int8, int8, f32}, false, {1, 1, detail::kMaxInt8Depth + 1}));
}

TEST_F(AmxModel, ANarrowShareOfTheColumnsChangesNoBit) {
  using enum DType;
  for (const Types types :
       {Types{bf16, bf16, f32}, Types{f16, f16, f32}, Types{int4, bf16, f32}, Types{fp8, fp8, f32}}) {
    for (const Shape shape : {Shape{32, 200, 1000}, Shape{32, 40, 4000}}) {
      Case one{shape};
      one.types = types;
      one.data = Data::uniform;
      Trial trial(one, {{}, kAmxModel});
      trial.call({.threads = 1});
      const auto alone = trial.result_bytes();
      for (const int threads : {2, 7}) {
        trial.call({.threads = threads});
        EXPECT_TRUE(trial.result_bytes() == alone) << trial.describe() << " on " << threads << " threads";
      }
    }
  }
}

TEST_F(AmxModel, IsNotOfferedToUsers) { EXPECT_EQ(std::ranges::count(kernels({}), kAmxModel), 0); }

TEST_F(AmxModel, WithoutPermissionTheVectorKernelsRun) {
  model_is_permitted = false;
  EXPECT_FALSE(uses_tiles({DType::bf16}));
}

TEST_F(AmxModel, ReleasesTheTiles) {
  ASSERT_TRUE(uses_tiles({DType::bf16}));
  EXPECT_EQ(tiles().sttilecfg().palette, 0);
}

TEST_F(AmxModel, GivesAnotherLibraryItsConfigurationBack) {
  const TileModel::Config others{.palette = 1, .start_row = 0, .reserved = {}, .row_bytes = {32, 8}, .rows = {4, 2}};
  tiles().ldtilecfg(others);
  ASSERT_TRUE(uses_tiles({DType::bf16}));
  const TileModel::Config after = tiles().sttilecfg();
  EXPECT_EQ(std::memcmp(&after, &others, sizeof(after)), 0);
}

TEST_F(AmxModel, IsTheDefaultOnlyFromItsNumberOfTokens) {
  const std::vector<KernelSet> sets{{Isa::avx512, detail::cpu::avx512_methods()}, modelled_set("amx")};
  const detail::cpu::AmxTokens from{.bf16 = {.dense = 8, .sparse = 12}, .column_major = 20};
  const auto chosen = [&](DType dtype, detail::Sparsity sparsity, std::int64_t tokens, std::string_view kernel = "") {
    const detail::Problem problem{.a = {{.dtype = dtype, .rows = 64, .cols = 64}, sparsity},
                                  .b = ConstMatrixView{.dtype = dtype, .rows = 64, .cols = tokens},
                                  .d = MatrixView{.dtype = dtype, .rows = 64, .cols = tokens}};
    return choose_set(sets, problem, kernel, from)->name;
  };
  using enum detail::Sparsity;
  EXPECT_EQ(chosen(DType::bf16, dense, 7), "avx512");
  EXPECT_EQ(chosen(DType::bf16, dense, 8), "amx");
  EXPECT_EQ(chosen(DType::bf16, two_of_four, 11), "avx512");
  EXPECT_EQ(chosen(DType::bf16, two_of_four, 12), "amx");
  EXPECT_EQ(chosen(DType::f16, dense, 64), "avx512");
  EXPECT_EQ(chosen(DType::f32, dense, 64), "avx512");
  EXPECT_EQ(chosen(DType::bf16, dense, 1, "amx"), "amx");
  EXPECT_EQ(chosen(DType::bf16, dense, 64, "avx512"), "avx512");
  for (const std::int64_t tokens : {19, 20}) {
    const detail::Problem by_row_major_b{.a = ConstMatrixView{.dtype = DType::bf16, .rows = tokens, .cols = 64},
                                         .b = ConstMatrixView{.dtype = DType::bf16, .rows = 64, .cols = 64},
                                         .d = MatrixView{.dtype = DType::bf16, .rows = tokens, .cols = 64}};
    EXPECT_EQ(choose_set(sets, by_row_major_b, "", from)->name, tokens < 20 ? "avx512" : "amx");
  }
  model_is_permitted = false;
  EXPECT_EQ(chosen(DType::bf16, dense, 64), "avx512");
}

// Scales of 9 bits and more make products on, below and above the ties of bf16.
TEST_F(AmxModel, ManyTokensMeetEachWeightRoundedToTheNearestEven) {
  constexpr std::int64_t kSide = 256;
  const auto code = [](std::int64_t row, std::int64_t k) { return static_cast<double>((row + k) % 16 - 8); };
  const auto scale = [](std::int64_t row, std::int64_t group) { return 1 + static_cast<double>(row + group) / 512; };
  Matrix codes({}, DType::int4, kSide, kSide);
  Scales scales({}, kSide, kSide, {.granularity = Granularity::group(64)});
  Matrix identity({}, DType::bf16, kSide, kSide);
  Matrix y({}, DType::f32, kSide, kSide);
  codes.fill(code);
  scales.factors.fill(scale);
  identity.fill([](std::int64_t token, std::int64_t k) { return token == k ? 1.0 : 0.0; });
  linear(identity.view(), prepack(scales.with(codes.view()), false), y.view(), {}, {.kernel = kAmxModel});
  EXPECT_EQ(y.faults([&](std::int64_t k, std::int64_t row) {
    return round_to(DType::bf16, code(row, k) * scale(row, k / 64));
  }),
            "");
}

// The shared suites give the model only a sample of their smaller products.
TEST_F(AmxModel, CrossesItsBlocksInEachDirection) {
  using enum DType;
  const Cases cases = Cases()
                          .shapes({{35, 40, 8300}, {33000, 3, 40}, {1500, 260, 70}, {140, 530, 40}, {40, 500, 600}})
                          .each(&Case::types, {{bf16}, {f16}, {int4, bf16}, {int4, f16}, {int8, int8, f32}})
                          .any(&Case::sparse, {false, true})
                          .any(&Case::threads, {1, 3})
                          .any_exact_epilogue()
                          .change([](Case& one, std::uint64_t /*random*/) {
                            if (one.types.a == int4) one.a_blocks = {Granularity::group(96), true};
                            if (one.types.b == int8) one.b_blocks = {Granularity::row(), true};
                          });
  for (const Case& one : cases.list()) {
    Trial trial(one, {{}, kAmxModel});
    trial.call();
    EXPECT_EQ(trial.faults(), "") << trial.describe();
  }
}

}  // namespace
}  // namespace halftile::test
