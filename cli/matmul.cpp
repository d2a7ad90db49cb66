#include <algorithm>
#include <array>
#include <cmath>
#include <iomanip>

#include <nlohmann/json.hpp>

#include "core/fail.hpp"
#include "measure/quantized.hpp"
#include "measure/random.hpp"
#include "measure/reference.hpp"
#include "measure/table.hpp"
#include "product.hpp"
#include "target.hpp"

namespace halftile::cli {
namespace {

using detail::concat;
using measure::fixed;
using measure::Matrix;

constexpr measure::Effort kMatmulEffort{0.25};

struct Outcome {
  std::string kernel;
  measure::Verdict verdict;
  measure::Timing timing;
  std::size_t bytes = 0;
};

class Matmul : public Command {
  void declare(Arguments& arguments) override {
    arguments.positional("M", m_, "Rows of A and X");
    arguments.positional("N", n_, "Columns of B and X");
    arguments.positional("K", k_, "Columns of A, and rows of B");
    arguments.flag("--sparse", sparse_, "Make A 2:4, and multiply it packed");
    arguments.type("--weights", weights_, {DType::int4, DType::int8, DType::fp8},
                   "Quantise A: int4 in groups of 128, and the others by row");
    arguments.type("--activations", activations_, {DType::int8, DType::fp8},
                   "Quantise B too, by column, to the type of --weights");
    arguments.needs_same("--activations", "--weights");
    arguments.dtype(dtype_, "The type of the matrices that are not quantised (default: f16)");
    arguments.choice("--activation", activation_, {"none", "relu", "gelu", "gelu_tanh", "silu"},
                     "none (the default), relu, gelu, gelu_tanh or silu");
    target_.declare(arguments);
    arguments.explain(
        "Computes X = activation(A·B + X) in place on seeded random data, checks it against f64, and times it.\n"
        "A failed check gives exit status 1.\n\n"
        "Example: halftile matmul 4096 16 4096 --weights int4 --sparse --dtype bf16");
  }

  [[nodiscard]] DType dtype() const { return dtype_.value_or(DType::f16); }

  /// The product then has the deviation of X, so neither hides an error in the other.
  [[nodiscard]] float deviation() const {
    return 1 / std::sqrt(std::max(static_cast<float>(k_) / (sparse_ ? 2.0F : 1.0F), 1.0F));
  }

  [[nodiscard]] Epilogue epilogue(ConstMatrixView x) const {
    return {.addend = x, .activation = find_activation(activation_)};
  }

  /// `b` is on the weights' device, and `x` on the host. With `by_columns`, `x` holds the transpose of X.
  [[nodiscard]] Outcome check_and_time(const measure::Rotation& weights, const Activations& b, const Matrix& x,
                                       bool by_columns, const measure::Reference& reference, Device device) const {
    const auto oriented = [&](MatrixView view) { return by_columns ? view.transposed() : view; };
    Matrix result = x.to(device);
    const MatrixView d = oriented(result.view());
    const Product product(Operation::matmul, weights, b, d, epilogue(d), target_.context());
    product.run_and_wait();
    const measure::Verdict verdict = reference.check(oriented(result.to({}).view()));
    const measure::Timing timing = measure::time_interleaved(device, std::array{product.job()}, kMatmulEffort).front();
    return {product.kernel(), verdict, timing, 2 * x.bytes().size()};
  }

  [[nodiscard]] Outcome multiply(Device device) const {
    const Matrix a = (sparse_ ? measure::random_sparse : measure::random_normal)(dtype(), m_, k_, 1, deviation());
    const Matrix b = measure::random_normal(dtype(), k_, n_, 2);
    const Matrix x = measure::random_normal(dtype(), m_, n_, 3);
    const measure::Reference reference(a.view(), b.view(), epilogue(x.view()));
    const Matrix input = b.to(device);
    Outcome outcome = check_and_time(rotate(a, sparse_, device), input.view(), x, false, reference, device);
    outcome.bytes += (sparse_ ? packed_bytes(m_, k_, dtype(), device) : a.bytes().size()) + b.bytes().size();
    return outcome;
  }

  /// B and X lie as a layer's input and output do, with a token in each contiguous column.
  [[nodiscard]] Outcome multiply_quantized(DType codes, Device device) const {
    const QuantizedFormat format = measure::usual_format(codes, dtype(), sparse_);
    const Quantized a = measure::random_quantized(format, m_, k_, 1, deviation());
    const Matrix x = measure::random_normal(dtype(), n_, m_, 3);
    Matrix b = measure::random_normal(dtype(), n_, k_, 2);
    const Matrix floats = b.to(device);
    Activations input = floats.view().transposed();
    std::size_t b_bytes = b.bytes().size();
    std::optional<Quantized> tokens;
    if (activations_) {
      tokens = quantize(floats.view(), measure::usual_format(*activations_, dtype()));
      input = QuantizedView(*tokens).transposed();
      b = measure::dequantized(tokens->to({}));
      b_bytes = n_ * (k_ + size_of(tokens->view().scales.dtype));
    }
    const measure::Reference reference(measure::dequantized(a).view(), b.view().transposed(),
                                       epilogue(x.view().transposed()),
                                       measure::product_error(activations_.value_or(dtype()), k_, device));
    Outcome outcome = check_and_time(rotate(a, sparse_, device), input, x, true, reference, device);
    outcome.bytes += packed_bytes(m_, k_, format, device) + b_bytes;
    return outcome;
  }

  /// Such as ", A is 2:4 int8, B is int8".
  [[nodiscard]] std::string factors_text() const {
    std::string text = sparse_ || weights_ ? ", A is" : "";
    if (sparse_) text += " 2:4";
    if (weights_) text += concat(' ', name(*weights_));
    if (activations_) text += concat(", B is ", name(*activations_));
    return text;
  }

  void run(Report& report) override {
    const Device device = target_.device();
    check_dtype(dtype(), device);
    const auto [kernel, verdict, timing, bytes] = weights_ ? multiply_quantized(*weights_, device) : multiply(device);
    const double microseconds = timing.seconds * 1e6;
    const double flops = 2 * static_cast<double>(m_) * static_cast<double>(n_) * static_cast<double>(k_);
    const double tflops = flops / timing.seconds / 1e12;
    const double gbytes_per_s = static_cast<double>(bytes) / timing.seconds / 1e9;
    report.failure = verdict.failure;
    report.json = {{"m", m_},
                   {"n", n_},
                   {"k", k_},
                   {"sparse", sparse_},
                   {"weights", weights_ ? Json(name(*weights_)) : Json()},
                   {"activations", activations_ ? Json(name(*activations_)) : Json()},
                   {"dtype", name(dtype())},
                   {"activation", activation_},
                   {"device", name(device)},
                   {"hardware", describe(device)},
                   {"kernel", kernel},
                   {"passed", verdict.passed()},
                   {"relative_error", verdict.relative_error},
                   {"microseconds", microseconds},
                   {"spread", timing.spread},
                   {"tflops", tflops},
                   {"bytes", bytes},
                   {"gbytes_per_s", gbytes_per_s}};
    std::string& text = report.text;
    text += concat("problem  X = ", activation_ == "none" ? "A·B + X" : activation_ + "(A·B + X)", ", ", m_, 'x', n_,
                   'x', k_, ", ", name(dtype()), factors_text(), '\n');
    text += concat("device   ", device_text(device), "\nkernel   ", kernel, '\n');
    text += concat("check    ", verdict.passed() ? "passed" : "FAILED", ", relative error ", std::scientific,
                   std::setprecision(1), verdict.relative_error, '\n');
    text +=
        concat("time     ", fixed(microseconds, 1), " µs (spread ", fixed(100 * timing.spread, 0), "%), ",
               fixed(tflops, 3), sparse_ ? " dense-equivalent" : "", " TFLOP/s, ", fixed(gbytes_per_s, 1), " GB/s\n");
  }

  std::int64_t m_ = 0;
  std::int64_t n_ = 0;
  std::int64_t k_ = 0;
  bool sparse_ = false;
  std::optional<DType> weights_;
  std::optional<DType> activations_;
  std::optional<DType> dtype_;
  std::string activation_ = "none";
  Target target_;
};

}  // namespace

std::unique_ptr<Command> make_matmul() { return std::make_unique<Matmul>(); }

}  // namespace halftile::cli
