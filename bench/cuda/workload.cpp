#include "workload.hpp"

#include <algorithm>
#include <cmath>

#include <halftile/kernel/element.hpp>

#include "kernels.hpp"
#include "measure/random.hpp"
#include "measure/timing.hpp"

namespace halftile::bench {
namespace {

using measure::Matrix;
using measure::random_normal;

enum Seed : std::uint8_t { kWeightSeed, kInputSeed, kTermSeed };

/// Scaled so that results are near 1, where GELU bends and f16 is far from overflow.
Matrix random_weight(DType dtype, Weight shape, bool sparse) {
  const float deviation = 1 / std::sqrt(static_cast<float>(shape.in));
  return (sparse ? measure::random_sparse : random_normal)(dtype, shape.out, shape.in, kWeightSeed, deviation);
}

/// Reads `copies_per_call` copies with each launch.
double time_read(const measure::Rotation& rotation, int copies_per_call) {
  const auto read = [&](int copy, void* stream) {
    launch_read({rotation.data(copy), rotation.bytes() * copies_per_call}, stream);
  };
  const measure::Contender reader{read, rotation.copies() / copies_per_call};
  return measure::time_interleaved(kGpu, {&reader, 1}, {.seconds = 0.005, .rounds = 3}).front().seconds;
}

BareRead time_bare_read(const measure::Rotation& rotation) {
  const auto all_bytes = static_cast<double>(rotation.bytes() * rotation.copies());
  return {time_read(rotation, 1), all_bytes / time_read(rotation, rotation.copies())};
}

Epilogue epilogue_of(const RowKind& kind, ConstMatrixView term) {
  if (kind.bias_gelu) return {.bias = term, .activation = Activation::gelu};
  return kind.addend ? Epilogue{.addend = term} : Epilogue{};
}

ConstMatrixView unpadded(const RowKind& kind, ConstMatrixView input, Shape shape) {
  if (kind.is_layer()) input.rows = shape.n;
  return input;
}

}  // namespace

Weights::Weights(DType dtype, Weight shape, bool sparse)
    : host(random_weight(dtype, shape, sparse)),
      dense(host.to(kGpu)),
      rotation(sparse ? measure::Rotation(compress(dense.view())) : measure::Rotation(dense, kGpu)) {}

Output::Output(DType dtype, std::int64_t rows, std::int64_t cols, bool transposed)
    : device_(dtype, rows, cols, kGpu), host_(dtype, rows, cols), transposed_(transposed) {}

ConstMatrixView Output::download(Shape shape) {
  host_.copy_from(device_);
  ConstMatrixView result = transposed_ ? host_.view().transposed() : host_.view();
  result.rows = shape.m;
  result.cols = shape.n;
  return result;
}

struct Workload::HostOperands {
  HostOperands(const RowKind& kind, DType dtype, Shape shape)
      : input(kind.is_layer() ? random_normal(dtype, kernel::round_up(shape.n, kTokenMultiple), shape.k, kInputSeed)
                              : random_normal(dtype, shape.k, shape.n, kInputSeed)),
        term(kind.addend ? random_normal(dtype, shape.m, shape.n, kTermSeed)
                         : random_normal(dtype, kind.bias_gelu ? 1 : 0, shape.m, kTermSeed)) {}

  [[nodiscard]] measure::Reference reference(const RowKind& kind, const Matrix& weight, Shape shape) const {
    const auto canonical = [&](ConstMatrixView view) { return kind.is_layer() ? view.transposed() : view; };
    return {weight.view(), canonical(unpadded(kind, input.view(), shape)), epilogue_of(kind, canonical(term.view()))};
  }

  Matrix input;
  Matrix term;
};

Workload::Workload(const RowKind& kind, Weights& weights, Shape shape, bool with_reference)
    : Workload(kind, weights, shape, with_reference, HostOperands(kind, weights.host.view().dtype, shape)) {}

Workload::Workload(const RowKind& kind, Weights& weights, Shape shape, bool with_reference, const HostOperands& host)
    : kind(kind),
      weights(weights),
      shape(shape),
      input(host.input.to(kGpu)),
      term(host.term.to(kGpu)),
      reference(with_reference ? std::optional(host.reference(kind, weights.host, shape)) : std::nullopt),
      output(kind.is_layer() ? std::make_shared<Output>(dtype(), shape.n, shape.m, true)
                             : std::make_shared<Output>(dtype(), shape.m, shape.n, false)) {}

Epilogue Workload::epilogue() const { return epilogue_of(kind, term.view()); }

ConstMatrixView Workload::unpadded_input() const { return unpadded(kind, input.view(), shape); }

double Workload::roofline_seconds(double peak_tflops) const {
  const auto other_bytes = static_cast<double>((shape.m + shape.k) * shape.n * size_of(dtype()) + term.bytes().size());
  const double uncached_bytes = std::max(other_bytes - static_cast<double>(l2_cache_bytes()), 0.0);
  const double flops = 2 * static_cast<double>(shape.m * shape.n * shape.k);
  if (!weights.bare_read) weights.bare_read = time_bare_read(weights.rotation);
  const BareRead read = *weights.bare_read;
  return std::max(read.seconds + uncached_bytes / read.bytes_per_second, flops / (peak_tflops * 1e12));
}

}  // namespace halftile::bench
