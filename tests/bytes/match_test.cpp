#include "support/array.hpp"
#include "support/fixture.hpp"
#include "support/oracles.hpp"
#include "support/random.hpp"

namespace halftile::test {
namespace {

using Image = std::function<std::uint64_t(std::int64_t y, std::int64_t x)>;

/// With few levels, many offsets tie and many pixels are masked.
Image noise(int seed, int levels) {
  return [=](std::int64_t y, std::int64_t x) { return hash(seed, y, x) % levels * (255 / (levels - 1)); };
}

class Match : public DeviceTest {
 protected:
  /// Returns the offsets.
  static Elements check_search(int rows, int cols, const Image& current, const Image& reference,
                               const BlockSearch& search, Arrangement arrangement = Arrangement::contiguous) {
    const auto pixels = [&](const Image& image) {
      return generate(rows * cols, [&](std::int64_t i) { return image(i / cols, i % cols); });
    };
    const Elements images[] = {pixels(current), pixels(reference)};
    const InputArray first(device(), DType::u8, {rows, cols}, images[0], arrangement);
    const InputArray second(device(), DType::u8, {rows, cols}, images[1], arrangement);
    const auto blocks = [&](int size) { return (size + search.block - 1) / search.block; };
    const OutputArray offsets(device(), DType::i32, {blocks(rows), blocks(cols), 2});
    const OutputArray costs(device(), DType::i32, {blocks(rows), blocks(cols)});
    match_blocks(first.matrix(), second.matrix(), offsets.view(), costs.view(), search, context());
    const oracle::Motion want = oracle::match(images[0], images[1], rows, cols, search);
    EXPECT_EQ(costs.faults(want.costs) + offsets.faults(want.offsets), "")
        << first.describe() << ", block " << search.block << ", radius " << search.radius << ", masked "
        << search.masked;
    return offsets.download();
  }

  static std::vector<BlockSearch> searches(int radius) {
    return {{8, radius, false}, {8, radius, true}, {16, radius, false}, {16, radius, true}};
  }
};

INSTANTIATE_TEST_SUITE_P(, Match, every_instruction_set(), testing::PrintToStringParamName());

TEST_P(Match, AnySizeRadiusAndLayout) {
  int calls = 0;
  for (const auto [rows, cols, radius] : std::vector<std::array<int, 3>>{
           {0, 9, 4}, {1, 1, 16}, {5, 7, 2}, {16, 16, 16}, {17, 65, 0}, {33, 139, 3}, {32, 80, 7}, {47, 45, 16}}) {
    for (const BlockSearch& search : searches(radius)) {
      for (const int levels : {2, 256}) {
        check_search(rows, cols, noise(1, levels), noise(2, levels), search, kArrangements[++calls % 6]);
      }
    }
  }
}

TEST_P(Match, ARadiusLargerThanTheImage) {
  for (const BlockSearch& search : searches(INT32_MAX)) {
    check_search(9, 100, noise(1, 3), noise(2, 3), search);
    check_search(72, 24, noise(1, 256), noise(2, 256), search);
  }
}

TEST_P(Match, FindsAShift) {
  const Image scene = noise(1, 256);
  const int cols = on_emulator() ? 48 : 400;
  for (const BlockSearch& search : searches(16)) {
    const Elements offsets = check_search(
        48, cols, [&](std::int64_t y, std::int64_t x) { return scene(y + 16, x - 5); }, scene, search);
    EXPECT_EQ(offsets[2], 16);
    EXPECT_EQ(offsets[3], static_cast<std::uint32_t>(-5));
  }
}

// The CPU drops offsets early once it has a good match; an equal one that is earlier in raster order must still win.
TEST_P(Match, GoodMatchesThatRepeat) {
  const Image tiles = [](std::int64_t y, std::int64_t x) { return noise(1, 256)(y % 7, x % 5); };
  const Image grainy = [&](std::int64_t y, std::int64_t x) { return tiles(y + 2, x + 1) ^ noise(2, 2)(y, x) % 2; };
  for (const BlockSearch& search : searches(on_emulator() ? 8 : 20)) {
    check_search(48, 128, grainy, tiles, search);
    check_search(
        48, 128, [&](std::int64_t y, std::int64_t x) { return tiles(y + 2, x + 1); }, tiles, search);
  }
}

TEST_P(Match, TiesGoToTheZeroOffsetAndThenToTheFirst) {
  const auto stripes = [](int phase) {
    return [=](std::int64_t /*y*/, std::int64_t x) { return (x + phase) % 2 + 1; };
  };
  for (const BlockSearch& search : searches(4)) {
    // The greatest cost that there is.
    const Elements still = check_search(
        32, 64, [](auto...) { return 255; }, [](auto...) { return 0; }, search);
    EXPECT_EQ(still, Elements(still.size(), 0));
    const Elements moved = check_search(32, 64, stripes(0), stripes(1), search);
    EXPECT_EQ(moved[moved.size() - 2], static_cast<std::uint32_t>(-4));
    EXPECT_EQ(moved.back(), static_cast<std::uint32_t>(-3));
  }
}

TEST_P(Match, ErrorsNameTheirCause) {
  const InputArray pixels(device(), DType::u8, {20, 40}, Elements(800));
  const InputArray floats(device(), DType::f16, {20, 40}, Elements(800));
  const ConstMatrixView image = pixels.matrix();
  const OutputArray offsets(device(), DType::i32, {2, 3, 2});
  const OutputArray costs(device(), DType::i32, {2, 3});
  const auto call = [&](ConstMatrixView reference, BlockSearch search) {
    return [&, reference, search] { match_blocks(image, reference, offsets.view(), costs.view(), search); };
  };
  EXPECT_TRUE(refuses(call(image, {.block = 12}), Error::Kind::value, {"block", "12"}));
  EXPECT_TRUE(refuses(call(image, {.radius = -1}), Error::Kind::value, {"radius", "-1"}));
  EXPECT_TRUE(refuses(call(image, {.block = 8}), Error::Kind::value, {"offsets", "(3, 5, 2)"}));
  EXPECT_TRUE(refuses(call(image.transposed(), {}), Error::Kind::value, {"reference", "20x40", "40x20"}));
  EXPECT_TRUE(refuses(call(floats.matrix(), {}), Error::Kind::type, {"reference", "f16"}));
  EXPECT_TRUE(offsets.untouched() && costs.untouched());
}

}  // namespace
}  // namespace halftile::test
