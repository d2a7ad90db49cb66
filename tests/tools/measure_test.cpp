// The command line and the benchmarks trust these checks, so each must be seen to fail.
#include <cmath>
#include <cstring>
#include <limits>
#include <map>
#include <string>

#include <gtest/gtest.h>

#include <halftile/kernel/element.hpp>

#include "measure/quantized.hpp"
#include "measure/random.hpp"
#include "measure/reference.hpp"
#include "measure/rotation.hpp"
#include "measure/table.hpp"
#include "measure/timing.hpp"

namespace halftile::measure {
namespace {

using kernel::load_float;
using kernel::store_float;

class Checker : public testing::TestWithParam<DType> {
 protected:
  static constexpr int kM = 130;
  static constexpr int kN = 150;
  static constexpr int kK = 300;

  /// gelu(0.5 a·b + 2 x + bias) with f32 sums, as a kernel computes it.
  [[nodiscard]] Matrix product(int depth = kK) const {
    Matrix d(GetParam(), kM, kN);
    for (int i = 0; i < kM; ++i) {
      for (int j = 0; j < kN; ++j) {
        float sum = 0;
        for (int k = 0; k < depth; ++k) sum += load_float(a_.view(), i, k) * load_float(b_.view(), k, j);
        const float x = 0.5F * sum + 2 * load_float(x_.view(), i, j) + load_float(bias_.view(), 0, j);
        store_float(d.view(), i, j, x * std::erfc(-x / std::sqrt(2.0F)) / 2);
      }
    }
    return d;
  }

  [[nodiscard]] Epilogue epilogue() const { return {x_.view(), bias_.view(), Activation::gelu, 0.5F, 2}; }
  [[nodiscard]] Reference reference(const Epilogue& terms) const { return {a_.view(), b_.view(), terms}; }
  [[nodiscard]] Verdict check(const Matrix& d) const { return reference(epilogue()).check(d.view()); }

 private:
  Matrix a_ = random_sparse(GetParam(), kM, kK, 1);
  Matrix b_ = random_normal(GetParam(), kK, kN, 2);
  Matrix x_ = random_normal(GetParam(), kM, kN, 3);
  Matrix bias_ = random_normal(GetParam(), 1, kN, 4);
};

TEST_P(Checker, PassesARightResult) {
  const Verdict verdict = check(product());
  EXPECT_TRUE(verdict.passed()) << verdict.failure;
  EXPECT_GT(verdict.relative_error, 0);
  EXPECT_LT(verdict.relative_error, unit_roundoff(GetParam()) + 1e-6);
}

TEST_P(Checker, FailsAnAllNanResult) {
  Matrix d(GetParam(), kM, kN);
  d.poison();
  EXPECT_EQ(check(d).failure, "19500 of 19500 elements are unwritten, NaN or infinite");
  EXPECT_TRUE(std::isnan(check(d).relative_error));
}

TEST_P(Checker, FindsOneNonFiniteElementAnywhere) {
  const Reference want = reference(epilogue());
  const Matrix right = product();
  for (int i = 0; i < kM; ++i) {
    Matrix d = right.to({});
    store_float(d.view(), i, i * 7 % kN, i % 2 == 0 ? std::nanf("") : -std::numeric_limits<float>::infinity());
    EXPECT_FALSE(want.check(d.view()).passed()) << i;
  }
}

TEST_P(Checker, NamesAWrongElementOnEachEdge) {
  const Matrix right = product();
  for (const auto& [row, col] : {std::pair{0, 77}, {kM - 1, 77}, {53, 0}, {53, kN - 1}}) {
    Matrix d = right.to({});
    store_float(d.view(), row, col, load_float(d.view(), row, col) * 1.02F + 0.02F);
    EXPECT_TRUE(check(d).failure.starts_with("element (" + std::to_string(row) + ", " + std::to_string(col) + ")"));
  }
}

TEST_P(Checker, FailsADroppedTermOrAnotherEpilogue) {
  EXPECT_FALSE(check(product(kK - 1)).passed());
  const Matrix d = product();
  std::vector<Epilogue> others(4, epilogue());
  others[0].bias.reset();
  others[1].beta = 0;
  others[2].alpha = 0.51F;
  others[3].activation = Activation::silu;
  for (const Epilogue& other : others) EXPECT_FALSE(reference(other).check(d.view()).passed());
}

INSTANTIATE_TEST_SUITE_P(Measure, Checker, testing::Values(DType::f16, DType::bf16, DType::f32),
                         [](const auto& type) { return std::string(name(type.param)); });

TEST(Measure, CheckerSamplesEveryTile) {
  constexpr std::int64_t kSide = 1024;
  const float one = 1;
  const ConstMatrixView ones{&one, DType::f32, kSide, 1, 0, 0};
  const Reference reference(ones, ones.transposed());
  std::vector<float> d(kSide * kSide, 1);
  const MatrixView view{d.data(), DType::f32, kSide, kSide};
  ASSERT_TRUE(reference.check(view).passed());
  for (std::int64_t tile = 0; tile < 16; ++tile) {
    std::fill(d.begin(), d.end(), 1);
    for (int i = 0; i < 64 * 64; ++i) store_float(view, tile * 64 + i / 64, tile * 5 % 16 * 64 + i % 64, 0);
    EXPECT_FALSE(reference.check(view).passed()) << tile;
  }
}

TEST(Measure, CheckerTakesEmptySides) {
  const float bias = 3;
  const Reference no_depth({.rows = 1}, {.cols = 1}, {.bias = ConstMatrixView{&bias, DType::f32, 1, 1}});
  const float zero = 0;
  EXPECT_TRUE(no_depth.check({&bias, DType::f32, 1, 1}).passed());
  EXPECT_FALSE(no_depth.check({&zero, DType::f32, 1, 1}).passed());
  EXPECT_TRUE(Reference({}, {.cols = 5}).check({.cols = 5}).passed());
}

TEST(Measure, CheckerAllowsRoundedWeightsButNoWrongScale) {
  constexpr std::int64_t kDepth = 4096;
  Quantized weight = random_quantized(usual_format(DType::int4, DType::f32), 16, kDepth, 1);
  const Matrix x = random_normal(DType::bf16, kDepth, 8, 2);
  const Matrix exact = dequantized(weight);
  const auto product = [&] {
    Matrix rounded(DType::bf16, 16, kDepth);
    dequantize(weight, rounded.view());
    Matrix y(DType::f32, 16, 8);
    matmul(rounded.view(), x.view(), y.view());
    return y;
  };
  const Reference reference(exact.view(), x.view(), {}, product_error(DType::bf16, kDepth, {}));
  EXPECT_TRUE(reference.check(product().view()).passed());
  EXPECT_FALSE(Reference(exact.view(), x.view()).check(product().view()).passed());
  store_float(weight.view().scales, 0, 5, 0);
  EXPECT_FALSE(reference.check(product().view()).passed());
}

TEST(Measure, RotationHoldsAQuantizedWeight) {
  const QuantizedMatrix weight = prepack(random_quantized(usual_format(DType::fp8, DType::f16, true), 9, 40, 1));
  const Rotation rotation(weight);
  const QuantizedMatrixView last = rotation.quantized(rotation.copies() - 1).value_or(QuantizedMatrixView{});
  ASSERT_EQ(last.data, rotation.data(rotation.copies() - 1));
  EXPECT_TRUE(last.format.sparse);
  EXPECT_EQ(std::memcmp(last.data, QuantizedMatrixView(weight).data, weight.nbytes()), 0);
}

TEST(Measure, RandomDataIsNormalAndSeeded) {
  const Matrix data = random_normal(DType::f32, 300, 301, 7, 2);
  double sum = 0;
  double squares = 0;
  for (int i = 0; i < 300 * 301; ++i) {
    const double value = load_float(data.view(), i / 301, i % 301);
    sum += value;
    squares += value * value;
  }
  EXPECT_NEAR(sum / (300 * 301), 0, 0.03);
  EXPECT_NEAR(std::sqrt(squares / (300 * 301)), 2, 0.05);
  const auto same_as_seed = [&](int seed) {
    return std::memcmp(data.view().data, random_normal(DType::f32, 300, 301, seed, 2).view().data,
                       data.bytes().size()) == 0;
  };
  EXPECT_TRUE(same_as_seed(7));
  EXPECT_FALSE(same_as_seed(8));
}

TEST(Measure, RandomSparseUsesAllSixPatternsAndNoOther) {
  const Matrix data = random_sparse(DType::bf16, 6000, 4, 1);
  std::map<std::string, int> counts;
  for (int row = 0; row < 6000; ++row) {
    std::string pattern;
    for (int col = 0; col < 4; ++col) pattern += load_float(data.view(), row, col) == 0 ? '.' : 'x';
    ++counts[pattern];
  }
  for (const char* pattern : {"xx..", "x.x.", "x..x", ".xx.", ".x.x", "..xx"}) EXPECT_NEAR(counts[pattern], 1000, 120);
  EXPECT_EQ(counts.size(), 6);
}

TEST(Measure, RotationHoldsDistinctEqualCopies) {
  const Matrix weight = random_normal(DType::f16, 33, 7, 1);
  const Rotation rotation(weight, {});
  ASSERT_EQ(rotation.copies(), 1024);
  for (int copy = 1; copy < rotation.copies(); ++copy) {
    const void* const data = std::get<ConstMatrixView>(rotation.operand(copy)).data;
    EXPECT_GE(data, rotation.data(copy - 1) + weight.bytes().size());
    EXPECT_EQ(std::memcmp(data, weight.view().data, weight.bytes().size()), 0);
  }
}

TEST(Measure, TimingAlternatesTheOrderAndRotatesTheCopies) {
  std::string log;
  const auto logger = [&](char first) {
    return [&log, first](int copy, void*) { log += static_cast<char>(first + copy); };
  };
  const std::vector<Job> jobs{{logger('a'), 3}, {logger('X'), 1}};
  EXPECT_EQ(time_interleaved({}, jobs, {.seconds = 0, .rounds = 3}).size(), 2);
  EXPECT_EQ(log, "aXbXXcaX");  // A warm-up, then three rounds.
}

TEST(Measure, TableAlignsByCharacters) {
  const Table table({{"name", Table::Align::left}, {"µs"}});
  EXPECT_EQ(table.render({{"a", fixed(12.34, 1)}, {"longer", "5"}}), "name      µs\na       12.3\nlonger     5\n");
}

}  // namespace
}  // namespace halftile::measure
