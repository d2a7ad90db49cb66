// What the calls on quantised values refuse, and in which words.
#include <cmath>

#include "core/problem.hpp"
#include "quantized/fixture.hpp"

namespace halftile::test {
namespace {

using enum DType;

constexpr auto kBadType = Error::Kind::type;
constexpr auto kBadValue = Error::Kind::value;

/// `usual` everywhere but in one place.
Matrix::Function<double> except(std::int64_t odd_row, std::int64_t odd_col, double odd, double usual = 1) {
  return [=](std::int64_t row, std::int64_t col) { return row == odd_row && col == odd_col ? odd : usual; };
}

QuantizedArrays ones(Device device, std::int64_t rows, std::int64_t cols, const QuantizedFormat& format) {
  QuantizedArrays arrays(device, rows, cols, format);
  arrays.codes.fill(constant(1));
  arrays.scales.factors.fill(constant(1));
  if (arrays.scales.zero_points) arrays.scales.zero_points->fill(constant(0));
  return arrays;
}

using QuantizedValueErrors = DeviceTest;
INSTANTIATE_TEST_SUITE_P(, QuantizedValueErrors, every_device(), testing::PrintToStringParamName());

TEST_P(QuantizedValueErrors, AWeightThatIsNotFinite) {
  Matrix values(device(), bf16, 9, 70);
  for (const double odd : {double{NAN}, HUGE_VAL, -HUGE_VAL}) {
    values.fill(except(7, 69, odd));
    QuantizedArrays out(device(), 9, 70, {int4});
    EXPECT_TRUE(refuses([&] { quantize_into(values.view(), out.view()); }, kBadValue, {"finite", "row 7, column 69"}));
    EXPECT_TRUE(out.codes.untouched());
  }
  values.fill(except(2, 0, 1e9));
  EXPECT_TRUE(refuses([&] { quantize(values.view(), {int4, {}, f16}); }, kBadValue, {"row 2", "too large for f16"}));
}

TEST_P(QuantizedValueErrors, AFormatThatCannotBe) {
  const Matrix values(device(), f16, 2, 8);
  const auto to = [&](const QuantizedFormat& format) { return [&values, format] { quantize(values.view(), format); }; };
  EXPECT_TRUE(refuses(to({f16}), kBadType, {"int4, int8 or fp8", "f16"}));
  EXPECT_TRUE(refuses(to({int8, {}, i32}), kBadType, {"scales", "i32"}));
  EXPECT_TRUE(refuses(to({fp8, {}, f32, true}), kBadValue, {"fp8 has no zero points"}));
  EXPECT_TRUE(refuses(to({int8, {1, -32}}), kBadValue, {"granularity", "-32"}));
  EXPECT_TRUE(refuses([&] { quantize(Matrix(device(), u8, 2, 8).view(), {}); }, kBadType, {"u8"}));
  EXPECT_TRUE(refuses([&] { Quantized(-1, 8, {}, device()); }, kBadValue, {"-1x8"}));
}

TEST_P(QuantizedValueErrors, GivenScalesThatCannotDivide) {
  Matrix values(device(), f16, 3, 64);
  values.fill(constant(1));
  QuantizedArrays out = ones(device(), 3, 64, {int4, Granularity::group(32), f32, true});
  const auto call = [&] { quantize_into(values.view(), out.view(), {.given_scales = true}); };
  for (const double odd : {0.0, double{NAN}, HUGE_VAL}) {
    out.scales.factors.fill(except(2, 1, odd));
    EXPECT_TRUE(refuses(call, kBadValue, {"scale at row 2, column 1", "zero or not finite"}));
  }
  out.scales.factors.fill(constant(1));
  if (out.scales.zero_points) out.scales.zero_points->fill(except(1, 0, 8));
  EXPECT_TRUE(refuses(call, kBadValue, {"zero point at row 1, column 0", "-8 to 7"}));
}

TEST_P(QuantizedValueErrors, ANaNThatWouldBeHidden) {
  const Matrix values(device(), f16, 3, 64);
  const auto into = [&](Granularity granularity, const QuantizeOptions& options) {
    return [=, &values] { quantize_into(values.view(), ones(device(), 3, 64, {int8, granularity}).view(), options); };
  };
  EXPECT_TRUE(refuses(into(Granularity::tensor(), {.check_finite = false}), kBadValue, {"hide a NaN", "row_scales"}));
  EXPECT_TRUE(refuses(into({}, {.given_scales = true, .check_finite = false}), kBadValue, {"hide a NaN"}));
  const Matrix right(device(), f32, 3, 1);
  const Matrix narrow(device(), f16, 3, 1);
  const Matrix few(device(), f32, 2, 1);
  EXPECT_TRUE(refuses(into({1, 32}, {.row_scales = right.view()}), kBadValue, {"one scale along each row"}));
  EXPECT_TRUE(refuses(into({}, {.row_scales = narrow.view()}), kBadType, {"row_scales", "f32"}));
  EXPECT_TRUE(refuses(into({}, {.row_scales = few.view()}), kBadValue, {"row_scales", "3x1"}));
}

TEST_P(QuantizedValueErrors, ArraysThatDoNotFitEachOther) {
  const QuantizedArrays arrays = ones(device(), 4, 64, {int8, Granularity::group(32), f32, true});
  const Matrix out(device(), f32, 4, 64);
  const auto changed = [&](const std::function<void(MutableQuantizedView&)>& change) {
    MutableQuantizedView view = arrays.view();
    change(view);
    return [view, &out] { dequantize(view, out.view()); };
  };
  EXPECT_TRUE(refuses(changed([](auto& view) { view.granularity = {1, 16}; }), kBadValue, {"need 4x4 scales", "4x2"}));
  EXPECT_TRUE(refuses(changed([](auto& view) { view.zero_points->cols = 1; }), kBadValue, {"zero points", "4x2"}));
  EXPECT_TRUE(refuses(changed([](auto& view) { view.zero_points->dtype = u8; }), kBadType, {"zero points", "int8"}));
  EXPECT_TRUE(refuses(changed([](auto& view) { view.scales.data = nullptr; }), kBadValue, {"scales", "null"}));
  EXPECT_TRUE(refuses(changed([&](auto& view) { view.scales.data = out.view().data; }), kBadValue, {"overlaps"}));
  EXPECT_TRUE(refuses(changed([](auto& view) { view.scales.device.index += 1; }), kBadValue, {"one device"}));
  EXPECT_TRUE(refuses([&] { dequantize(arrays.view(), out.view().transposed()); }, kBadValue, {"out", "4x64"}));
  EXPECT_TRUE(refuses([&] { dequantize(arrays.view(), Matrix(device(), i32, 4, 64).view()); }, kBadType, {"out"}));

  MutableQuantizedView in_place = arrays.view();
  in_place.codes.data = out.view().data;
  EXPECT_TRUE(refuses([&] { quantize_into(out.view(), in_place); }, kBadValue, {"codes", "overlaps"}));
  EXPECT_TRUE(refuses([&] { quantize_into(out.view().transposed(), arrays.view()); }, kBadValue, {"codes", "64x4"}));
}

using QuantizedPackingErrors = QuantizedTest;
INSTANTIATE_TEST_SUITE_P(, QuantizedPackingErrors, every_device(), testing::PrintToStringParamName());

TEST_P(QuantizedPackingErrors, AGranularityThatNoKernelTakes) {
  const auto of = [](DType dtype, Granularity granularity) {
    return [=] { prepack(ones(device(), 4, 256, {dtype, granularity}).view()); };
  };
  EXPECT_TRUE(refuses(of(int4, {1, 48}), kBadValue, {"int4", "groups of 48", "multiple of 32"}));
  EXPECT_TRUE(refuses(of(int8, {128, 128}), kBadValue, {"int8", "128 rows and 128 columns"}));
  EXPECT_TRUE(refuses(of(int8, {0, 1}), kBadValue, {"all rows"}));
  EXPECT_TRUE(refuses(of(fp8, {1, 128}), kBadValue, {"fp8", "groups of 128", "blocks of 128x128"}));
}

TEST_P(QuantizedPackingErrors, ValuesThatAreNoNumbers) {
  QuantizedArrays weight = ones(device(), 9, 70, {fp8});
  const auto call = [&] { prepack(weight.view()); };
  weight.codes.fill(except(8, 69, NAN));
  EXPECT_TRUE(refuses(call, kBadValue, {"code at row 8, column 69", "not finite"}));

  weight = ones(device(), 9, 70, {int4, Granularity::group(32), f16, true});
  const MatrixView codes = weight.codes.view();
  QuantizedArrays wide = ones(device(), 9, 70, {int8});
  for (const double odd : {8, -9}) {
    wide.codes.fill(except(3, 5, odd));
    MatrixView as_int4 = wide.codes.view();
    as_int4.dtype = codes.dtype;
    EXPECT_TRUE(refuses([&] { prepack(weight.scales.with(as_int4)); }, kBadValue, {"row 3, column 5", "-8 to 7"}));
  }
  if (weight.scales.zero_points) weight.scales.zero_points->fill(except(4, 2, -9));
  EXPECT_TRUE(refuses(call, kBadValue, {"zero point at row 4, column 2"}));
  weight.scales.factors.fill(except(6, 1, HUGE_VAL));
  EXPECT_TRUE(refuses(call, kBadValue, {"not finite", "scale at row 6, column 1"}));
}

TEST_P(QuantizedPackingErrors, ValuesThatAreNotTwoOfFour) {
  QuantizedArrays weight = ones(device(), 9, 71, {int8});
  weight.codes.fill([](std::int64_t row, std::int64_t col) { return row >= 5 && col >= 68 ? 1 : 0; });
  EXPECT_TRUE(refuses([&] { prepack(weight.view(), true); }, kBadValue, {"not 2:4", "row 5, columns 68 to 70"}));
}

TEST_P(QuantizedPackingErrors, MemoryThatDoesNotFit) {
  const QuantizedArrays weight = ones(device(), 4, 64, {int8});
  const std::size_t bytes = packed_bytes(4, 64, QuantizedFormat{int8}, device());
  const auto into = [&](const RawMemory& memory) { return [&] { prepack_into(weight.view(), false, memory.span()); }; };
  const RawMemory few(device(), bytes - 1, 0);
  const RawMemory shifted(device(), bytes, 8);
  EXPECT_TRUE(refuses(into(few), kBadValue, {"needs " + std::to_string(bytes) + " bytes"}));
  EXPECT_TRUE(refuses(into(shifted), kBadValue, {"aligned to 16"}));
  EXPECT_TRUE(few.untouched() && shifted.untouched());
  const RawMemory enough(device(), bytes, 0);
  MatrixView inside = weight.codes.view();
  inside.data = enough.span().data();
  EXPECT_TRUE(
      refuses([&] { prepack_into(weight.scales.with(inside), false, enough.span()); }, kBadValue, {"overlaps"}));
  EXPECT_TRUE(
      refuses([&] { packed_bytes(1L << 40, 1L << 40, QuantizedFormat{int8}, device()); }, kBadValue, {"cannot be"}));

  const QuantizedMatrix packed = prepack(weight.view());
  EXPECT_TRUE(refuses(
      [&] {
        unpack_into(packed, ones(device(), 4, 64, {int8, {}, f16}).view());
      },
      kBadValue, {"unpacks to int8 codes by row", "f32 scales"}));
  EXPECT_TRUE(refuses([&] { unpack_into(packed, ones(device(), 4, 60, {int8}).view()); }, kBadValue, {"4x64"}));
  EXPECT_TRUE(refuses([&] { dequantize(packed, Matrix(device(), f16, 64, 4).view()); }, kBadValue, {"4x64"}));
}

class QuantizedProductErrors : public QuantizedTest {
 protected:
  /// A layer of 8 x 256 on 3 tokens.
  static std::function<void()> layer(const QuantizedFormat& weight, const QuantizedFormat& tokens, DType result,
                                     const Epilogue& epilogue = {}) {
    return [=] {
      const QuantizedArrays x = ones(device(), 3, 256, tokens);
      const Activations input = detail::is_code(tokens.dtype) ? Activations(QuantizedView(x.view())) : x.codes.view();
      linear(input, prepack(ones(device(), 8, 256, weight).view()), Matrix(device(), result, 3, 8).view(), epilogue);
    };
  }
};

Targets first_kernels() {
  std::vector<Target> targets;
  for (const Device device : complete_devices()) targets.push_back({device, kernels(device).front()});
  return testing::ValuesIn(targets);
}

INSTANTIATE_TEST_SUITE_P(, QuantizedProductErrors, first_kernels(), testing::PrintToStringParamName());

TEST_P(QuantizedProductErrors, TokensThatDoNotFitTheWeight) {
  EXPECT_TRUE(refuses(layer({int4}, {int8}, f32), kBadType, {"int4", "int8", "the weight's type"}));
  EXPECT_TRUE(refuses(layer({int4}, {int4}, f32), kBadType, {"int8 or fp8"}));
  EXPECT_TRUE(refuses(layer({fp8}, {int8}, f32), kBadType, {"the weight's type"}));
  EXPECT_TRUE(refuses(layer({int8, {1, 32}}, {int8}, f32), kBadType, {"by row or by tensor"}));
  EXPECT_TRUE(refuses(layer({int8, {}, f32, true}, {int8}, f32), kBadType, {"without zero points"}));
  EXPECT_TRUE(refuses(layer({int8}, {int8, {1, 128}}, f32), kBadValue, {"int8 activations in groups of 128"}));
  EXPECT_TRUE(refuses(layer({fp8}, {fp8, {1, 64}}, f32), kBadValue, {"groups of 64", "groups of 128"}));
  EXPECT_TRUE(refuses(layer({fp8}, {fp8, {2, 0}}, f32), kBadValue, {"2 rows"}));
  EXPECT_TRUE(refuses(layer({int8}, {u8}, f32), kBadType, {"x", "u8"}));
  if (!on_cpu()) {
    EXPECT_TRUE(refuses(layer({int4}, {f32}, f32), kBadType, {"f32", "only the CPU"}));
  }
}

TEST_P(QuantizedProductErrors, AResultOrATermOfTheWrongType) {
  EXPECT_TRUE(refuses(layer({int4}, {f16}, bf16), kBadType, {"y must be f16 or f32"}));
  EXPECT_TRUE(refuses(layer({int8}, {f16}, i32), kBadType, {"y", "i32"}));
  EXPECT_TRUE(refuses(layer({fp8}, {fp8}, i32), kBadType, {"y", "i32"}));
  EXPECT_TRUE(refuses(layer({int8}, {int8}, int8), kBadType, {"y", "int8"}));
  const Matrix bias(device(), bf16, 1, 8);
  EXPECT_TRUE(refuses(layer({int4}, {f16}, f16, {.bias = bias.view()}), kBadType, {"bias", "bf16"}));
  EXPECT_TRUE(refuses(layer({fp8}, {fp8}, f16, {.bias = bias.view()}), kBadType, {"bias is bf16", "result (f16)"}));
}

TEST_P(QuantizedProductErrors, SumsAsI32ThatCannotBe) {
  const Matrix bias(device(), f32, 1, 8);
  for (const Epilogue& epilogue : {Epilogue{.bias = bias.view()}, {.activation = Activation::relu}, {.alpha = 2}}) {
    EXPECT_TRUE(refuses(layer({int8}, {int8}, i32, epilogue), kBadValue, {"i32", "no epilogue"}));
  }
  const QuantizedArrays deep = ones(device(), 1, detail::kMaxInt8Depth + 1, {int8});
  const RawMemory bytes(device(), packed_bytes(1, detail::kMaxInt8Depth + 1, QuantizedFormat{int8}, device()), 0);
  const QuantizedMatrixView weight{bytes.span().data(), {int8}, 1, detail::kMaxInt8Depth + 1, device()};
  EXPECT_TRUE(refuses([&] { linear(deep.view(), weight, Matrix(device(), i32, 1, 1).view()); }, kBadValue,
                      {"overflow", "65537"}));
}

TEST_P(QuantizedProductErrors, ShapesAndMemory) {
  const QuantizedMatrix weight = prepack(ones(device(), 8, 64, {int8}).view());
  const QuantizedArrays x = ones(device(), 3, 64, {int8});
  Matrix y(device(), f32, 3, 8);
  EXPECT_TRUE(
      refuses([&] { linear(ones(device(), 3, 60, {int8}).view(), weight, y.view()); }, kBadValue, {"64", "60"}));
  EXPECT_TRUE(refuses([&] { linear(x.view(), weight, y.view().transposed()); }, kBadValue, {"y must be 3x8"}));
  EXPECT_TRUE(refuses([&] { linear(x.codes.view(), weight, y.view()); }, kBadType, {"x", "int8"}));
  EXPECT_TRUE(refuses([&] { linear(x.view(), weight, y.view(), {}, {.kernel = "none"}); }, kBadValue, {"\"none\""}));
  MutableQuantizedView scaled_by_y = x.view();
  scaled_by_y.scales.data = y.view().data;
  EXPECT_TRUE(refuses([&] { linear(scaled_by_y, weight, y.view()); }, kBadValue, {"y overlaps", "scales"}));
  QuantizedMatrixView null = weight;
  null.data = nullptr;
  EXPECT_TRUE(refuses([&] { linear(x.view(), null, y.view()); }, kBadValue, {"weight", "null"}));
  const Device other = on_cpu() ? complete_devices().back() : Device{};
  EXPECT_TRUE(refuses([&] { linear(Matrix(other, f16, 3, 64).view(), weight, y.view()); }, kBadValue, {"one device"}));
  EXPECT_TRUE(y.untouched());
}

}  // namespace
}  // namespace halftile::test
