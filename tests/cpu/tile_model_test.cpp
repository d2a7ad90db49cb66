// The model of the tile instructions, against what Intel's manual says and, where there is one, against the hardware.
#include "cpu/tile_model.hpp"

#include <bit>
#include <cfenv>
#include <functional>
#include <random>
#include <stdexcept>
#include <vector>

#include <gtest/gtest.h>

#include "cpu/isa/isa.hpp"

namespace halftile::test {
namespace {

using detail::cpu::kWholeTiles;
using TileWords = std::array<std::uint32_t, 256>;

TileWords modelled(void (TileModel::*product)(int, int, int), TileWords sums, const TileWords& left,
                   const TileWords& right) {
  TileModel model;
  model.ldtilecfg(kWholeTiles);
  model.tileloadd(0, sums.data(), 64);
  model.tileloadd(1, left.data(), 64);
  model.tileloadd(2, right.data(), 64);
  (model.*product)(0, 1, 2);
  model.tilestored(0, sums.data(), 64);
  return sums;
}

/// The first element of a product, in which a is a row and b is a column.
float modelled_dot(float sum, const std::vector<float>& a, const std::vector<float>& b) {
  TileWords left{};
  TileWords right{};
  for (std::size_t k = 0; k < a.size(); ++k) {
    left[k / 2] |= std::bit_cast<std::uint32_t>(a[k]) >> 16 << k % 2 * 16;
    right[k / 2 * 16] |= std::bit_cast<std::uint32_t>(b[k]) >> 16 << k % 2 * 16;
  }
  return std::bit_cast<float>(modelled(&TileModel::tdpbf16ps, {std::bit_cast<std::uint32_t>(sum)}, left, right)[0]);
}

TEST(TileModel, AddsEvenAndOddProductsApartAndThenToTheSum) {
  EXPECT_EQ(modelled_dot(0, {0x1p24F, 1, -0x1p24F}, {1, 1, 1}), 1);
  EXPECT_EQ(modelled_dot(0, {0x1p24F, 0, 1, 0, -0x1p24F}, {1, 1, 1, 1, 1}), 0);
  EXPECT_EQ(modelled_dot(0x1p24F, {1, 1}, {1, 1}), 0x1p24F + 2);
}

TEST(TileModel, RoundsToTheNearestEvenInAnyMode) {
  std::fesetround(FE_UPWARD);
  const float tie = modelled_dot(0x1p24F, {1}, {1});
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(tie, 0x1p24F);
  EXPECT_EQ(modelled_dot(0x1p24F, {3}, {1}), 0x1p24F + 4);
}

TEST(TileModel, FlushesSubnormalInputsAndResults) {
  EXPECT_EQ(modelled_dot(0, {0x1p-127F}, {0x1p100F}), 0);
  EXPECT_EQ(modelled_dot(0, {0x1p-64F}, {0x1p-63F}), 0);
  EXPECT_EQ(modelled_dot(0x1p-127F, {0x1p-63F}, {0x1p-63F}), 0x1p-126F);
}

TEST(TileModel, MultipliesSignedByUnsignedBytesAndWrapsAround) {
  EXPECT_EQ(modelled(&TileModel::tdpbsud, {0x8000'0000}, {0x80}, {0xff})[0], 0x8000'0000 - 128 * 255);
}

TEST(TileModel, RefusesABadConfiguration) {
  using Config = TileModel::Config;
  const std::function<void(Config&)> faults[]{
      [](Config& c) { c.palette = 2; },  [](Config& c) { c.reserved[13] = 1; },
      [](Config& c) { c.rows[7] = 17; }, [](Config& c) { c.row_bytes[7] = 68; },
      [](Config& c) { c.rows[0] = 0; },  [](Config& c) { c.row_bytes[8] = c.rows[8] = 4; },
  };
  for (const auto& spoil : faults) {
    Config config = kWholeTiles;
    spoil(config);
    EXPECT_THROW(TileModel().ldtilecfg(config), std::logic_error);
  }
}

TEST(TileModel, RefusesTilesThatAreNotConfiguredOrDoNotMatch) {
  TileModel model;
  TileWords words{};
  EXPECT_THROW(model.tilezero(0), std::logic_error);
  TileModel::Config config = kWholeTiles;
  config.rows[3] = 8;
  config.row_bytes[4] = 32;
  config.row_bytes[5] = 62;
  config.row_bytes[7] = config.rows[7] = 0;
  model.ldtilecfg(config);
  EXPECT_NO_THROW(model.tdpbsud(0, 4, 3));
  EXPECT_THROW(model.tdpbsud(0, 1, 1), std::logic_error);
  EXPECT_THROW(model.tdpbsud(0, 3, 1), std::logic_error);
  EXPECT_THROW(model.tdpbf16ps(0, 1, 4), std::logic_error);
  EXPECT_THROW(model.tdpbf16ps(0, 4, 1), std::logic_error);
  EXPECT_THROW(model.tileloadd(5, words.data(), 64), std::logic_error);
  EXPECT_THROW(model.tileloadd(7, words.data(), 64), std::logic_error);
  model.tilerelease();
  EXPECT_THROW(model.tilestored(0, words.data(), 64), std::logic_error);
}

#define HALFTILE_ON_TILES(instruction, sums, left, right)                                                           \
  asm volatile(                                                                                                     \
      "ldtilecfg %0\ntileloadd (%1,%4), %%tmm0\ntileloadd (%2,%4), %%tmm1\ntileloadd (%3,%4), %%tmm2\n" instruction \
      " %%tmm2, %%tmm1, %%tmm0\ntilestored %%tmm0, (%1,%4)\ntilerelease" ::"m"(kWholeTiles),                        \
      "r"((sums).data()), "r"((left).data()), "r"((right).data()), "r"(std::int64_t{64})                            \
      : "memory")

TEST(TileModel, GivesTheBitsOfTheHardware) {
  if (detail::cpu::best_isa() < detail::cpu::Isa::amx || !detail::cpu::amx_is_permitted()) GTEST_SKIP() << "no AMX";
  std::mt19937 random(1);
  TileWords tiles[3];
  for (TileWords& tile : tiles) {
    for (std::uint32_t& word : tile) word = (random() & 0x83ff'83ff) | 0x3c00'3c00;  // Each bf16 is from 2^-7 to 2.
  }
  TileWords sums = tiles[0];
  HALFTILE_ON_TILES("tdpbsud", sums, tiles[1], tiles[2]);
  EXPECT_EQ(sums, modelled(&TileModel::tdpbsud, tiles[0], tiles[1], tiles[2]));
  sums = tiles[0];
  HALFTILE_ON_TILES("tdpbf16ps", sums, tiles[1], tiles[2]);
  EXPECT_EQ(sums, modelled(&TileModel::tdpbf16ps, tiles[0], tiles[1], tiles[2]));
}

}  // namespace
}  // namespace halftile::test
