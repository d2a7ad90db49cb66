// Quantised products whose answers are known by hand. Each is a kind of fault that other libraries have had.
#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include <halftile/timing.hpp>

#include "core/problem.hpp"
#include "quantized/fixture.hpp"
#include "support/floats.hpp"
#include "support/random.hpp"

namespace halftile::test {
namespace {

using enum DType;

constexpr Granularity kByRow = Granularity::row();
constexpr Granularity kByTensor = Granularity::tensor();

Matrix floats_of(Device device, DType dtype, std::int64_t rows, std::int64_t cols,
                 const Matrix::Function<double>& value) {
  Matrix matrix(device, dtype, rows, cols);
  matrix.fill(value);
  return matrix;
}

class QuantizedAnswers : public QuantizedTest {
 protected:
  /// Says what is wrong with a layer's result; empty if nothing is.
  static std::string faults(const Activations& x, const QuantizedMatrix& weight, const Matrix::Function<double>& want,
                            DType dtype = f32, const Epilogue& epilogue = {}) {
    const auto* codes = std::get_if<QuantizedView>(&x);
    Matrix y(device(), dtype, (codes != nullptr ? codes->codes : std::get<ConstMatrixView>(x)).rows, weight.rows());
    linear(x, weight, y.view(), epilogue, context());
    const std::string text = y.faults(want);
    if (text.empty()) return "";
    return text + describe(weight.format()) + " on " +
           kernel_name(Operation::linear, weight, x, y.view(), epilogue, context());
  }

  /// The value in the places that a weight of this kind keeps.
  static Matrix::Function<double> kept(double value, double zero = 0) {
    return [=](std::int64_t, std::int64_t col) { return kind().sparse && col % 4 >= 2 ? zero : value; };
  }
  static bool affords_a_long_k() {
#if defined(__SANITIZE_ADDRESS__)
    return !on_emulator();
#else
    return true;
#endif
  }
  static double kept_share() { return kind().sparse ? 0.5 : 1; }
};

INSTANTIATE_TEST_SUITE_P(, QuantizedAnswers, every_kernel(), testing::PrintToStringParamName());

TEST_P(QuantizedAnswers, AZeroBlock) {
  const Matrix x = floats_of(device(), f16, 2, 128, [](std::int64_t row, std::int64_t) { return row; });
  const Matrix ones = floats_of(device(), f16, 1, 128, constant(1));
  const Matrix bias = floats_of(device(), f16, 1, 1, constant(1));
  EXPECT_EQ(faults(quantize(x.view(), {fp8}), prepack(quantize(ones.view(), {fp8})),
                   [](std::int64_t row, std::int64_t) { return row == 0 ? 1 : 129; }, f16, {.bias = bias.view()}),
            "");
}

TEST_P(QuantizedAnswers, AShortLastBlock) {
  QuantizedArrays weight(device(), 3, 192, {fp8, {128, 128}});
  QuantizedArrays x(device(), 2, 192, {fp8, Granularity::group(128)});
  weight.fill(constant(1), {1, 0.5});
  x.fill(constant(1), {1, 1});
  EXPECT_EQ(faults(x.view(), prepack(weight.view()), constant(160)), "");
  EXPECT_EQ(faults(floats_of(device(), f16, 2, 192, constant(1)).view(), prepack(weight.view()), constant(160)), "");
}

TEST_P(QuantizedAnswers, AnInputZeroPoint) {
  QuantizedArrays weight(device(), 1, 2, {int8});
  QuantizedArrays x(device(), 1, 2, {.dtype = int8, .zero_points = true});
  weight.fill([](std::int64_t, std::int64_t col) { return 2 + 2 * col; });
  x.fill([](std::int64_t, std::int64_t col) { return 5 + 2 * col; }, {0.5}, {3});
  for (const bool sparse : {false, true}) EXPECT_EQ(faults(x.view(), prepack(weight.view(), sparse), constant(10)), "");
}

TEST_P(QuantizedAnswers, AnExtremeZeroPoint) {
  QuantizedArrays weight(device(), 1, 128, {int4, Granularity::group(128), f16, true});
  weight.fill(constant(-5), {0.5}, {-8});
  for (const DType dtype : {f16, bf16}) {
    const Matrix x = floats_of(device(), dtype, 1, 128, constant(1));
    EXPECT_EQ(faults(x.view(), prepack(weight.view()), constant(192), dtype), "");
  }
}

TEST_P(QuantizedAnswers, EveryPathAgrees) {
  QuantizedArrays weight(device(), 2, 48, {int4, Granularity::group(32), f16, true});
  weight.fill(constant(5), {1, 2}, {1, 3});
  for (const std::int64_t tokens : {1, 2, 300}) {
    const Matrix x = floats_of(device(), f16, tokens, 48, constant(1));
    EXPECT_EQ(faults(x.view(), prepack(weight.view()), constant(192), f16), "");
  }
}

TEST_P(QuantizedAnswers, ATinyScaleIsNotFlushed) {
  const Matrix x = floats_of(device(), f16, 2, 64, constant(1e4));
  for (const DType dtype : {int4, int8, fp8}) {
    QuantizedArrays weight(device(), 2, 64, {dtype});
    weight.fill(constant(1), {1e-9});
    Matrix y(device(), f32, 2, 2);
    linear(x.view(), prepack(weight.view()), y.view(), {}, context());
    constexpr double kWant = 64e-5;
    const auto is_right = [&](std::int64_t row, std::int64_t col) {
      return std::abs(y.at(row, col) - kWant) <= 0x1p-21 * kWant;  // A row's scale is applied in f32.
    };
    EXPECT_EQ(y.faults(is_right, constant(kWant)), "") << name(dtype);
  }
}

// 0x80 is NaN in gfx942's own fp8.
TEST_P(QuantizedAnswers, NegativeZeroIsZero) {
  const auto one_in_four = [](std::int64_t, std::int64_t col) { return col % 4 == 1 ? 1 : -0.0; };
  QuantizedArrays codes(device(), 2, 64, {fp8});
  codes.fill(one_in_four);
  EXPECT_TRUE(prepack(codes.view()).sparse());
  for (const bool sparse : {false, true}) {
    const QuantizedMatrix weight = prepack(codes.view(), sparse);
    EXPECT_EQ(faults(codes.view(), weight, constant(16)), "");
    EXPECT_EQ(faults(floats_of(device(), bf16, 2, 64, constant(1)).view(), weight, constant(16)), "");
  }
}

using QuantizedInt8Answers = QuantizedAnswers;
INSTANTIATE_TEST_SUITE_P(, QuantizedInt8Answers, with_kinds(listed(every_kernel()), int8),
                         testing::PrintToStringParamName());

TEST_P(QuantizedInt8Answers, TheLowestCodesDoNotSaturate) {
  QuantizedArrays weight(device(), 3, 64, {int8});
  weight.fill(kept(-128));
  for (const std::int64_t tokens : {1, 20}) {
    QuantizedArrays x(device(), tokens, 64, {int8});
    for (const double code : {-128, 127}) {
      x.fill(constant(code));
      for (const DType dtype : {i32, f32}) {
        EXPECT_EQ(faults(x.view(), prepack(weight.view()), constant(-128 * code * 64 * kept_share()), dtype), "");
      }
    }
  }
}

// With zero points, the longest K that i32 takes comes within 1% of overflow. The odd sum needs all 31 bits.
TEST_P(QuantizedInt8Answers, TheLargestSumsAreExact) {
  if (!affords_a_long_k()) GTEST_SKIP() << "too much work for an emulator under a sanitizer";
  constexpr std::int64_t kDepth = detail::kMaxInt8Depth;
  QuantizedArrays weight(device(), 1, kDepth, {int8});
  QuantizedArrays x(device(), 1, kDepth, {.dtype = int8, .zero_points = true});
  weight.fill([](std::int64_t row, std::int64_t col) { return col == 0 ? -127 : kept(-128)(row, col); });
  x.fill(constant(-128), {1}, {127});
  EXPECT_EQ(faults(x.view(), prepack(weight.view()), constant(255 * (128 * kDepth * kept_share() - 1)), i32), "");
}

TEST_P(QuantizedInt8Answers, SumsPast32BitsAreSplit) {
  if (!affords_a_long_k()) GTEST_SKIP() << "too much work for an emulator under a sanitizer";
  const std::int64_t depth = kind().sparse ? 135'168 : 67'584;
  QuantizedArrays weight(device(), 1, depth, {int8});
  QuantizedArrays x(device(), 1, depth, {.dtype = int8, .zero_points = true});
  weight.fill(kept(-128));
  x.fill(constant(-128), {1}, {127});
  const QuantizedMatrix packed = prepack(weight.view());
  EXPECT_EQ(faults(x.view(), packed, constant(255.0 * 128 * 67'584)), "");
  if (on_emulator()) return;
  // The codes' own sums overflow only at twice that depth.
  QuantizedArrays long_weight(device(), 2, 2 * depth, {int8});
  QuantizedArrays long_x(device(), 9, 2 * depth, {int8});
  long_weight.fill(kept(-128));
  long_x.fill(constant(-128));
  EXPECT_EQ(faults(long_x.view(), prepack(long_weight.view()), constant(128.0 * 128 * 135'168)), "");
}

using QuantizedFp8Answers = QuantizedAnswers;
INSTANTIATE_TEST_SUITE_P(, QuantizedFp8Answers, with_kinds(listed(every_kernel()), fp8),
                         testing::PrintToStringParamName());

TEST_P(QuantizedFp8Answers, EveryCodeOfTheTokens) {
  QuantizedArrays weight(device(), 64, 64, {fp8});
  QuantizedArrays x(device(), 4, 64, {fp8});
  weight.fill([](std::int64_t row, std::int64_t col) { return row == col ? 1 : 0; });
  x.fill(
      [](std::int64_t row, std::int64_t col) { return col == 63 && row % 2 == 1 ? 0 : decode(fp8, 64 * row + col); });
  const auto same = [&](std::int64_t row, std::int64_t col) { return x.value(row, col); };
  EXPECT_EQ(faults(x.view(), prepack(weight.view(), kind().sparse), same), "");
}

double half_normal(std::uint64_t seed, std::int64_t row, std::int64_t col) {
  const double radius = std::sqrt(-2 * std::log(1 - uniform(hash(seed, row, col))));
  return radius * std::cos(std::numbers::pi / 2 * uniform(hash(~seed, row, col)));
}

// Truncation costs most if all terms have one sign.
TEST_P(QuantizedFp8Answers, SumsDoNotDrift) {
  if (!affords_a_long_k()) GTEST_SKIP() << "too much work for an emulator under a sanitizer";
  constexpr std::int64_t kDepth = 14'336;
  for (const std::int64_t side : on_gpu() ? std::vector<std::int64_t>{8, 136} : std::vector<std::int64_t>{2}) {
    QuantizedArrays weight(device(), side, kDepth, {fp8});
    QuantizedArrays x(device(), side, kDepth, {fp8});
    weight.fill([](std::int64_t row, std::int64_t k) { return 100 * half_normal(1, row % 8, k) * kept(1)(row, k); });
    x.fill([](std::int64_t row, std::int64_t k) { return 100 * half_normal(2, row % 8, k); });
    std::array<std::array<double, 8>, 8> sums{};
    for (std::int64_t i = 0; i < std::min<std::int64_t>(side, 8); ++i) {
      for (std::int64_t j = 0; j < std::min<std::int64_t>(side, 8); ++j) {
        for (std::int64_t k = 0; k < kDepth; ++k) sums.at(i).at(j) += x.codes.at(i, k) * weight.codes.at(j, k);
      }
    }
    const auto want = [&](std::int64_t token, std::int64_t out) { return sums.at(token % 8).at(out % 8); };
    const QuantizedMatrix packed = prepack(weight.view());
    for (const bool fast : {false, true}) {
      const Context call{.kernel = GetParam().kernel, .fast_accumulation = fast};
      const double bound = fast && has_narrow_fp8_sums(device()) ? kDepth * kept_share() * 0x1p-15 : 1e-3;
      Matrix y(device(), f32, side, side);
      linear(x.view(), packed, y.view(), {}, call);
      const auto is_right = [&](std::int64_t token, std::int64_t out) {
        return std::abs(y.at(token, out) - want(token, out)) <= bound * want(token, out);
      };
      EXPECT_EQ(y.faults(is_right, want), "") << (fast ? "fast, on " : "promoted, on ")
                                              << kernel_name(Operation::linear, packed, x.view(), y.view(), {}, call);
    }
  }
}

/// A layer as a model runs it: one call quantises the tokens without waiting, and the next multiplies.
class QuantizedLayer : public QuantizedAnswers {
 protected:
  static constexpr std::int64_t kOut = 40;
  static constexpr std::int64_t kIn = 200;
  static constexpr std::int64_t kTokens = 6;

  /// Each token is a power of two times codes that reach the largest in every group, so quantising it loses nothing.
  static double token_value(std::uint64_t seed, std::int64_t token, std::int64_t k, bool same_scale) {
    const double largest = kind().weight == fp8 ? 448 : 127;
    const double code = k % 128 == 2 ? largest : small_integer(hash(seed, token, k));
    return std::ldexp(code, static_cast<int>(seed) - 4 - (same_scale ? 0 : static_cast<int>(token % 3)));
  }
};

Targets int8_and_fp8_layers() {
  std::vector<Target> targets = listed(with_kinds(listed(every_kernel()), int8));
  for (const Target& target : with_kinds(listed(every_kernel()), fp8)) targets.push_back(target);
  return testing::ValuesIn(targets);
}

INSTANTIATE_TEST_SUITE_P(, QuantizedLayer, int8_and_fp8_layers(), testing::PrintToStringParamName());

TEST_P(QuantizedLayer, IsReplayedAndANaNSpoilsOneToken) {
  const DType dtype = kind().weight;
  QuantizedArrays codes(device(), kOut, kIn, {dtype});
  codes.fill(
      [](std::int64_t row, std::int64_t k) { return k == 0 ? 1 : kept(small_integer(hash(9, row, k)))(row, k); });
  const QuantizedMatrix weight = prepack(codes.view());
  for (const auto [granularity, zero_points] : token_blocks(dtype)) {
    if (zero_points) continue;
    const bool is_shared = granularity == kByTensor;
    Matrix x = floats_of(device(), f16, kTokens, kIn, constant(1));
    Matrix y(device(), f32, kTokens, kOut);
    const QuantizedArrays tokens(device(), kTokens, kIn, {dtype, granularity});
    const Matrix row_scales(device(), f32, kTokens, 1);
    QuantizeOptions options{.check_finite = false};
    QuantizedView multiplied = tokens.view();
    if (is_shared && dtype == int8) {
      options.row_scales = row_scales.view();
      multiplied = {tokens.codes.view(), row_scales.view(), {}, kByRow};
    }
    const RawMemory workspace(device(),
                              std::max(quantize_workspace_bytes(x.view(), tokens.view(), options),
                                       workspace_bytes(Operation::linear, weight, multiplied, y.view(), {}, context())),
                              0);
    const auto layer = [&](void* stream) {
      const Context call{.stream = stream, .workspace = workspace.span(), .kernel = GetParam().kernel};
      quantize_into(x.view(), tokens.view(), options, call);
      linear(multiplied, weight, y.view(), {}, call);
    };
    layer(nullptr);  // A graph cannot load a kernel.
    synchronize(device());
    const Replay replay = record_calls(device(), layer);
    for (const std::int64_t spoiled : {1, 4}) {
      x.fill([&](std::int64_t token, std::int64_t k) {
        return token == spoiled && k == 0 ? (spoiled == 1 ? NAN : HUGE_VAL) : token_value(spoiled, token, k, is_shared);
      });
      y.poison();
      replay(on_gpu() ? 3 : 1);
      const auto want = [&](std::int64_t token, std::int64_t out) {
        double sum = token == spoiled ? NAN : 0;
        for (std::int64_t k = 0; k < kIn; ++k) sum += x.at(token, k) * codes.value(out, k);
        return sum;
      };
      EXPECT_EQ(y.faults(want), "") << describe(QuantizedFormat{dtype, granularity}) << " on "
                                    << kernel_name(Operation::linear, weight, multiplied, y.view(), {}, context());
    }
  }
}

}  // namespace
}  // namespace halftile::test
