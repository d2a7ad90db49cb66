#include "quantized/fixture.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "api/find_backend.hpp"
#include "support/configurations.hpp"

namespace halftile::test {

QuantizedArrays::QuantizedArrays(Device device, std::int64_t rows, std::int64_t cols, const QuantizedFormat& format,
                                 Order order, Spacing spacing)
    : codes(device, format.dtype, rows, cols, order, spacing), scales(device, rows, cols, format, order, spacing) {}

double QuantizedArrays::value(std::int64_t row, std::int64_t col) const {
  return (codes.at(row, col) - scales.zero_point_at(row, col)) * scales.factor_at(row, col);
}

void QuantizedArrays::fill(const RandomCodes& random) {
  codes.fill([&](std::int64_t row, std::int64_t col) { return random.code(row, col); });
  random.fill(scales);
}

void QuantizedArrays::fill(const Matrix::Function<double>& code, const std::vector<double>& factors,
                           const std::vector<double>& zero_points) {
  codes.fill(code);
  scales.factors.fill([&](std::int64_t, std::int64_t j) { return factors.at(j); });
  if (scales.zero_points) scales.zero_points->fill([&](std::int64_t, std::int64_t j) { return zero_points.at(j); });
}

std::string QuantizedArrays::faults(const QuantizedArrays& want) {
  const auto compare = [](const char* what, Matrix& got, const Matrix& other) {
    const auto is_right = [&](std::int64_t row, std::int64_t col) {
      const double x = got.at(row, col);
      const double y = other.at(row, col);
      return std::isnan(y) ? std::isnan(x) && !got.is_poison(row, col) : x == y && std::signbit(x) == std::signbit(y);
    };
    const std::string text =
        got.faults(is_right, [&](std::int64_t row, std::int64_t col) { return other.at(row, col); });
    return text.empty() ? text : what + text;
  };
  std::string text = compare("Scales: ", scales.factors, want.scales.factors);
  if (scales.zero_points && want.scales.zero_points) {
    text += compare("Zero points: ", *scales.zero_points, *want.scales.zero_points);
  }
  return text + compare("Codes: ", codes, want.codes);
}

Matrix::Function<double> constant(double value) {
  return [value](std::int64_t, std::int64_t) { return value; };
}

std::vector<Blocks> weight_blocks(DType weight, bool quantized_tokens) {
  std::vector<Blocks> list{{Granularity::row()}, {Granularity::tensor()}};
  if (weight == DType::fp8) list.push_back({{128, 128}});
  if (weight == DType::fp8 || quantized_tokens) return list;
  for (const std::int64_t length : {32, 96, 128, 256}) list.push_back({Granularity::group(length)});
  for (const Blocks blocks : std::vector(list)) list.push_back({blocks.granularity, true});
  return list;
}

std::vector<Blocks> token_blocks(DType tokens) {
  constexpr Granularity kRow = Granularity::row();
  constexpr Granularity kTensor = Granularity::tensor();
  if (tokens == DType::int8) return {{kRow}, {kTensor}, {kRow, true}, {kTensor, true}};
  if (tokens == DType::fp8) return {{kRow}, {kTensor}, {Granularity::group(128)}};
  return {{}};
}

Targets with_kinds(const std::vector<Target>& targets, std::optional<DType> tokens) {
  std::vector<Target> all;
  for (const Target& target : targets) {
    if (target.device.kind == Device::Kind::emulator && is_group_of_kernels(target)) continue;
    for (const bool quantized_tokens : {false, true}) {
      for (const DType weight : {DType::int4, DType::int8, DType::fp8}) {
        if (quantized_tokens && weight == DType::int4) continue;
        if (tokens && !(quantized_tokens && weight == tokens)) continue;
        for (const bool sparse : {false, true}) {
          all.push_back({target.device, target.kernel, QuantizedKind{weight, sparse, quantized_tokens}});
        }
      }
    }
  }
  return testing::ValuesIn(all);
}

std::vector<Target> listed(const Targets& targets) {
  std::vector<Target> list;
  for (const Target& target : targets) list.push_back(target);
  return list;
}

std::vector<Types> QuantizedTest::types() {
  using enum DType;
  const DType a = kind().weight;
  if (kind().quantized_tokens) return {{a, a, f32}, {a, a, f16}, {a, a, bf16}};
  std::vector<Types> list{{a, f16, f32}, {a, f16, f16}, {a, bf16, f32}, {a, bf16, bf16}};
  if (on_cpu()) list.push_back({a, f32, f32});
  return list;
}

std::vector<Types> QuantizedTest::wide_types() {
  std::vector<Types> list = types();
  std::erase_if(list, [](Types one) { return one.d != DType::f32; });
  return list;
}

Cases QuantizedTest::cases(std::uint64_t seed) {
  // Each kind and kernel gets other draws, so that together they cover more.
  const std::uint64_t own = std::hash<std::string>{}(testing::PrintToString(GetParam()));
  return Cases(seed + own).each(&Case::types, {types().front()}).each(&Case::sparse, {kind().sparse});
}

Cases QuantizedTest::any_types(Cases list) {
  return list.any(&Case::operation, {Operation::linear, Operation::linear, Operation::matmul})
      .any(&Case::types, types())
      .any(&Case::a_scale_dtype, kFloatTypes)
      .any(&Case::b_scale_dtype, kFloatTypes);
}

Cases QuantizedTest::any_format(Cases list) {
  return any_types(std::move(list)).any(&Case::a_blocks, a_blocks()).any(&Case::b_blocks, b_blocks());
}

std::vector<Shape> QuantizedTest::ragged() {
  if (on_emulator()) return {{37, 21, 267}};
  return {{139, 75, 299}, {139, 5, 331}};
}

}  // namespace halftile::test
