#include "tuning/cases.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "gpu/select/aligned_operand.hpp"
#include "measure/quantized.hpp"
#include "measure/random.hpp"

namespace halftile::tuning {
namespace {

using bench::Weight;

constexpr DType kType = DType::f16;

constexpr std::array<Weight, 4> kModelWeights{{{13824, 5120}, {5120, 13824}, {11008, 2048}, {6144, 6144}}};

/// Hidden, projection and feed-forward sizes of published transformers.
constexpr std::array<std::int64_t, 24> kModelSides{512,  768,  896,  1024, 1152,  1280,  1536,  2048,
                                                   2560, 3072, 3584, 4096, 4304,  4864,  5120,  6144,
                                                   7168, 8192, 8960, 9728, 11008, 12288, 18944, 27648};

/// Longer products would take the sweep's time, and differ only in their number of waves.
constexpr double kMaxRandomFlops = 1.2e12;

void add_layers(std::vector<Case>& cases, Case kind, std::span<const Weight> weights,
                std::span<const std::int64_t> tokens) {
  for (const Weight weight : weights) {
    for (const std::int64_t count : tokens) {
      kind.shape = {weight.out, count, weight.in};
      cases.push_back(kind);
    }
  }
}

/// With 16-bit tokens, int8 and fp8 weights run alike, so one stands for both.
void add_quantized_layers(std::vector<Case>& cases, std::span<const Weight> weights) {
  using enum Values;
  constexpr std::array<std::int64_t, 5> kTokens{16, 64, 256, 1024, 4096};
  for (const Weight& weight : weights) {
    for (const Values values : {int4, fp8, int8xint8, fp8xfp8}) {
      for (const WeightKind kind : {WeightKind::dense, WeightKind::sparse}) {
        add_layers(cases, {kind, Operation::linear, EpilogueKind::plain, {}, values}, {&weight, 1}, kTokens);
      }
    }
  }
}

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : seed_(seed) {}

  double uniform() { return static_cast<double>(measure::random_word(seed_, position_++) >> 11) * 0x1p-53; }
  bool chance(double probability) { return uniform() < probability; }
  std::int64_t log_uniform(double low, double high) { return std::llround(low * std::pow(high / low, uniform())); }
  template <class List>
  auto pick(const List& list) {
    return list[static_cast<std::size_t>(uniform() * static_cast<double>(list.size()))];
  }

 private:
  std::uint64_t seed_;
  std::uint64_t position_ = 0;
};

bench::Shape random_shape(Dice& dice, Operation operation) {
  constexpr std::array<std::int64_t, 10> kMultiples{1, 8, 8, 16, 16, 32, 64, 64, 128, 256};
  const bool is_layer = dice.chance(0.35);
  const std::int64_t multiple = dice.pick(kMultiples);
  const auto side = [&] {
    return is_layer ? dice.pick(kModelSides) : kernel::round_up(dice.log_uniform(320, 30000), multiple);
  };
  const std::int64_t m = side();
  const std::int64_t k = side();
  // The choice is hardest between the memory-bound and the compute-bound products, so half of them lie there.
  const std::int64_t n = dice.chance(0.5) ? dice.log_uniform(32, 2048) : dice.log_uniform(1, 20000);
  // Any number of tokens is aligned in `linear`, but not in a row-major B.
  return {m, operation == Operation::linear ? n : kernel::round_up(n, std::min<std::int64_t>(multiple, 64)), k};
}

bool is_affordable(const Case& product) {
  constexpr std::int64_t kPadding = 128;
  const auto [m, n, k] = product.shape;
  const auto fits = [](std::int64_t rows, std::int64_t cols) {
    return static_cast<std::size_t>((rows + kPadding) * (cols + kPadding) * size_of(kType)) <= kMaxOperandBytes;
  };
  return product.flops() <= kMaxRandomFlops && fits(m, k) && fits(k, n) && fits(m, n);
}

/// `operand` is (M or N) x K.
ConstMatrixView aligned(const ConstMatrixView& operand) {
  ConstMatrixView view = gpu::AlignedOperand(operand, false).view;
  view.data = operand.data;
  return view;
}

}  // namespace

QuantizedFormat Case::format() const {
  const bool is_int8 = values == Values::int8 || values == Values::int8xint8;
  QuantizedFormat format = measure::usual_format(values <= Values::int4_zero_points ? DType::int4
                                                 : is_int8                          ? DType::int8
                                                                                    : DType::fp8,
                                                 kType, is_sparse());
  format.zero_points = values == Values::int4_zero_points;
  return format;
}

const std::vector<Case>& benchmark_cases(Family family) {
  static const std::vector<Case> quantized_rows = [] {
    std::vector<Case> cases;
    add_quantized_layers(cases, bench::kGpuWeights);
    return cases;
  }();
  static const std::vector<Case> rows = [] {
    using enum WeightKind;
    using enum EpilogueKind;
    std::vector<Case> cases;
    add_layers(cases, {sparse, Operation::linear, plain, {}}, bench::kGpuWeights, bench::kGpuTokens);
    add_layers(cases, {dense, Operation::linear, plain, {}}, bench::kGpuWeights, bench::kGpuTokens);
    for (const bench::Shape shape : bench::kGpuProducts) cases.push_back({dense, Operation::matmul, addend, shape});
    add_layers(cases, {sparse, Operation::matmul, plain, {}}, bench::kGpuWeights, bench::kGpuMatmulColumns);
    add_layers(cases, {sparse, Operation::linear, bias_gelu, {}}, bench::kGpuWeights, bench::kGpuTokens);
    return cases;
  }();
  return family == Family::quantized ? quantized_rows : rows;
}

bool is_benchmark_case(const Case& product) {
  return std::ranges::count(benchmark_cases(product.is_quantized() ? Family::quantized : Family::floats), product) != 0;
}

std::vector<Case> model_cases(Family family) {
  std::vector<Case> cases;
  if (family == Family::quantized) {
    add_quantized_layers(cases, kModelWeights);
    return cases;
  }
  for (const WeightKind weight : {WeightKind::sparse, WeightKind::dense}) {
    add_layers(cases, {weight, Operation::linear, EpilogueKind::plain, {}}, kModelWeights, bench::kGpuTokens);
  }
  return cases;
}

Case random_case(Family family, std::uint64_t seed, int index) {
  Dice dice(measure::random_word(seed, index));
  Case product{WeightKind::sparse, Operation::linear, EpilogueKind::plain, {}};
  if (dice.chance(0.54)) product.weight = dice.chance(0.12) ? WeightKind::column_major : WeightKind::dense;
  if (dice.chance(0.25)) product.operation = Operation::matmul;
  if (dice.chance(0.3)) product.epilogue = dice.chance(0.5) ? EpilogueKind::bias_gelu : EpilogueKind::addend;
  if (family == Family::quantized) {
    using enum Values;
    product.values =
        dice.pick(std::array{int4, int4, int4, int4_zero_points, fp8, int8xint8, fp8xfp8, fp8xfp8, fp8xfp8_fast});
    product.operation = Operation::linear;
    if (!product.is_sparse()) product.weight = WeightKind::dense;
  }
  do {
    product.shape = random_shape(dice, product.operation);
    if (product.is_quantized()) product.shape.k = kernel::round_up(product.shape.k, 32);
  } while (!is_affordable(product));
  return product;
}

detail::Problem problem_of(const Case& product, const Addresses& addresses, Device device) {
  const auto [m, n, k] = product.shape;
  const auto matrix = [&](const void* data, std::int64_t rows, std::int64_t cols, bool column_major) {
    return ConstMatrixView{data, kType, rows, cols, column_major ? 1 : cols, column_major ? rows : 1, device};
  };
  const bool is_layer = product.operation == Operation::linear;
  detail::Problem problem;
  if (product.is_quantized()) {
    problem.a = detail::Factor(QuantizedMatrixView{addresses.weight, product.format(), m, k, device});
    problem.quantization = {.a = product.format(), .fast_accumulation = product.values == Values::fp8xfp8_fast};
  } else if (product.is_sparse()) {
    problem.a = {{addresses.weight, kType, m, k, 0, 0, device}, detail::Sparsity::two_of_four};
  } else {
    problem.a = aligned(matrix(addresses.weight, m, k, product.weight == WeightKind::column_major));
  }
  problem.b = aligned(matrix(addresses.input, k, n, is_layer).transposed()).transposed();
  if (product.has_quantized_tokens()) {
    problem.b.dtype = problem.a.dtype;
    problem.quantization.b_scales = {addresses.token_scales, DType::f32, 1, n, 0, 1, device};
  }
  problem.d = {addresses.result, kType, m, n, is_layer ? 1 : n, is_layer ? m : 1, device};
  if (product.epilogue == EpilogueKind::addend) {
    problem.epilogue.addend = matrix(addresses.bias_or_addend, m, n, is_layer);
  } else if (product.epilogue == EpilogueKind::bias_gelu) {
    problem.epilogue.bias = {addresses.bias_or_addend, kType, m, n, 1, 0, device};
    problem.epilogue.activation = Activation::gelu;
  }
  return problem;
}

}  // namespace halftile::tuning
