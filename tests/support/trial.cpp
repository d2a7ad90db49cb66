#include "support/trial.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "api/find_backend.hpp"
#include "api/make_problem.hpp"
#include "core/fail.hpp"
#include "gpu/select/multiplier.hpp"
#include "support/floats.hpp"
#include "support/random.hpp"

namespace halftile::test {
namespace {

using detail::concat;

enum Stream : std::uint8_t { kA, kB, kAddend, kBias };

constexpr std::array<double, 3> kSpecials{NAN, HUGE_VAL, -HUGE_VAL};

double draw(Data data, std::uint64_t bits) {
  return data == Data::uniform ? uniform(bits) * 10 - 5 : small_integer(bits);
}

/// The order in D = A·B of a matrix that `linear` takes transposed.
Order oriented(const Case& problem, Order order) {
  if (problem.operation == Operation::matmul) return order;
  return order == Order::row_major ? Order::col_major : Order::row_major;
}

DType term_type(const Types& types, bool narrow) {
  if (!narrow) return types.d;
  if (detail::is_code(types.b)) return types.d == DType::f32 ? DType::bf16 : types.d;
  if (detail::is_code(types.a)) return types.b;
  return types.a == DType::f32 ? types.b : types.a;
}

/// The values of some rows of A or columns of B, one line after another. Without `scaled`, codes less their zero
/// points.
std::vector<double> values_of(const Matrix& matrix, bool columns, const std::vector<std::int64_t>& lines,
                              const std::optional<Scales>& scales, bool scaled) {
  const std::int64_t depth = columns ? matrix.view().rows : matrix.view().cols;
  std::vector<double> values(lines.size() * depth);
#pragma omp parallel for if (values.size() > 20'000)
  for (std::size_t i = 0; i < lines.size(); ++i) {
    const std::int64_t line = lines[i];
    double zero_point = 0;
    double factor = 1;
    for (std::int64_t k = 0, next_block = 0; k < depth; ++k) {
      if (scales && k == next_block) {
        zero_point = scales->zero_point_at(line, k);
        factor = scaled ? scales->factor_at(line, k) : 1;
        next_block += scales->granularity.cols;
      }
      values[i * depth + k] = ((columns ? matrix.at(k, line) : matrix.at(line, k)) - zero_point) * factor;
    }
  }
  return values;
}

std::span<std::byte> span_of(const std::optional<RawMemory>& memory) {
  return memory ? memory->span() : std::span<std::byte>{};
}

/// Such as "f16[136,1]+2": the type, the strides, and the bytes past a multiple of 16.
std::string layout_of(const Matrix& matrix) {
  const MatrixView view = matrix.view();
  const auto offset = reinterpret_cast<std::uintptr_t>(view.data) % 16;
  return concat(name(view.dtype), "[", view.row_stride, ",", view.col_stride, "]",
                offset == 0 ? "" : concat("+", offset));
}

}  // namespace

bool has_narrow_fp8_sums(Device device) {
  return device.kind == Device::Kind::cuda || device.kind == Device::Kind::hip;
}

Trial::Trial(const Case& problem, Target target)
    : case_(problem),
      target_(std::move(target)),
      a_(target_.device, case_.types.a, case_.m, case_.k, case_.sparse ? Order::row_major : case_.a_order,
         case_.a_spacing),
      b_(target_.device, case_.types.b, case_.k, case_.n, oriented(case_, case_.b_order), case_.b_spacing),
      d_(make_result()) {
  const Device device = target_.device;
  if (detail::is_code(case_.types.b)) {
    b_scales_.emplace(device, case_.n, case_.k, token_format(), case_.b_scale_order, case_.b_scale_spacing);
  }
  if (detail::is_code(case_.types.a)) {
    a_scales_.emplace(device, case_.m, case_.k, weight_format());
    packed_.emplace(device, packed_bytes(case_.m, case_.k, weight_format(), device), case_.seed % 3 * 16);
  } else if (case_.sparse) {
    packed_.emplace(device, packed_bytes(case_.m, case_.k, case_.types.a, device), case_.seed % 3 * 16);
  }
  if (case_.addend == Addend::separate) {
    addend_.emplace(device, term_type(case_.types, case_.narrow_addend), case_.m, case_.n,
                    oriented(case_, case_.addend_order), case_.addend_spacing);
  }
  if (case_.bias != Bias::none) {
    const bool per_m = case_.bias == Bias::per_m;
    bias_.emplace(device, term_type(case_.types, case_.narrow_bias), per_m ? case_.m : 1,
                  case_.bias == Bias::per_n ? case_.n : 1, per_m ? Order::col_major : Order::row_major,
                  case_.bias_spacing);
  }
  load();
}

Matrix Trial::make_result() const {
  return {target_.device, case_.types.d, case_.m, case_.n, oriented(case_, case_.d_order), case_.d_spacing};
}

double Trial::factor(std::uint64_t stream, std::int64_t line, std::int64_t k) const {
  const std::uint64_t seed = 4 * case_.seed + stream;
  const std::int64_t original = original_of(line);
  const std::uint64_t bits = hash(seed, original, k);
  if (stream == kA && case_.sparse && !is_kept(seed, original, k)) return bits % 4 == 0 ? -0.0 : 0.0;
  const bool special =
      case_.data == Data::special && original % 4 == 1 && std::cmp_equal(hash(~seed, original) % case_.k, k);
  return special ? kSpecials[a_scales_ ? 0 : bits % 3] : draw(case_.data, bits);
}

double Trial::term(std::uint64_t stream, std::int64_t row, std::int64_t col) const {
  const std::uint64_t bits = hash(4 * case_.seed + stream, row, col);
  return case_.data == Data::special && bits % 8 == 0 ? kSpecials[bits % 3] : draw(case_.data, bits);
}

QuantizedFormat Trial::weight_format() const {
  return {case_.types.a, case_.a_blocks.granularity, case_.a_scale_dtype, case_.a_blocks.zero_points, case_.sparse};
}

QuantizedFormat Trial::token_format() const {
  return {case_.types.b, case_.b_blocks.granularity, case_.b_scale_dtype, case_.b_blocks.zero_points};
}

void Trial::load_factors() {
  if (a_scales_) {
    const Data data = case_.data == Data::special ? Data::integers : case_.data;
    const RandomCodes random{weight_format(), 4 * case_.seed + kA, data, case_.scale_pattern, case_.a_scale};
    a_.fill([&](std::int64_t row, std::int64_t k) { return random.code(row, k); });
    random.fill(*a_scales_);
    prepack_into(a_scales_->with(a_.view()), case_.sparse, span_of(packed_));
  } else {
    a_.fill([&](std::int64_t row, std::int64_t k) { return factor(kA, row, k) * case_.a_scale; });
    if (packed_) compress_into(a_.view(), packed_->span());
  }
  if (b_scales_) {
    const RandomCodes random{token_format(), 4 * case_.seed + kB, case_.data, case_.scale_pattern, 1, case_.k};
    b_.fill([&](std::int64_t k, std::int64_t col) { return random.code(col, k); });
    random.fill(*b_scales_);
  } else {
    b_.fill([&](std::int64_t k, std::int64_t col) { return factor(kB, col, k); });
  }
}

void Trial::load() {
  load_factors();
  if (bias_) bias_->fill([&](std::int64_t row, std::int64_t col) { return term(kBias, row, col); });
  // An addend that must not be read stays NaN.
  if (addend_ && case_.beta != 0) {
    addend_->fill([&](std::int64_t row, std::int64_t col) { return term(kAddend, row, col); });
  }
  if (case_.addend == Addend::in_place) reset_result();
  multiply_in_f64();
}

void Trial::reload() {
  ++case_.seed;
  d_.poison();
  load();
}

void Trial::reset_result() {
  if (case_.addend != Addend::in_place || case_.beta == 0) return d_.poison();
  d_.fill([&](std::int64_t row, std::int64_t col) { return term(kAddend, row, col); });
}

void Trial::multiply_in_f64() {
  std::vector<std::int64_t> rows;  // The first of each kind.
  std::vector<bool> is_seen(RandomCodes::kDistinctBlocks * kDistinct);
  for (std::int64_t row = 0; row < case_.m; ++row) {
    if (!is_seen[kind_of_row(row)]) rows.push_back(row);
    is_seen[kind_of_row(row)] = true;
  }
  const bool scaled = case_.types.d != DType::i32;
  const std::vector<double> a = values_of(a_, false, rows, a_scales_, scaled);
  const std::vector<double> b = values_of(b_, true, range(0, std::min(case_.n, kDistinct) - 1), b_scales_, scaled);
  const std::int64_t depth = case_.k;
  sums_.resize(is_seen.size() * kDistinct);
#pragma omp parallel for if (depth > 200)
  for (std::int64_t row = 0; row < std::ssize(rows); ++row) {
    for (std::int64_t col = 0; col < std::min(case_.n, kDistinct); ++col) {
      double value = 0;
      double magnitude = 0;
#pragma omp simd reduction(+ : value, magnitude)
      for (std::int64_t k = 0; k < depth; ++k) {
        const double product = a[row * depth + k] * b[col * depth + k];
        value += product;
        magnitude += std::abs(product);
      }
      sums_[kind_of_row(rows[row]) * kDistinct + col] = {value, magnitude};
    }
  }
}

Trial::Arguments Trial::arguments(MatrixView d, Context context) const {
  const bool is_linear = case_.operation == Operation::linear;
  const auto as_passed = [&](MatrixView view) { return is_linear ? view.transposed() : view; };
  Operand a = a_.view();
  if (packed_) a = SparseView{packed_->span().data(), case_.types.a, case_.m, case_.k, target_.device};
  const Operand b = as_passed(b_.view());
  Epilogue epilogue{.activation = case_.activation, .alpha = case_.alpha, .beta = case_.beta};
  if (case_.addend != Addend::none) epilogue.addend = as_passed(addend_ ? addend_->view() : d);
  if (bias_) epilogue.bias = as_passed(bias_->view());
  if (context.kernel.empty()) context.kernel = target_.kernel;
  if (context.threads == 0) context.threads = case_.threads;
  context.fast_accumulation = case_.fast_accumulation;
  return {is_linear ? b : a, is_linear ? a : b, as_passed(d), epilogue, context};
}

QuantizedMatrixView Trial::quantized_weight() const {
  return {span_of(packed_).data(), weight_format(), case_.m, case_.k, target_.device};
}

Activations Trial::activations() const {
  const MatrixView tokens = b_.view().transposed();
  const bool is_linear = case_.operation == Operation::linear;
  if (!b_scales_) return is_linear ? tokens : b_.view();
  const QuantizedView quantized = b_scales_->with(tokens);
  return is_linear ? quantized : quantized.transposed();
}

template <class Query>
auto Trial::ask(const Context& context, Query query) const {
  const auto [first, second, result, epilogue, full_context] = arguments(d_.view(), context);
  if (a_scales_) return query(case_.operation, quantized_weight(), activations(), result, epilogue, full_context);
  return query(case_.operation, first, second, result, epilogue, full_context);
}

void Trial::call_into(MatrixView d, const Context& context) const {
  const auto [first, second, result, epilogue, full_context] = arguments(d, context);
  if (case_.operation == Operation::linear) {
    if (a_scales_) return linear(activations(), quantized_weight(), result, epilogue, full_context);
    linear(std::get<ConstMatrixView>(first), second, result, epilogue, full_context);
  } else {
    if (a_scales_) return matmul(quantized_weight(), activations(), result, epilogue, full_context);
    matmul(first, std::get<ConstMatrixView>(second), result, epilogue, full_context);
  }
}

std::size_t Trial::workspace_bytes(const Context& context) const {
  return ask(context, [](const auto&... all) { return halftile::workspace_bytes(all...); });
}

std::vector<std::string> Trial::configurations() const {
  const detail::Problem problem = ask({}, [](const auto&... all) { return detail::make_problem(all...); });
  const auto& multiplier = dynamic_cast<const gpu::Multiplier&>(*detail::backend(target_.device).multiplier);
  std::vector<std::string> names;
  for (const auto& candidate : multiplier.candidates(problem, {.kernel = target_.kernel})) {
    names.push_back(candidate.name());
  }
  return names;
}

double Trial::addend_at(std::int64_t row, std::int64_t col) const {
  if (case_.addend == Addend::none || case_.beta == 0) return 0;
  return addend_ ? addend_->at(row, col) : round_to(case_.types.d, term(kAddend, row, col));
}

std::int64_t Trial::kind_of_row(std::int64_t row) const {
  const std::int64_t side = case_.a_blocks.granularity.rows;
  return original_of(row) + (side > 1 ? row / side % RandomCodes::kDistinctBlocks * kDistinct : 0);
}

const Trial::Sum& Trial::sum_at(std::int64_t row, std::int64_t col) const {
  return sums_[kind_of_row(row) * kDistinct + original_of(col)];
}

// The bounds of docs/numerics.md.
double Trial::rounding_error(const Sum& sum, double other_terms) const {
  if (case_.data != Data::uniform) return 0;
  const auto depth = static_cast<double>(case_.k);
  const double products = std::abs(case_.alpha) * sum.magnitude;
  // Each of k additions and the epilogue's four steps may lose a whole f32 ulp, as tensor cores truncate.
  if (!a_scales_) return (depth + 4) * 0x1p-23 * (products + other_terms);
  const double in_f32 = (depth + 8) * 0x1p-23 * (products + other_terms);
  const DType tokens = case_.types.b;
  if (!b_scales_) {
    const double roundoff = tokens == DType::f16 ? 0x1p-11 : tokens == DType::bf16 ? 0x1p-8 : 0x1p-24;
    return in_f32 + (2 + roundoff) * roundoff * products;
  }
  if (tokens == DType::int8 && case_.k <= detail::kMaxInt8Depth) {
    return 4 * 0x1p-23 * (std::abs(case_.alpha * sum.value) + other_terms);
  }
  if (tokens == DType::int8 || !has_narrow_fp8_sums(target_.device)) return in_f32;
  // An instruction cuts its 32 products, the accumulator and its result to 13 fraction bits of the largest.
  const double instructions = case_.fast_accumulation ? std::max(std::ceil(depth / 32), 4.0) : 4;
  return in_f32 + 34 * instructions * 0x1p-13 * products;
}

Trial::Expected Trial::expected(std::int64_t row, std::int64_t col) const {
  const Sum& sum = sum_at(row, col);
  const double addend = case_.beta * addend_at(row, col);
  const double bias = bias_ ? bias_->at(case_.bias == Bias::per_m ? row : 0, case_.bias == Bias::per_n ? col : 0) : 0;
  const double x = case_.alpha * sum.value + addend + bias;
  const double value = activate(case_.activation, x);
  if (!std::isfinite(x)) return {value, 0};

  const double error = rounding_error(sum, std::abs(addend) + std::abs(bias));
  if (case_.activation == Activation::none || case_.activation == Activation::relu) return {value, error};
  constexpr double kSteepestSlope = 1.13;  // GELU's, at the square root of 2.
  return {value, kSteepestSlope * error + 1e-6 * std::max(1.0, std::abs(x))};
}

bool Trial::is_right(std::int64_t row, std::int64_t col) const {
  // Whether NaN or Inf in B meets a pruned zero is unspecified, but only for the column that holds it. Row 0 of A is
  // finite, so it tells which those are.
  if (case_.sparse && !std::isfinite(sum_at(0, col).value)) return !d_.is_poison(row, col);
  const auto [want, error] = expected(row, col);
  const double got = d_.at(row, col);
  if (std::isnan(want)) return std::isnan(got) && !d_.is_poison(row, col);
  if (got == want) return true;
  const bool has_fixed_bound = case_.types.a == DType::f16 && case_.types.b == DType::f16 && case_.k < 2048 &&
                               case_.data == Data::uniform && std::abs(case_.alpha) <= 1;
  // Rounding is monotonic, so this allows one rounding and no more. Both comparisons are false for NaN.
  return round_to(case_.types.d, want - error) <= got && got <= round_to(case_.types.d, want + error) &&
         (!has_fixed_bound || std::abs(got - want) <= std::max(1.0, std::abs(want)) / 256);
}

std::string Trial::faults(const Context& context) {
  synchronize(target_.device, context);
  return d_.faults([&](std::int64_t row, std::int64_t col) { return is_right(row, col); },
                   [&](std::int64_t row, std::int64_t col) { return expected(row, col).value; });
}

std::vector<std::uint8_t> Trial::result_bytes(const Context& context) {
  synchronize(target_.device, context);
  d_.download();
  return d_.bytes();
}

std::string Trial::describe() const {
  constexpr std::array kData{"integers", "uniform", "special"};
  constexpr std::array kBiases{"", "per_m", "per_n", "scalar"};
  constexpr std::array kPatterns{"", " negative_scales", " wide_scales", " zero_blocks"};
  std::string a = packed_ ? concat("2:4 ", name(case_.types.a)) : layout_of(a_);
  std::string b = layout_of(b_);
  if (a_scales_) a = concat("(", test::describe(weight_format()), ")");
  if (b_scales_) b += concat("(", test::describe(token_format()), "; ", layout_of(b_scales_->factors), ")");
  std::string text = concat(case_.operation == Operation::linear ? "linear" : "matmul", " m=", case_.m, " n=", case_.n,
                            " k=", case_.k, " a=", a, " b=", b, " d=", layout_of(d_));
  if (case_.addend != Addend::none) text += concat(" x=", addend_ ? layout_of(*addend_) : "d", " beta=", case_.beta);
  if (bias_) text += concat(" bias=", kBiases.at(static_cast<int>(case_.bias)), " ", layout_of(*bias_));
  if (case_.alpha != 1) text += concat(" alpha=", case_.alpha);
  if (case_.activation != Activation::none) text += concat(" ", name(case_.activation));
  if (case_.a_scale != 1) text += concat(" a_scale=", case_.a_scale);
  if (case_.threads != 0) text += concat(" threads=", case_.threads);
  if (case_.scale_pattern != ScalePattern::plain) text += kPatterns.at(static_cast<int>(case_.scale_pattern));
  if (case_.fast_accumulation) text += " fast_accumulation";
  return text + concat(" ", kData.at(static_cast<int>(case_.data)), " seed=", case_.seed, " kernel=\"",
                       ask({}, [](const auto&... all) { return kernel_name(all...); }), "\"");
}

}  // namespace halftile::test
