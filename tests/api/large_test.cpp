// Products that outgrow a cache, a wave of thread blocks, or 32 bits.
#include "api/find_backend.hpp"
#include "support/fixture.hpp"
#include "support/random.hpp"

namespace halftile::test {
namespace {

using Large = DeviceTest;
INSTANTIATE_TEST_SUITE_P(, Large, every_dense_kernel(), testing::PrintToStringParamName());

TEST_P(Large, SeveralCacheBlocksAlongEachSide) {
  check(Cases()
            .shapes({{530, 600, 1100}, {4200, 3, 1100}, {40, 4200, 300}, {4200, 70, 300}})
            .each_call()
            .any(&Case::types, types())
            .any_exact_epilogue());
}

// 132 persistent blocks take three tiles of 256 x 256 each. An odd number of K steps carries the pipeline's phase from
// one tile into the next.
TEST_P(Large, SeveralTilesForEveryBlock) {
  if (!on_gpu()) GTEST_SKIP() << "only a GPU has persistent blocks";
  check(Cases()
            .shapes({{5400, 4900, 440}, {33'000, 520, 64}})
            .each_call()
            .any(&Case::types, {{DType::f16}, {DType::bf16}})
            .any_exact_epilogue());
}

// Kernels choose their tiles by how they fill the GPU, so only a weight of real size reaches most of them.
TEST_P(Large, LayersAtManyTokenCounts) {
  if (!on_gpu()) GTEST_SKIP() << "only a GPU chooses tiles by the number of blocks";
  check(Cases()
            .each(&Case::n, {1, 8, 13, 24, 40, 56, 64, 72, 100, 128, 152, 176, 200, 232, 256, 300, 400, 512, 700, 1024})
            .each(&Case::m, {2304, 4096, 14'336})
            .any(&Case::sparse, {false, true, true})
            .any(&Case::k, {192, 328})
            .any(&Case::types, types())
            .any_exact_epilogue());
  check(Cases()
            .shapes({{4096, 16, 4096}, {1024, 1, 14'336}, {1024, 250, 8192}, {2048, 2048, 2040}})
            .each(&Case::sparse, {false, true})
            .each(&Case::data, {Data::uniform}));
}

TEST_P(Large, OffsetsPast32Bits) {
  const Cases base = Cases().shapes({{72, 9, 72}, {72, 136, 72}}).each(&Case::sparse, {false, true});
  for (const auto operand : {&Case::a_spacing, &Case::b_spacing, &Case::d_spacing, &Case::addend_spacing}) {
    check(Cases(base).each(&Case::addend, {Addend::separate}).each(operand, {Spacing::far}));
  }
}

/// More than 2^31 elements take seconds on a CPU, so there only the default kernel runs.
class LargeCount : public DeviceTest {
 protected:
  static constexpr std::int64_t kRows = 65'600;
  static constexpr std::int64_t kCols = 32'776;

  void SetUp() override {
    DeviceTest::SetUp();
    if (on_emulator()) GTEST_SKIP() << "too much work for an emulator";
  }

  static Matrix integers(std::int64_t rows, std::int64_t cols) {
    Matrix matrix(device(), DType::bf16, rows, cols);
    matrix.fill(
        [](std::int64_t row, std::int64_t col) { return is_kept(1, row, col) ? small_integer(hash(1, row, col)) : 0; });
    return matrix;
  }
};

Targets gpu_kernels_and_default_cpu() {
  std::vector<Target> targets{{}};
  for (const Target& target : every_kernel()) {
    if (target.device != Device{}) targets.push_back(target);
  }
  return testing::ValuesIn(targets);
}

INSTANTIATE_TEST_SUITE_P(, LargeCount, gpu_kernels_and_default_cpu(), testing::PrintToStringParamName());

TEST_P(LargeCount, OfResults) {
  constexpr std::int64_t kDepth = 8;
  constexpr std::int64_t kLastRows = 100;  // They start before element 2^31.
  const Matrix x = integers(kRows, kDepth);
  const Matrix weight = integers(kCols, kDepth);
  const SparseMatrix sparse = compress(weight.view());
  Buffer y(2 * kRows * kCols, device());
  std::byte* const tail_of_y = y.data() + 2 * (kRows - kLastRows) * kCols;
  const detail::Runtime& runtime = *detail::backend(device()).runtime;

  for (const Operand& operand : {Operand(weight.view()), Operand(sparse)}) {
    Matrix tail(device(), DType::bf16, kLastRows, kCols, Order::row_major, Spacing::bare);
    runtime.copy(tail_of_y, tail.view().data, tail.bytes().size(), nullptr);
    linear(x.view(), operand,
           {.data = y.data(), .dtype = DType::bf16, .rows = kRows, .cols = kCols, .device = device()}, {}, context());
    runtime.copy(tail.view().data, tail_of_y, tail.bytes().size(), nullptr);
    const auto want = [&](std::int64_t row, std::int64_t col) {
      double sum = 0;
      for (std::int64_t k = 0; k < kDepth; ++k) sum += x.at(kRows - kLastRows + row, k) * weight.at(col, k);
      return sum;
    };
    EXPECT_EQ(tail.faults(want), "") << (operand.index() == 0 ? "dense" : "sparse");
  }
}

// The rows of the weight are windows on one long row, so only its packed form takes memory. On a GPU that passes 2^32
// bytes too.
TEST_P(LargeCount, OfWeights) {
  constexpr std::int64_t kShift = 8;
  const std::int64_t rows = on_gpu() ? 2 * kRows : kRows;
  const Matrix line = integers(1, kShift * rows + kCols);
  const ConstMatrixView weight{line.view().data, DType::bf16, rows, kCols, kShift, 1, device()};
  const SparseMatrix sparse = compress(weight);
  Matrix x(device(), DType::bf16, 1, kCols);
  x.fill([](std::int64_t, std::int64_t k) { return k % 4095 == 0 || k == kCols - 1 ? 1 : 0; });
  const auto want = [&](std::int64_t, std::int64_t row) {
    double sum = line.at(0, kShift * row + kCols - 1);
    for (std::int64_t k = 0; k < kCols; k += 4095) sum += line.at(0, kShift * row + k);
    return sum;
  };

  for (const Operand& operand : {Operand(weight), Operand(sparse)}) {
    Matrix y(device(), DType::bf16, 1, rows);
    linear(x.view(), operand, y.view(), {}, context());
    EXPECT_EQ(y.faults(want), "") << (operand.index() == 0 ? "dense" : "sparse");
  }
}

}  // namespace
}  // namespace halftile::test
