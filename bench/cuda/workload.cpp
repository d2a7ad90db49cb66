#include "workload.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include <halftile/kernel/element.hpp>

#include "core/fail.hpp"
#include "kernels.hpp"
#include "measure/quantized.hpp"
#include "measure/random.hpp"
#include "measure/timing.hpp"

namespace halftile::bench {
namespace {

using measure::Matrix;
using measure::random_normal;

enum Seed : std::uint8_t { kWeightSeed, kInputSeed, kTermSeed };

/// Scaled so that results are near 1, where GELU bends and f16 is far from overflow.
float deviation_of(Weight shape) { return 1 / std::sqrt(static_cast<float>(shape.in)); }

Matrix random_weight(DType dtype, Weight shape, bool sparse) {
  return (sparse ? measure::random_sparse : random_normal)(dtype, shape.out, shape.in, kWeightSeed,
                                                           deviation_of(shape));
}

std::optional<Quantized> random_codes(const RowKind& kind, DType dtype, Weight shape) {
  if (!kind.codes) return {};
  QuantizedFormat format = measure::usual_format(*kind.codes, dtype, kind.sparse);
  format.granularity = kind.granularity.value_or(format.granularity);
  format.zero_points = kind.zero_points;
  return measure::random_quantized(format, shape.out, shape.in, kWeightSeed, deviation_of(shape));
}

/// For a peer: the codes, or the values in a float type.
Matrix dense_form(const QuantizedView& weight, DType dtype) {
  Matrix dense(dtype, weight.codes.rows, weight.codes.cols);
  if (dtype == weight.codes.dtype) {
    std::memcpy(dense.view().data, weight.codes.data, dense.bytes().size());
  } else {
    dequantize(weight, dense.view());
  }
  return dense.to(kGpu);
}

double product_error_of(const RowKind& kind, DType dtype, Shape shape) {
  if (!kind.codes) return 0;
  return measure::product_error(kind.quantized_tokens ? *kind.codes : dtype, shape.k, kGpu, kind.fast_accumulation);
}

/// Reads `copies_per_call` copies with each launch.
double time_read(const measure::Rotation& rotation, int copies_per_call) {
  const auto read = [&](int copy, void* stream) {
    launch_read({rotation.data(copy), rotation.bytes() * copies_per_call}, stream);
  };
  const measure::Job reader{read, rotation.copies() / copies_per_call};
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

QuantizedView unpadded(QuantizedView tokens, Shape shape) {
  tokens.codes.rows = tokens.scales.rows = shape.n;
  return tokens;
}

}  // namespace

Weights::Weights(const RowKind& kind, DType dtype, Weight shape)
    : dtype(dtype),
      quantized(random_codes(kind, dtype, shape)),
      host(quantized ? measure::dequantized(*quantized) : random_weight(dtype, shape, kind.sparse)),
      dense(quantized ? dense_form(*quantized, kind.quantized_tokens ? quantized->view().codes.dtype : dtype)
                      : host.to(kGpu)),
      rotation(quantized     ? measure::Rotation(prepack(quantized->to(kGpu), kind.sparse))
               : kind.sparse ? measure::Rotation(compress(dense.view()))
                             : measure::Rotation(dense, kGpu)) {}

const measure::Rotation& Weights::dense_rotation() {
  if (!quantized) return rotation;
  if (!peer_rotation) peer_rotation = std::make_shared<measure::Rotation>(dense, kGpu);
  return *peer_rotation;
}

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
      : input(kind.is_layer()
                  ? random_normal(dtype, kernel::round_up(shape.n, kind.token_multiple()), shape.k, kInputSeed)
                  : random_normal(dtype, shape.k, shape.n, kInputSeed)),
        term(kind.addend ? random_normal(dtype, shape.m, shape.n, kTermSeed)
                         : random_normal(dtype, kind.bias_gelu ? 1 : 0, shape.m, kTermSeed)) {
    if (!kind.codes || !kind.quantized_tokens) return;
    QuantizedFormat format = measure::usual_format(*kind.codes, dtype);
    if (kind.granularity) format.granularity = Granularity::group(kind.granularity->cols);
    tokens = quantize(input.view(), format);
  }

  [[nodiscard]] measure::Reference reference(const RowKind& kind, const Matrix& weight, Shape shape) const {
    const double error = product_error_of(kind, input.view().dtype, shape);
    if (tokens) return {weight.view(), measure::dequantized(unpadded(*tokens, shape)).view().transposed(), {}, error};
    const auto canonical = [&](ConstMatrixView view) { return kind.is_layer() ? view.transposed() : view; };
    return {weight.view(), canonical(unpadded(kind, input.view(), shape)), epilogue_of(kind, canonical(term.view())),
            error};
  }

  Matrix input;
  Matrix term;
  std::optional<Quantized> tokens;
};

Workload::Workload(const RowKind& kind, Weights& weights, Shape shape, bool with_reference)
    : Workload(kind, weights, shape, with_reference, HostOperands(kind, weights.dtype, shape)) {}

Workload::Workload(const RowKind& kind, Weights& weights, Shape shape, bool with_reference, const HostOperands& host)
    : kind(kind),
      weights(weights),
      shape(shape),
      input(host.input.to(kGpu)),
      tokens(host.tokens ? std::optional(host.tokens->to(kGpu)) : std::nullopt),
      term(host.term.to(kGpu)),
      reference(with_reference ? std::optional(host.reference(kind, weights.host, shape)) : std::nullopt),
      output(kind.is_layer() ? std::make_shared<Output>(dtype(), shape.n, shape.m, true)
                             : std::make_shared<Output>(dtype(), shape.m, shape.n, false)) {}

Epilogue Workload::epilogue() const { return epilogue_of(kind, term.view()); }

ConstMatrixView Workload::unpadded_input() const { return unpadded(kind, input.view(), shape); }

Activations Workload::activations() const {
  return tokens ? Activations(unpadded(tokens->view(), shape)) : unpadded_input();
}

void Workload::quantize_tokens(void* stream) const {
  if (!tokens) detail::fail(Error::Kind::value, kind.name, " does not quantise its tokens");
  MutableQuantizedView out = tokens->view();
  out.codes.rows = out.scales.rows = shape.n;
  quantize_into(unpadded_input(), out, {.check_finite = false}, {.stream = stream});
}

ConstMatrixView Workload::peer_input() const {
  return tokens ? unpadded(tokens->view(), shape).codes : unpadded_input();
}

double Workload::product_error() const { return product_error_of(kind, dtype(), shape); }

Matrix Workload::with_scales(ConstMatrixView sums, double alpha) const {
  if (!tokens || !weights.quantized) detail::fail(Error::Kind::value, kind.name, " does not multiply codes");
  const Quantized host_tokens = tokens->to({});
  const ConstMatrixView weight_scales = weights.quantized->view().scales;
  Matrix result(DType::f32, shape.n, shape.m);
  for (std::int64_t token = 0; token < shape.n; ++token) {
    const double scale = kernel::load_float(host_tokens.view().scales, token, 0) / alpha;
    for (std::int64_t out = 0; out < shape.m; ++out) {
      const double sum = sums.dtype == DType::i32
                             ? static_cast<double>(*kernel::address<std::int32_t>(sums, out, token))
                             : kernel::load_float(sums, out, token);
      kernel::store_float(result.view(), token, out,
                          static_cast<float>(sum * scale * kernel::load_float(weight_scales, out, 0)));
    }
  }
  return result;
}

double Workload::roofline_seconds(double peak_tflops) const {
  // An H100's 8-bit instructions, beside its f16 ones at the same power.
  if (kind.quantized_tokens) peak_tflops *= kind.codes == DType::int8 ? 2.25 : 2;
  const std::int64_t token_bytes = shape.m * size_of(dtype()) + shape.k * size_of(peer_input().dtype);
  const auto other_bytes = static_cast<double>(shape.n * token_bytes + term.bytes().size());
  const double uncached_bytes = std::max(other_bytes - static_cast<double>(l2_cache_bytes()), 0.0);
  const double flops = 2 * static_cast<double>(shape.m * shape.n * shape.k);
  if (!weights.bare_read) weights.bare_read = time_bare_read(weights.rotation);
  const BareRead read = *weights.bare_read;
  return std::max(read.seconds + uncached_bytes / read.bytes_per_second, flops / (peak_tflops * 1e12));
}

}  // namespace halftile::bench
