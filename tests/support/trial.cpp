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

// Past this many, each row of A and each column of B is a copy of a random earlier one. The f64 product then stays
// small however large the problem is, and still gives every element.
constexpr std::int64_t kDistinct = 61;

enum Stream : std::uint8_t { kA, kB, kAddend, kBias };

constexpr std::array<double, 3> kSpecials{NAN, HUGE_VAL, -HUGE_VAL};

std::int64_t original_of(std::int64_t line) {
  return line < kDistinct ? line : static_cast<std::int64_t>(hash(0, line) % kDistinct);
}

double draw(Data data, std::uint64_t bits) {
  return data == Data::uniform ? static_cast<double>(bits >> 11) * 0x1p-53 * 10 - 5 : small_integer(bits);
}

/// The order in D = A·B of a matrix that `linear` takes transposed.
Order oriented(const Case& problem, Order order) {
  if (problem.operation == Operation::matmul) return order;
  return order == Order::row_major ? Order::col_major : Order::row_major;
}

DType term_type(const Types& types, bool narrow) {
  if (!narrow) return types.d;
  return types.a == DType::f32 ? types.b : types.a;
}

/// The first rows of a matrix, or its first columns, one after another.
std::vector<double> distinct_lines(const Matrix& matrix, bool columns) {
  const MatrixView view = columns ? matrix.view().transposed() : matrix.view();
  const std::int64_t lines = std::min(view.rows, kDistinct);
  std::vector<double> values(lines * view.cols);
#pragma omp parallel for if (values.size() > 20'000)
  for (std::int64_t line = 0; line < lines; ++line) {
    for (std::int64_t k = 0; k < view.cols; ++k) {
      values[line * view.cols + k] = columns ? matrix.at(k, line) : matrix.at(line, k);
    }
  }
  return values;
}

/// Such as "f16[136,1]+2": the type, the strides, and the bytes past a multiple of 16.
std::string layout_of(const Matrix& matrix) {
  const MatrixView view = matrix.view();
  const auto offset = reinterpret_cast<std::uintptr_t>(view.data) % 16;
  return concat(name(view.dtype), "[", view.row_stride, ",", view.col_stride, "]",
                offset == 0 ? "" : concat("+", offset));
}

}  // namespace

Trial::Trial(const Case& problem, Target target)
    : case_(problem),
      target_(std::move(target)),
      a_(target_.device, case_.types.a, case_.m, case_.k, case_.sparse ? Order::row_major : case_.a_order,
         case_.a_spacing),
      b_(target_.device, case_.types.b, case_.k, case_.n, oriented(case_, case_.b_order), case_.b_spacing),
      d_(make_result()) {
  const Device device = target_.device;
  if (case_.sparse) packed_.emplace(device, packed_bytes(case_.m, case_.k, case_.types.a, device), case_.seed % 3 * 16);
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
  return special ? kSpecials[bits % 3] : draw(case_.data, bits);
}

double Trial::term(std::uint64_t stream, std::int64_t row, std::int64_t col) const {
  const std::uint64_t bits = hash(4 * case_.seed + stream, row, col);
  return case_.data == Data::special && bits % 8 == 0 ? kSpecials[bits % 3] : draw(case_.data, bits);
}

void Trial::load() {
  a_.fill([&](std::int64_t row, std::int64_t k) { return factor(kA, row, k) * case_.a_scale; });
  b_.fill([&](std::int64_t k, std::int64_t col) { return factor(kB, col, k); });
  if (packed_) compress_into(a_.view(), packed_->span());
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
  const std::vector<double> a = distinct_lines(a_, false);
  const std::vector<double> b = distinct_lines(b_, true);
  const std::int64_t depth = case_.k;
  sums_.resize(kDistinct * kDistinct);
#pragma omp parallel for if (depth > 200)
  for (std::int64_t row = 0; row < std::min(case_.m, kDistinct); ++row) {
    for (std::int64_t col = 0; col < std::min(case_.n, kDistinct); ++col) {
      double value = 0;
      double magnitude = 0;
#pragma omp simd reduction(+ : value, magnitude)
      for (std::int64_t k = 0; k < depth; ++k) {
        const double product = a[row * depth + k] * b[col * depth + k];
        value += product;
        magnitude += std::abs(product);
      }
      sums_[row * kDistinct + col] = {value, magnitude};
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
  return {is_linear ? b : a, is_linear ? a : b, as_passed(d), epilogue, context};
}

void Trial::call_into(MatrixView d, const Context& context) const {
  const auto [first, second, result, epilogue, full_context] = arguments(d, context);
  if (case_.operation == Operation::linear) {
    linear(std::get<ConstMatrixView>(first), second, result, epilogue, full_context);
  } else {
    matmul(first, std::get<ConstMatrixView>(second), result, epilogue, full_context);
  }
}

std::size_t Trial::workspace_bytes(const Context& context) const {
  const auto [first, second, result, epilogue, full_context] = arguments(d_.view(), context);
  return halftile::workspace_bytes(case_.operation, first, second, result, epilogue, full_context);
}

std::vector<std::string> Trial::configurations() const {
  const auto [first, second, result, epilogue, context] = arguments(d_.view(), {});
  const detail::Problem problem = detail::make_problem(case_.operation, first, second, result, epilogue, context);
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

const Trial::Sum& Trial::sum_at(std::int64_t row, std::int64_t col) const {
  return sums_[original_of(row) * kDistinct + original_of(col)];
}

Trial::Expected Trial::expected(std::int64_t row, std::int64_t col) const {
  const Sum& sum = sum_at(row, col);
  const double addend = case_.beta * addend_at(row, col);
  const double bias = bias_ ? bias_->at(case_.bias == Bias::per_m ? row : 0, case_.bias == Bias::per_n ? col : 0) : 0;
  const double x = case_.alpha * sum.value + addend + bias;
  const double value = activate(case_.activation, x);
  if (!std::isfinite(x)) return {value, 0};

  // Each of k additions and the epilogue's four steps may lose a whole f32 ulp, as tensor cores truncate.
  const double magnitude = std::abs(case_.alpha) * sum.magnitude + std::abs(addend) + std::abs(bias);
  const double error = case_.data == Data::uniform ? static_cast<double>(case_.k + 4) * 0x1p-23 * magnitude : 0;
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
  std::string text = concat(case_.operation == Operation::linear ? "linear" : "matmul", " m=", case_.m, " n=", case_.n,
                            " k=", case_.k, " a=", packed_ ? concat("2:4 ", name(case_.types.a)) : layout_of(a_),
                            " b=", layout_of(b_), " d=", layout_of(d_));
  if (case_.addend != Addend::none) text += concat(" x=", addend_ ? layout_of(*addend_) : "d", " beta=", case_.beta);
  if (bias_) text += concat(" bias=", kBiases.at(static_cast<int>(case_.bias)), " ", layout_of(*bias_));
  if (case_.alpha != 1) text += concat(" alpha=", case_.alpha);
  if (case_.activation != Activation::none) text += concat(" ", name(case_.activation));
  if (case_.a_scale != 1) text += concat(" a_scale=", case_.a_scale);
  if (case_.threads != 0) text += concat(" threads=", case_.threads);
  const auto [first, second, result, epilogue, context] = arguments(d_.view(), {});
  return text + concat(" ", kData.at(static_cast<int>(case_.data)), " seed=", case_.seed, " kernel=\"",
                       kernel_name(case_.operation, first, second, result, epilogue, context), "\"");
}

}  // namespace halftile::test
