#include <algorithm>
#include <array>
#include <cmath>

#include "support/fixture.hpp"
#include "support/random.hpp"

namespace halftile::test {
namespace {

using enum DType;
using Kind = Error::Kind;

/// Few enough values that ties are common.
Matrix::Function<double> awkward_values(std::uint64_t seed) {
  return [seed](std::int64_t row, std::int64_t col) {
    constexpr std::array<double, 11> kValues{0.0, -0.0, 1, -1, 2, -2, 3, 0x1p-24, HUGE_VAL, -HUGE_VAL, NAN};
    return kValues[hash(seed, row, col) % kValues.size()];
  };
}

/// What is left of `weight` once each group is sorted by `importance`.
Matrix::Function<double> pruned(const Matrix::Function<double>& weight, const Matrix::Function<double>& importance,
                                std::int64_t cols) {
  return [=](std::int64_t row, std::int64_t col) {
    std::vector<std::int64_t> order = range(col / 4 * 4, std::min(col / 4 * 4 + 4, cols) - 1);
    std::ranges::stable_sort(order, [&](std::int64_t first, std::int64_t second) {
      return !std::isnan(importance(row, second)) && !(importance(row, first) <= importance(row, second));
    });
    return std::ranges::find(order, col) - order.begin() < 2 ? weight(row, col) : 0;
  };
}

Matrix::Function<double> pruned(const Matrix::Function<double>& weight, std::int64_t cols) {
  return pruned(
      weight, [=](std::int64_t row, std::int64_t col) { return std::abs(weight(row, col)); }, cols);
}

using Prune = DeviceTest;
INSTANTIATE_TEST_SUITE_P(, Prune, every_device(), testing::PrintToStringParamName());

TEST_P(Prune, KeepsTheLargestAndTheLowerColumnOnATie) {
  constexpr double kWeight[] = {1, -4, 3, 2, /**/ 5, -5, 5, 5, /**/ 9, 8, NAN, 1, /**/ 1, 2, 3};
  constexpr double kWant[] = {0, -4, 3, 0, /**/ 5, -5, 0, 0, /**/ 9, 0, NAN, 0, /**/ 0, 2, 3};
  Matrix weight(device(), f16, 1, 15);
  Matrix out(device(), f16, 1, 15);
  weight.fill([&](std::int64_t, std::int64_t col) { return kWeight[col]; });
  prune(weight.view(), out.view());
  EXPECT_EQ(out.faults([&](std::int64_t, std::int64_t col) { return kWant[col]; }), "");
}

TEST_P(Prune, AnyTypeAndWidthAlsoInPlace) {
  for (const DType dtype : {f16, bf16, f32}) {
    for (const std::int64_t cols : {0, 1, 2, 3, 4, 5, 7, 64, 1030}) {
      SCOPED_TRACE(testing::Message() << name(dtype) << " 37x" << cols);
      Matrix weight(device(), dtype, 37, cols);
      Matrix out(device(), dtype, 37, cols);
      weight.fill(awkward_values(1));
      prune(weight.view(), out.view());
      ASSERT_EQ(out.faults(pruned(awkward_values(1), cols)), "");
      prune(weight.view(), weight.view());
      ASSERT_EQ(weight.faults(pruned(awkward_values(1), cols)), "") << "in place";
    }
  }
}

TEST_P(Prune, AnyStrides) {
  for (const Spacing spacing : kOutputSpacings) {
    for (const Order order : kOrders) {
      Matrix weight(device(), bf16, 19, 30, order, spacing);
      Matrix out(device(), bf16, 19, 30, Order::col_major, spacing);
      weight.fill(awkward_values(2));
      prune(weight.view(), out.view());
      ASSERT_EQ(out.faults(pruned(awkward_values(2), 30)), "")
          << "strides " << weight.view().row_stride << " and " << weight.view().col_stride;
    }
  }
}

// Importance counts by its value, not its magnitude. One row of it can serve every row of the weight.
TEST_P(Prune, ByImportance) {
  for (const DType dtype : {f16, bf16, f32}) {
    for (const Spacing spacing : {Spacing::padded, Spacing::repeated}) {
      Matrix weight(device(), f16, 50, 43);
      Matrix importance(device(), dtype, 50, 43, Order::row_major, spacing);
      weight.fill(awkward_values(3));
      importance.fill(awkward_values(4));
      prune(weight.view(), weight.view(), importance.view());
      const auto rank = [&](std::int64_t row, std::int64_t col) { return importance.at(row, col); };
      ASSERT_EQ(weight.faults(pruned(awkward_values(3), rank, 43)), "") << name(dtype);
    }
  }
}

TEST_P(Prune, RefusesWrongArguments) {
  Matrix out(device(), f16, 8, 8);
  const Matrix weight(device(), f16, 8, 8);
  const Matrix narrow(device(), f16, 8, 4);
  const Matrix other(device(), bf16, 8, 8);
  const Matrix bytes(device(), u8, 8, 8);
  EXPECT_TRUE(refuses([&] { prune(narrow.view(), out.view()); }, Kind::value, {"out must be 8x4"}));
  EXPECT_TRUE(refuses([&] { prune(other.view(), out.view()); }, Kind::type, {"out must be bf16"}));
  EXPECT_TRUE(refuses([&] { prune(bytes.view(), bytes.view()); }, Kind::type, {"weight", "u8"}));
  EXPECT_TRUE(refuses([&] { prune(weight.view(), out.view(), narrow.view()); }, Kind::value, {"importance must be"}));
  EXPECT_TRUE(refuses([&] { prune(weight.view(), out.view(), bytes.view()); }, Kind::type, {"importance", "u8"}));
  EXPECT_TRUE(refuses([&] { prune(out.view().transposed(), out.view()); }, Kind::value, {"out overlaps weight"}));
  EXPECT_TRUE(out.untouched());
}

}  // namespace
}  // namespace halftile::test
