#include <set>
#include <utility>
#include <vector>

#include <gtest/gtest.h>

#include <halftile/kernel/tile_order.hpp>

namespace halftile::kernel {
namespace {

TEST(SnakeOrder, WalksItsBandsToAndFro) {
  const SnakeOrder order(4, 5, true, 3);
  std::vector<int> index_of_tile(order.size());
  for (int index = 0; index < order.size(); ++index)
    index_of_tile.at(order.at(index).row * 5 + order.at(index).col) = index;
  EXPECT_EQ(index_of_tile, (std::vector{0, 3, 6, 9, 12, 1, 4, 7, 10, 13, 2, 5, 8, 11, 14, 19, 18, 17, 16, 15}));
}

bool visits_every_tile_once(const SnakeOrder& order, int rows, int cols) {
  std::set<std::pair<int, int>> seen;
  for (int index = 0; index < order.size(); ++index) {
    const auto [row, col] = order.at(index);
    if (row < 0 || row >= rows || col < 0 || col >= cols || !seen.emplace(row, col).second) return false;
  }
  return std::ssize(seen) == rows * cols;
}

TEST(SnakeOrder, VisitsEveryTileOnce) {
  for (const int rows : {1, 2, 7, 16, 33}) {
    for (const int cols : {1, 3, 8, 29}) {
      for (const int band : {1, 2, 3, 8, 40}) {
        EXPECT_TRUE(visits_every_tile_once({rows, cols, false, band}, rows, cols))
            << rows << ' ' << cols << ' ' << band;
        EXPECT_TRUE(visits_every_tile_once({rows, cols, true, band}, rows, cols)) << rows << ' ' << cols << ' ' << band;
      }
    }
  }
}

// A factor that is too small fails first at a multiple, and one that is too large just below the last.
TEST(Divisor, IsExactUpToTheLargestInt) {
  constexpr unsigned kLargest = 0x7fff'ffff;
  for (unsigned value = 1; value <= kLargest; value += 1 + value / 97) {
    const detail::Divisor divisor(value);
    const unsigned last_multiple = kLargest / value * value;
    for (const unsigned n : {0U, value - 1, value, last_multiple - 1, last_multiple, kLargest}) {
      ASSERT_EQ(divisor.quotient(n), n / value) << n << " / " << value;
      ASSERT_EQ(divisor.remainder(n), n % value) << n << " % " << value;
    }
  }
}

}  // namespace
}  // namespace halftile::kernel
