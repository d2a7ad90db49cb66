#include "quantized.hpp"

#include <cmath>

#include "measure/quantized.hpp"
#include "measure/random.hpp"

namespace halftile::bench {
namespace {

using measure::Matrix;

std::optional<Quantized> codes_of(const Matrix& x, const QuantizedLayer& layer) {
  if (!layer.scheme.quantized_activations) return {};
  // oneDNN's fast kernels take only one scale for all tokens. halftile's time is the same either way.
  return quantize(x.view(), {layer.scheme.codes, Granularity::tensor()});
}

}  // namespace

QuantizedLayer::QuantizedLayer(Scheme scheme, bool sparse, DType floats, Weight shape)
    : scheme(scheme),
      floats(floats),
      weight(measure::random_quantized(measure::usual_format(scheme.codes, floats, sparse), shape.out, shape.in, 1,
                                       1 / std::sqrt(static_cast<float>(shape.in)))),
      values(measure::dequantized(weight)),
      rotation(prepack(weight, sparse)) {}

QuantizedWorkload::QuantizedWorkload(QuantizedLayer& layer, std::int64_t tokens)
    : layer(layer),
      x(measure::random_normal(layer.floats, tokens, layer.values.view().cols, 2)),
      x_codes(codes_of(x, layer)),
      reference((x_codes ? measure::dequantized(*x_codes) : x.to({})).view(), layer.values.view().transposed(), {},
                measure::product_error(x_codes ? layer.scheme.codes : layer.floats, x.view().cols, {})) {}

std::shared_ptr<Matrix> QuantizedWorkload::new_result(DType dtype) const {
  auto result = std::make_shared<Matrix>(dtype, x.view().rows, layer.values.view().rows);
  result->poison();
  return result;
}

Implementation halftile_implementation(const QuantizedWorkload& workload, const std::string& kernel) {
  const measure::Rotation& rotation = workload.layer.rotation;
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): it was made from a quantised weight.
  const auto packed = [&rotation](int copy) { return *rotation.quantized(copy); };
  const Activations x = workload.x_codes ? Activations(workload.x_codes->view()) : Activations(workload.x.view());
  const auto result = workload.new_result(workload.layer.floats);
  const auto call = [packed, x, y = result->view(), kernel](int copy, void* /*stream*/) {
    linear(x, packed(copy), y, {}, {.kernel = kernel});
  };
  return {{kernel.empty() ? "halftile" : kernel,
           kernel_name(Operation::linear, packed(0), x, result->view(), {}, {.kernel = kernel})},
          {call, rotation.copies()},
          result};
}

}  // namespace halftile::bench
