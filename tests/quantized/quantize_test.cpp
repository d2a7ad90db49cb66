// From floats to plain arrays of codes, and back. Every device is held to one reference, and so to the same bits.
#include <algorithm>
#include <array>
#include <cmath>

#include "core/fail.hpp"
#include "quantized/fixture.hpp"
#include "support/floats.hpp"
#include "support/random.hpp"

namespace halftile::test {
namespace {

using enum DType;

const std::vector<DType> kCodeTypes{int4, int8, fp8};

double in_f32(double value) { return round_to(f32, value); }
double largest_of(DType dtype) { return dtype == fp8 ? 448 : dtype == int8 ? 127 : 7; }

/// The nearest scale of its type; but a subnormal f16 is rounded up, and none is below f32's normal numbers.
double stored_scale(double scale, DType dtype) {
  scale = std::max(scale, 0x1p-126);
  return dtype == f16 && scale < 0x1p-14 ? std::ceil(scale * 0x1p24) * 0x1p-24 : round_to(dtype, scale);
}

struct BlockScale {
  double factor = 1;
  double zero_point = 0;
};

BlockScale scale_of_block(const Matrix& values, const QuantizedFormat& format, std::int64_t i, std::int64_t j) {
  const MatrixView view = values.view();
  const std::int64_t height = format.granularity.rows == 0 ? view.rows : format.granularity.rows;
  const std::int64_t width = format.granularity.cols == 0 ? view.cols : format.granularity.cols;
  double low = 0;
  double high = 0;
  for (std::int64_t row = i * height; row < std::min((i + 1) * height, view.rows); ++row) {
    for (std::int64_t col = j * width; col < std::min((j + 1) * width, view.cols); ++col) {
      const double value = values.at(row, col);
      if (!std::isfinite(value) && height == 1) return {NAN};
      if (!std::isfinite(value)) continue;
      low = std::min(low, value);
      high = std::max(high, value);
    }
  }
  if (low == high) return {};
  const double largest = largest_of(format.dtype);
  if (!format.zero_points) return {stored_scale(in_f32(std::max(high, -low) / largest), format.scale_dtype)};
  const double steps = 2 * largest + 1;
  const double factor = stored_scale(in_f32(in_f32(high / steps) - in_f32(low / steps)), format.scale_dtype);
  return {factor, std::min(std::rint(in_f32(-low / factor)) - largest - 1, largest)};
}

void encode_with_its_scales(const Matrix& values, QuantizedArrays& want) {
  const bool is_fp8 = want.codes.view().dtype == fp8;
  want.codes.fill([&](std::int64_t row, std::int64_t col) {
    const double value = values.at(row, col);
    const double ratio = std::isfinite(value) ? in_f32(value / want.scales.factor_at(row, col)) : NAN;
    return is_fp8 ? ratio : (std::isnan(ratio) ? 0 : std::rint(ratio)) + want.scales.zero_point_at(row, col);
  });
}

/// What `quantize` should give, on the host.
QuantizedArrays reference_codes(const Matrix& values, const QuantizedFormat& format) {
  QuantizedArrays want({}, values.view().rows, values.view().cols, format);
  want.scales.factors.fill([&](std::int64_t i, std::int64_t j) { return scale_of_block(values, format, i, j).factor; });
  if (auto& zero_points = want.scales.zero_points) {
    zero_points->fill([&](std::int64_t i, std::int64_t j) { return scale_of_block(values, format, i, j).zero_point; });
  }
  encode_with_its_scales(values, want);
  return want;
}

class QuantizedValues : public DeviceTest {
 protected:
  /// Rows have different ranges: some have one sign, and some are zero in their first 64 columns.
  static Matrix random_values(DType dtype, std::int64_t rows, std::int64_t cols, std::uint64_t seed,
                              Order order = Order::row_major, Spacing spacing = Spacing::padded) {
    Matrix values(device(), dtype, rows, cols, order, spacing);
    values.fill([&](std::int64_t row, std::int64_t col) {
      if (row % 5 == 3 && col < 64) return col % 2 == 0 ? 0.0 : -0.0;
      const double offset = row % 5 == 1 ? 0 : row % 5 == 2 ? 1 : 0.4;
      return std::ldexp(uniform(hash(seed, row, col)) - offset, static_cast<int>(hash(seed, row) % 9) - 4);
    });
    return values;
  }

  static Matrix row_of(const std::vector<double>& list) {
    Matrix values(device(), f32, 1, std::ssize(list));
    values.fill([&](std::int64_t, std::int64_t col) { return list[col]; });
    return values;
  }

  /// Quantises with a guarded workspace, and compares with the reference.
  static std::string faults(const Matrix& values, const QuantizedFormat& format, const QuantizeOptions& options = {},
                            Order order = Order::row_major, Spacing spacing = Spacing::padded) {
    const MatrixView view = values.view();
    QuantizedArrays got(device(), view.rows, view.cols, format, order, spacing);
    const RawMemory workspace(device(), quantize_workspace_bytes(view, got.view(), options), 1);
    quantize_into(view, got.view(), options, {.workspace = workspace.span()});
    std::string text = got.faults(reference_codes(values, format));
    if (!workspace.guards_intact()) text += "Writes outside the workspace. ";
    if (text.empty()) return text;
    return detail::concat(text, view.rows, "x", view.cols, " ", name(view.dtype), "[", view.row_stride, ",",
                          view.col_stride, "] to ", describe(format));
  }

  static std::string faults_with_scale_1(DType dtype, const std::vector<double>& values,
                                         const std::vector<double>& codes) {
    QuantizedArrays got(device(), 1, std::ssize(values), {dtype});
    got.scales.factors.fill(constant(1));
    quantize_into(row_of(values).view(), got.view(), {.given_scales = true});
    return got.codes.faults([&](std::int64_t, std::int64_t col) { return codes[col]; });
  }
};

INSTANTIATE_TEST_SUITE_P(, QuantizedValues, every_device(), testing::PrintToStringParamName());

TEST(QuantizedReference, DecodesE4m3AsOcpDefinesIt) {
  const std::vector<std::pair<std::uint32_t, double>> known{
      {0x00, 0}, {0x01, 0x1p-9}, {0x07, 7 * 0x1p-9}, {0x08, 0x1p-6}, {0x38, 1},
      {0x44, 3}, {0xc0, -2},     {0x78, 256},        {0x7e, 448},    {0xfe, -448}};
  for (const auto& [bits, value] : known) EXPECT_EQ(decode(fp8, bits), value);
  for (std::uint32_t bits = 0; bits < 256; ++bits) {
    EXPECT_EQ(std::isnan(decode(fp8, bits)), bits % 128 == 127);
    EXPECT_EQ(encode(fp8, decode(fp8, bits)), bits == 0xff ? 0x7f : bits);
  }
}

TEST_P(QuantizedValues, TiesGoToTheEvenCode) {
  for (const DType dtype : {int4, int8}) {
    EXPECT_EQ(faults_with_scale_1(dtype, {0.5, 1.5, 2.5, -0.5, -1.5, -2.5, 0.5001, 6.5}, {0, 2, 2, 0, -2, -2, 1, 6}),
              "");
  }
  // Each midpoint of two codes, and its neighbours in f32.
  std::vector<double> values;
  std::vector<double> codes;
  for (std::uint32_t bits = 0; bits < 0x7e; ++bits) {
    for (const double sign : {1, -1}) {
      const double inner = sign * decode(fp8, bits);
      const double outer = sign * decode(fp8, bits + 1);
      const auto middle = static_cast<float>((inner + outer) / 2);
      values.insert(values.end(), {inner, std::nextafter(middle, 0.0F), middle, std::nextafter(middle, 2 * middle)});
      codes.insert(codes.end(), {inner, inner, bits % 2 == 0 ? inner : outer, outer});
    }
  }
  EXPECT_EQ(faults_with_scale_1(fp8, values, codes), "");
}

TEST_P(QuantizedValues, WhatIsTooLargeIsClamped) {
  EXPECT_EQ(faults_with_scale_1(fp8, {500, -1000, 1, 0, 464, 3e38}, {448, -448, 1, 0, 448, 448}), "");
  EXPECT_EQ(faults_with_scale_1(int8, {127.5, -128.5, -129, 1e7, -3e38}, {127, -128, -128, 127, -128}), "");
  EXPECT_EQ(faults_with_scale_1(int4, {7.5, -8.5, -9, 200, -3e38}, {7, -8, -8, 7, -8}), "");
}

TEST_P(QuantizedValues, TheLargestMagnitudeGetsTheLargestCodeAndZerosTheScale1) {
  Matrix values(device(), f32, 2, 2);
  values.fill([](std::int64_t row, std::int64_t col) { return -0.3 * static_cast<double>(row * col); });
  for (const DType dtype : kCodeTypes) {
    QuantizedArrays got(device(), 2, 2, {dtype});
    quantize_into(values.view(), got.view());
    EXPECT_EQ(got.codes.faults([&](std::int64_t row, std::int64_t col) { return -largest_of(dtype) * row * col; }), "");
    got.scales.factors.download();
    EXPECT_EQ(got.scales.factors.at(0, 0), 1);
  }
}

TEST_P(QuantizedValues, EveryFormat) {
  const std::vector<Granularity> granularities{
      Granularity::row(), Granularity::tensor(), {1, 1}, {1, 7}, {1, 32}, {1, 128}, {1, 1000}, {4, 0}, {0, 1}, {3, 20}};
  std::uint64_t seed = 0;
  for (const Granularity granularity : granularities) {
    for (const DType dtype : kCodeTypes) {
      for (const bool zero_points : {false, true}) {
        if (zero_points && dtype == fp8) continue;
        const std::uint64_t bits = hash(0, ++seed);
        const Matrix values = random_values(kFloatTypes[bits % 3], 11, granularity.cols == 1 ? 9 : 139, seed);
        EXPECT_EQ(faults(values, {dtype, granularity, kFloatTypes[bits / 3 % 3], zero_points}), "");
      }
    }
  }
  EXPECT_EQ(faults(random_values(bf16, 131, 140, 1), {fp8, {128, 128}}), "");
}

// On a GPU, activations have a kernel of their own, with teams of every size.
TEST_P(QuantizedValues, TokensOfEveryWidth) {
  std::uint64_t seed = 0;
  for (const std::int64_t cols : {8, 24, 136, 520, 1001, 2056, 4096, 8200, 8203, 14'336, 32'767, 32'768, 32'776}) {
    for (const Granularity granularity : {Granularity::row(), Granularity::group(128), Granularity::group(1032)}) {
      const std::uint64_t bits = hash(3, ++seed);
      const std::int64_t rows = cols < 5000 ? 6 : 2;
      const Matrix values = random_values(bits % 2 == 0 ? f16 : bf16, rows, cols, seed);
      const std::uint64_t codes = bits / 2 % 3;
      EXPECT_EQ(faults(values, {codes == 0 ? fp8 : int8, granularity, kFloatTypes[bits / 6 % 3], codes == 2}), "");
    }
  }
}

// The more tokens there are, the more of one a thread holds. The counts reach every variant on an H100 and on the
// emulator, which has a 33rd of its SMs.
TEST_P(QuantizedValues, TokensInEveryNumber) {
  std::uint64_t seed = 0;
  for (const std::int64_t count : {900'000, 1'800'000, 2'700'000}) {
    for (const std::int64_t aligned : {128, 1024, 4096, 16'000, 32'000}) {
      for (const std::int64_t cols : {aligned, aligned - 3}) {
        const std::uint64_t bits = hash(6, ++seed);
        const std::int64_t rows = 1 + count / (on_gpu() ? 1 : 33) / cols;
        const Matrix values = random_values(bits % 2 == 0 ? f16 : bf16, rows, cols, seed);
        EXPECT_EQ(faults(values, {bits / 2 % 2 == 0 ? fp8 : int8, Granularity::row()}), "");
      }
    }
  }
}

// On Hopper, a long token is spread over a cluster, and every block must learn what each warp has found.
TEST_P(QuantizedValues, TheLargestOfALongTokenMayLieAnywhere) {
  const std::int64_t rows = on_gpu() ? 32 : 2;
  for (const std::int64_t cols : {4096, 8190, 16'384, 32'760, 65'533, 65'536}) {
    for (const std::int64_t half : {0, 1}) {
      Matrix values(device(), half == 0 ? f16 : bf16, rows, cols);
      values.fill([&](std::int64_t row, std::int64_t col) -> double {
        if (col != (2 * row + half) * 256 % cols + 100) return uniform(hash(7, row, col)) - 0.5;
        return row % 8 == 7 ? NAN : row % 2 == 0 ? 3 : -3;
      });
      EXPECT_EQ(faults(values, {int8, Granularity::row(), f32, half == 1}, {.check_finite = false}), "");
    }
  }
}

// It cuts a block where its codes are aligned, wherever its values lie, and takes what is left at the edges apart.
TEST_P(QuantizedValues, TokensOfEveryAlignment) {
  std::uint64_t seed = 0;
  for (const std::int64_t cols : {1, 7, 9, 10, 16, 17, 23, 513, 521, 523, 4105, 8205}) {
    for (const Spacing from : {Spacing::bare, Spacing::padded, Spacing::odd_stride}) {
      for (const Spacing to : {Spacing::bare, Spacing::shifted}) {
        const std::uint64_t bits = hash(5, ++seed);
        Matrix values(device(), bits % 2 == 0 ? f16 : bf16, 24, cols, Order::row_major, from);
        // An element at one end of a row decides its scale, or sends it the slow way.
        values.fill([&](std::int64_t row, std::int64_t col) -> double {
          if (col != (row % 3 == 0 ? 0 : cols - 1)) return uniform(hash(seed, row, col)) - 0.5;
          return row % 3 == 2 ? NAN : -3;
        });
        const std::uint64_t codes = bits / 2 % 3;
        const QuantizedFormat format{codes == 0 ? fp8 : int8, Granularity::group(bits / 6 % 3 == 0 ? 128 : 0), f32,
                                     codes == 2};
        EXPECT_EQ(faults(values, format, {.check_finite = false}, Order::row_major, to), "");
      }
    }
  }
}

// That kernel multiplies by a reciprocal, which must not show in ties, in a zero's sign or at any exponent.
TEST_P(QuantizedValues, TokensOfEveryMagnitude) {
  for (const DType dtype : {f16, bf16}) {
    // A row has the 256 floats below its largest, and then ever sparser ones down to zero. The last are not finite.
    const std::uint32_t step = on_emulator() ? 509 : 37;
    const std::uint32_t largest = dtype == f16 ? 0x77ff : 0x7eff;  // Below those that lower their scale.
    Matrix values(device(), dtype, largest / step + 3, 384);
    values.fill([&](std::int64_t row, std::int64_t col) {
      if (row > largest / step) return col != 300 ? 1 : row % 2 == 0 ? NAN : -HUGE_VAL;
      const std::int64_t below = col < 256 ? col : 256 + (col - 256) * (col - 256) * 2;
      const double magnitude = decode(dtype, std::max<std::int64_t>(largest - row * step - below, 0));
      return hash(4, row, col) % 2 == 0 ? magnitude : -magnitude;
    });
    for (const QuantizedFormat format :
         {QuantizedFormat{fp8}, {int8}, {fp8, {}, dtype}, {int8, {}, dtype}, {int8, {}, f32, true}}) {
      EXPECT_EQ(faults(values, format, {.check_finite = false}), "");
    }
  }
}

TEST_P(QuantizedValues, AValueMovesByHalfAStepAtMost) {
  const Matrix values = random_values(f32, 10, 100, 1);
  for (const DType dtype : kCodeTypes) {
    for (const bool zero_points : {false, dtype != fp8}) {
      const QuantizedFormat format{dtype, Granularity::group(32), f32, zero_points};
      const QuantizedArrays want = reference_codes(values, format);
      Matrix back(device(), f32, 10, 100);
      dequantize(quantize(values.view(), format), back.view());
      const auto is_right = [&](std::int64_t row, std::int64_t col) {
        const double value = values.at(row, col);
        const double scale = want.scales.factor_at(row, col);
        const double step = dtype == fp8 ? std::max(std::abs(value) / 8, scale * 0x1p-9) : scale;
        return std::abs(back.at(row, col) - value) <= step / 2 + 0x1p-21 * largest_of(dtype) * scale;
      };
      EXPECT_EQ(back.faults(is_right, [&](std::int64_t row, std::int64_t col) { return values.at(row, col); }), "")
          << describe(format);
    }
  }
}

TEST_P(QuantizedValues, AnyStrides) {
  std::uint64_t seed = 0;
  for (const Spacing spacing : kInputSpacings) {
    for (const Order order : kOrders) {
      const std::uint64_t bits = hash(1, ++seed);
      const Matrix values = random_values(kFloatTypes[bits % 3], 6, 75, seed, order, spacing);
      EXPECT_EQ(faults(values, {int8, Granularity::group(32), f16, true}, {}, kOrders[bits / 3 % 2],
                       kOutputSpacings[seed % kOutputSpacings.size()]),
                "");
    }
  }
}

TEST_P(QuantizedValues, EmptySidesAndLongRows) {
  for (const auto [rows, cols] : std::vector<std::array<std::int64_t, 2>>{{0, 0}, {0, 5}, {5, 0}, {1, 1}, {2, 5003}}) {
    for (const Granularity granularity : {Granularity::row(), Granularity::tensor(), Granularity::group(32)}) {
      EXPECT_EQ(faults(random_values(f16, rows, cols, 1), {int8, granularity, f32, true}), "");
    }
  }
}

TEST_P(QuantizedValues, AWorkspaceOfTheStatedSizeServesAnEmptyMatrix) {
  const Matrix values(device(), f16, 9000, 0);
  QuantizedArrays out(device(), 9000, 0, {int8, Granularity::tensor()});
  const RawMemory workspace(device(), quantize_workspace_bytes(values.view(), out.view()) + 1, 0);
  quantize_into(values.view(), out.view(), {}, {.workspace = workspace.span()});
  EXPECT_EQ(out.scales.factors.faults(constant(1)), "");
}

// On a GPU, a block of more than 65536 elements takes two launches and scratch memory.
TEST_P(QuantizedValues, BlocksThatTakeTwoPasses) {
  const Matrix values = random_values(bf16, on_gpu() ? 2500 : 150, 523, 1);
  for (const QuantizedFormat& format :
       {QuantizedFormat{fp8, Granularity::tensor()}, QuantizedFormat{int8, {140, 0}, f16, true}}) {
    EXPECT_EQ(faults(values, format, {.check_finite = format.dtype != fp8}), "");
    Quantized own = quantize(values.view(), format);
    EXPECT_EQ(quantize_workspace_bytes(values.view(), own.view()) == 0, on_cpu());
    const QuantizedArrays want = reference_codes(values, format);
    Matrix back(device(), f32, values.view().rows, 523);
    dequantize(own, back.view());
    EXPECT_EQ(back.faults([&](std::int64_t row, std::int64_t col) { return in_f32(want.value(row, col)); }), "");
  }
}

TEST_P(QuantizedValues, TinyAndHugeValues) {
  Matrix values(device(), f32, 6, 3);
  constexpr std::array kSizes{1e-44, 1e-37, 1e-9, 3e-6, 1e-3, 2.5e38};
  for (const DType scale_dtype : kFloatTypes) {
    values.fill([&](std::int64_t row, std::int64_t col) {
      return std::min(kSizes.at(row), scale_dtype == f16 ? 4e5 : HUGE_VAL) * (1 - 0.9 * static_cast<double>(col));
    });
    for (const DType dtype : kCodeTypes) {
      EXPECT_EQ(faults(values, {dtype, {}, scale_dtype}), "");
      EXPECT_EQ(faults(values, {dtype, {}, scale_dtype, dtype != fp8}), "");
    }
  }
}

TEST_P(QuantizedValues, TheLargestFloatsStayFinite) {
  for (const auto& [type, largest] : {std::pair{f16, 65504.0}, {bf16, 0x1.fep127}, {f32, 0x1.fffffep127}}) {
    Matrix values(device(), type, 4, 8);
    const std::array<double, 8> items{largest, 1, -largest, 1, largest, -largest, largest, -largest / 4};
    values.fill([&](std::int64_t row, std::int64_t col) { return items.at(2 * row + col % 2); });
    for (const DType dtype : kCodeTypes) {
      for (const QuantizedFormat format :
           {QuantizedFormat{dtype, {}, type}, {dtype, {}, f32, dtype != fp8}, {dtype, {}, type, dtype != fp8}}) {
        Matrix back(device(), type, 4, 8);
        dequantize(quantize(values.view(), format), back.view());
        const auto want = [&](std::int64_t row, std::int64_t col) { return values.at(row, col); };
        const double step = largest / (dtype == int8 ? 64 : 7);
        const auto is_near = [&](std::int64_t row, std::int64_t col) {
          return std::abs(back.at(row, col) - want(row, col)) <= step;
        };
        EXPECT_EQ(back.faults(is_near, want), "") << describe(format);
      }
    }
  }
}

TEST_P(QuantizedValues, AGivenScaleThatCannotDivideSpoilsItsRow) {
  Matrix values(device(), f16, 3, 5);
  values.fill(constant(1));
  for (const DType dtype : {int8, fp8}) {
    QuantizedArrays got(device(), 3, 5, {dtype});
    got.scales.factors.fill([](std::int64_t row, std::int64_t) { return row == 0 ? 0 : row == 1 ? HUGE_VAL : 1; });
    Matrix row_scales(device(), f32, 3, 1);
    quantize_into(values.view(), got.view(), {true, false, row_scales.view()});
    EXPECT_EQ(row_scales.faults([](std::int64_t row, std::int64_t) { return row < 2 ? NAN : 1; }), "");
    const double spoiled = dtype == fp8 ? NAN : 0;
    EXPECT_EQ(got.codes.faults([&](std::int64_t row, std::int64_t) { return row < 2 ? spoiled : 1; }), "");
  }
}

TEST_P(QuantizedValues, GivenScalesAreUsedAndKept) {
  const Matrix values = random_values(f16, 70, 75, 1);
  for (const DType dtype : kCodeTypes) {
    for (const Granularity granularity : {Granularity::tensor(), Granularity::group(32)}) {
      const RandomCodes random{{dtype, granularity, bf16, dtype != fp8}, 1, Data::uniform, ScalePattern::negative};
      QuantizedArrays got(device(), 70, 75, random.format);
      QuantizedArrays want({}, 70, 75, random.format);
      random.fill(got.scales);
      random.fill(want.scales);
      encode_with_its_scales(values, want);
      quantize_into(values.view(), got.view(), {.given_scales = true});
      EXPECT_EQ(got.faults(want), "") << describe(random.format);
    }
  }
}

TEST_P(QuantizedValues, WhatIsNotFiniteSpoilsItsRowAlone) {
  Matrix values(device(), f16, 5, 304);
  values.fill([](std::int64_t row, std::int64_t col) {
    if (row % 2 == 1 && col == 90 * row) return row == 1 ? NAN : -HUGE_VAL;
    return small_integer(hash(1, row, col));
  });
  for (const DType dtype : kCodeTypes) {
    for (const Granularity granularity : {Granularity::row(), Granularity::group(128)}) {
      EXPECT_EQ(faults(values, {dtype, granularity, f32, dtype == int8}, {.check_finite = false}), "");
    }
    for (const Granularity granularity : {Granularity::row(), Granularity::tensor(), Granularity{2, 0}}) {
      Matrix row_scales(device(), f32, 5, 1, Order::row_major, Spacing::odd_stride);
      EXPECT_EQ(faults(values, {dtype, granularity}, {.check_finite = false, .row_scales = row_scales.view()}), "");
      const auto want = [&](std::int64_t row, std::int64_t) {
        return row % 2 == 1 ? NAN : in_f32(4 / largest_of(dtype));
      };
      EXPECT_EQ(row_scales.faults(want), "") << describe(QuantizedFormat{dtype, granularity});
    }
  }
}

TEST_P(QuantizedValues, RowScalesShowANaNUnderAGivenScale) {
  Matrix values(device(), bf16, 300, 20);
  values.fill([](std::int64_t row, std::int64_t col) { return row % 7 == 0 && col == row % 20 ? NAN : 1; });
  QuantizedArrays got(device(), 300, 20, {int8, Granularity::tensor()});
  got.scales.factors.fill(constant(0.25));
  Matrix row_scales(device(), f32, 300, 1);
  quantize_into(values.view(), got.view(), {true, false, row_scales.view()});
  EXPECT_EQ(row_scales.faults([](std::int64_t row, std::int64_t) { return row % 7 == 0 ? NAN : 0.25; }), "");
}

TEST_P(QuantizedValues, DequantizeGivesEveryFp8Code) {
  std::array<std::uint8_t, 256> bytes{};
  for (std::size_t i = 0; i < bytes.size(); ++i) bytes.at(i) = i;
  Buffer codes(bytes.size(), device());
  codes.copy_from(std::as_bytes(std::span(bytes)));
  Scales scales(device(), 1, 256, {fp8});
  scales.factors.fill(constant(1));
  for (const DType dtype : kFloatTypes) {
    Matrix out(device(), dtype, 1, 256);
    dequantize(scales.with({codes.data(), fp8, 1, 256, 256, 1, device()}), out.view());
    EXPECT_EQ(out.faults([](std::int64_t, std::int64_t col) { return decode(fp8, col); }), "");
  }
}

TEST_P(QuantizedValues, DequantizeTakesAnyFormatAndStrides) {
  std::uint64_t seed = 0;
  for (const DType dtype : kCodeTypes) {
    for (const Granularity granularity : {Granularity::row(), Granularity::tensor(), {1, 32}, {4, 7}}) {
      const std::uint64_t bits = hash(2, ++seed);
      const QuantizedFormat format{dtype, granularity, kFloatTypes[bits % 3], dtype != fp8 && seed % 2 == 0};
      QuantizedArrays in(device(), 9, 75, format, kOrders[bits / 3 % 2], kInputSpacings[seed % kInputSpacings.size()]);
      in.fill({format, seed});
      const DType result = kFloatTypes[seed % 3];
      Matrix out(device(), result, 9, 75, kOrders[bits / 6 % 2], kOutputSpacings[bits / 12 % kOutputSpacings.size()]);
      dequantize(in.view(), out.view());
      const auto want = [&](std::int64_t row, std::int64_t col) {
        return round_to(result, in_f32(in.value(row, col)));
      };
      EXPECT_EQ(out.faults(want), "") << describe(format);
    }
  }
}

TEST_P(QuantizedValues, ACopyOnAnotherDeviceHasTheSameValues) {
  const Matrix values = random_values(f32, 5, 75, 1);
  const QuantizedFormat format{int4, Granularity::group(32), f16, true};
  const QuantizedArrays want = reference_codes(values, format);
  for (const Device other : complete_devices()) {
    Matrix back(other, f32, 5, 75);
    dequantize(quantize(values.view(), format).to(other), back.view());
    EXPECT_EQ(back.faults([&](std::int64_t row, std::int64_t col) { return want.value(row, col); }), "") << name(other);
  }
}

}  // namespace
}  // namespace halftile::test
