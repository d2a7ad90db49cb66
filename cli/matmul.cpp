#include <algorithm>
#include <array>
#include <cmath>
#include <iomanip>

#include <nlohmann/json.hpp>

#include "core/fail.hpp"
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
    arguments.dtype(dtype_, "The type of all matrices (default: f16)");
    arguments.choice("--activation", activation_, {"none", "relu", "gelu", "gelu_tanh", "silu"},
                     "none (the default), relu, gelu, gelu_tanh or silu");
    target_.declare(arguments);
    arguments.explain(
        "Computes X = activation(A·B + X) in place on seeded random data, checks it against f64, and times it.\n"
        "A failed check gives exit status 1.\n\n"
        "Example: halftile matmul 4096 16 4096 --sparse --dtype bf16");
  }

  [[nodiscard]] DType dtype() const { return dtype_.value_or(DType::f16); }

  [[nodiscard]] Outcome multiply(Device device) const {
    // The product then has the deviation of X, so neither hides an error in the other.
    const float deviation = 1 / std::sqrt(std::max(static_cast<float>(k_) / (sparse_ ? 2.0F : 1.0F), 1.0F));
    const Matrix a = (sparse_ ? measure::random_sparse : measure::random_normal)(dtype(), m_, k_, 1, deviation);
    const Matrix b = measure::random_normal(dtype(), k_, n_, 2);
    const Matrix x = measure::random_normal(dtype(), m_, n_, 3);
    const Activation activation = find_activation(activation_);
    const measure::Reference reference(a.view(), b.view(), {.addend = x.view(), .activation = activation});

    const measure::Rotation weights = rotate(a, sparse_, device);
    const Matrix input = b.to(device);
    Matrix result = x.to(device);
    const Product product(Operation::matmul, weights, input.view(), result.view(),
                          {.addend = result.view(), .activation = activation}, target_.context());
    product.run_and_wait();
    const measure::Verdict verdict = reference.check(result.to({}).view());
    const measure::Timing timing =
        measure::time_interleaved(device, std::array{product.contender()}, kMatmulEffort).front();
    const std::size_t a_bytes = sparse_ ? packed_bytes(m_, k_, dtype(), device) : a.bytes().size();
    return {product.kernel(), verdict, timing, a_bytes + b.bytes().size() + 2 * x.bytes().size()};
  }

  void run(Report& report) override {
    const Device device = target_.device();
    check_dtype(dtype(), device);
    const auto [kernel, verdict, timing, bytes] = multiply(device);
    const double microseconds = timing.seconds * 1e6;
    const double flops = 2 * static_cast<double>(m_) * static_cast<double>(n_) * static_cast<double>(k_);
    const double tflops = flops / timing.seconds / 1e12;
    const double gbytes_per_s = static_cast<double>(bytes) / timing.seconds / 1e9;
    report.failure = verdict.failure;
    report.json = {{"m", m_},
                   {"n", n_},
                   {"k", k_},
                   {"sparse", sparse_},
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
                   'x', k_, ", ", name(dtype()), sparse_ ? ", A is 2:4\n" : "\n");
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
  std::optional<DType> dtype_;
  std::string activation_ = "none";
  Target target_;
};

}  // namespace

std::unique_ptr<Command> make_matmul() { return std::make_unique<Matmul>(); }

}  // namespace halftile::cli
