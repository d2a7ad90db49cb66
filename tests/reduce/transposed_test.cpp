// Whole sums of arrays whose memory is in another order than their elements.
#include <halftile/emulator.hpp>

#include "reduce/fixture.hpp"

namespace halftile::test {
namespace {

TEST_P(Reduce, TransposedMatrices) {
  for (const DType dtype : kFloats) {
    for (const std::int64_t cols :
         {2, 3, 7, 8, 12, 31, 38, 64, 100, 128, 131, 255, 256, 257, 384, 511, 513, 1000, 4097, 9000, 17001}) {
      const std::int64_t rows = std::max<std::int64_t>((on_emulator() ? 18000 : 70000) / cols + hash(3, cols) % 9, 2);
      check_view(dtype, {rows, cols}, {1, rows});
    }
  }
}

TEST_P(Reduce, TransposedViewsAtRandom) {
  for (int i = 0; i < (on_emulator() ? 24 : 200); ++i) {
    int draws = 0;
    const auto below = [&](std::int64_t limit) { return static_cast<std::int64_t>(hash(4, i, ++draws) % limit); };
    Sizes shape{2 + below(std::int64_t{2} << below(10))};
    for (std::int64_t more = below(3); more > 0; --more) shape.insert(shape.begin(), 2 + below(more == 1 ? 40 : 4));
    shape.insert(shape.begin() + below(std::ssize(shape)), 20000 / count_of(shape) + 2 + below(3));
    // The axes lie in memory in any order, and some are padded, spread, reversed or broadcast.
    std::vector<int> order;
    for (int axis = 0; axis < std::ssize(shape); ++axis)
      order.insert(order.begin() + below(std::max(axis, 1)) + std::min(axis, 1), axis);
    std::swap(order[0], order[below(std::ssize(order) - 1)]);
    Sizes strides(shape.size());
    std::int64_t stride = below(6) == 0 ? 2 : 1;
    for (const int axis : order) {
      strides[axis] = below(20) == 0 ? 0 : below(8) == 0 ? -stride : stride;
      stride = stride * shape[axis] + (below(3) == 0 ? below(5) : 0);
    }
    check_view(kFloats.at(i % 4), shape, strides, 1 + i % 3);
  }
}

// As the channels of an image are. The rows start anywhere in their leaves.
TEST_P(Reduce, TransposedMatricesOfFewRows) {
  for (const DType dtype : kFloats) {
    for (const std::int64_t rows : {2, 3, 4}) {
      check_view(dtype, {rows, 9001}, {1, rows});
      if (on_emulator()) continue;
      check_view(dtype, {rows, 40960}, {1, rows}, 3);
      check_view(dtype, {3, rows, 20011}, {rows * 20011, 1, rows}, 2);
      check_view(dtype, {rows, 20011}, {1, rows + 1});
      check_view(dtype, {rows, 3, 9001}, {1, rows * 9001 + 5, rows});
    }
  }
}

TEST_P(Reduce, StacksOfSmallTransposedMatrices) {
  for (const DType dtype : kFloats) {
    for (const Sizes& matrix :
         {Sizes{2, 2}, Sizes{3, 3}, Sizes{2, 127}, Sizes{16, 16}, Sizes{129, 2}, Sizes{3, 101}, Sizes{2, 301}}) {
      const std::int64_t size = count_of(matrix);
      check_view(dtype, {20000 / size + 1, matrix[0], matrix[1]}, {size + 1, 1, matrix[0]});
    }
  }
}

// An emulator has so few processors that these fill its largest tiles.
TEST_P(Reduce, TransposedArraysInLargeTiles) {
  check_view(DType::bf16, {61, 15001}, {1, 61});
  check_view(DType::f32, {3501, 250}, {1, 3501});
  check_view(DType::f64, {3, 150001}, {1, 3});
  check_view(DType::bf16, {13, 43, 1279}, {43 * 1279 + 2, 1, 43});
  check_view(DType::f16, {2, 130001, 2}, {2 * 130001, 1, 130001});
}

// Their leaves are longer on a GPU, to fit the limit on scratch memory.
TEST_P(Reduce, HugeTransposedArraysHaveTheBitsOfTheCpu) {
  if (on_emulator() || device() == Device{}) GTEST_SKIP() << "only for a real GPU";
  for (const std::int64_t cols : {3, 201, 1003}) {
    const std::int64_t rows = 1'000'000 / cols;
    const Elements stored = random_elements(DType::bf16, rows * cols);
    const auto sum_on = [&](Device device) {
      const InputArray memory(device, DType::bf16, {rows * cols}, stored);
      const ConstArrayView x{memory.view().data, DType::bf16, {123, rows, cols}, {0, 1, rows}, device};
      const OutputArray out(device, DType::f32, {});
      EXPECT_LE(workspace_bytes(Reduction::sum, x, out.view()), 123 * rows * cols * 2 / 100 + 1'000'000);
      sum(x, out.view());
      return out.download();
    };
    EXPECT_EQ(sum_on(device()), sum_on({}));
  }
}

// No result shows which kernel ran, but only this one passes a sum of every 8 elements through shared
// memory.
TEST_P(Reduce, AGpuTransposesInSharedMemoryWithFewBankConflicts) {
  if (!on_emulator()) GTEST_SKIP() << "only an emulator counts them";
  for (const Sizes& shape : {Sizes{64, 1024}, Sizes{64, 1023}, Sizes{20000, 3}, Sizes{1000, 64}}) {
    const emulator::Counts counts = emulator::observe([&] { check_view(DType::f32, shape, {1, shape[0]}); });
    EXPECT_GE(counts.shared_cycles, 2 * count_of(shape) / 8 / 32);
    // Three columns do not share the waves out evenly, and a wave that has two of them conflicts.
    EXPECT_LE(counts.bank_conflicts, shape[1] == 3 ? counts.shared_cycles / 8 : 0);
  }
}

// The CPU takes these in several bands of rows, bands of columns, and rounds of scratch memory.
TEST_P(Reduce, TransposedArraysInManyParts) {
  if (on_emulator()) GTEST_SKIP() << "too much work for an emulator";
  check_view(DType::f32, {1500003, 3}, {1, 1500003}, 3);
  check_view(DType::f64, {3, 150011, 5}, {150011 * 5, 1, 150011}, 2);
  check_view(DType::f64, {3, 9001, 77}, {9001 * 77, 1, 9001}, 1);
  check_view(DType::bf16, {5, 300001}, {1, 5}, 3);
  check_view(DType::f32, {1031, 1027}, {1, 1031}, 7);
}

TEST_P(Reduce, ATransposedSumAddsNothingFromTheGaps) {
  const InputArray memory(device(), DType::f16, {301, 67}, Elements(301 * 67, encode(DType::f16, 0.5)),
                          Arrangement::padded);
  ConstArrayView x = memory.view();
  std::ranges::reverse(x.shape);
  std::ranges::reverse(x.strides);
  EXPECT_EQ(whole(Reduction::sum, x), Elements{encode(DType::f32, 67 * 301 / 2.0)});
  EXPECT_EQ(whole(Reduction::mean, x), Elements{encode(DType::f16, 0.5)});
}

}  // namespace
}  // namespace halftile::test
