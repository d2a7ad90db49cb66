#include "quantized.hpp"

#include <cmath>

#include "measure/quantized.hpp"
#include "measure/random.hpp"

namespace halftile::bench {

using measure::Matrix;

QuantizedLayer::QuantizedLayer(Scheme scheme, bool sparse, DType floats, Weight shape)
    : scheme_(scheme),
      floats_(floats),
      weight_(measure::random_quantized(measure::usual_format(scheme.codes, floats, sparse), shape.out, shape.in, 1,
                                        1 / std::sqrt(static_cast<float>(shape.in)))),
      rotation_(prepack(weight_, sparse)) {}

QuantizedMatrixView QuantizedLayer::packed(int copy) const {
  return *rotation_.quantized(copy);  // NOLINT(bugprone-unchecked-optional-access): it was made from one.
}

std::vector<Implementation> QuantizedLayer::implementations(std::int64_t tokens,
                                                            const std::vector<std::string>& kernels) const {
  const ConstMatrixView codes = weight_.view().codes;
  const auto floats = std::make_shared<const Matrix>(measure::random_normal(floats_, tokens, codes.cols, 2));
  std::shared_ptr<const Quantized> quantized;
  if (scheme_.quantized_activations)
    quantized = std::make_shared<Quantized>(quantize(floats->view(), measure::usual_format(scheme_.codes, floats_)));
  const Activations x = quantized ? Activations(quantized->view()) : Activations(floats->view());
  const measure::Reference reference((quantized ? measure::dequantized(*quantized) : floats->to({})).view(),
                                     measure::dequantized(weight_).view().transposed(), {},
                                     measure::product_error(quantized ? scheme_.codes : floats_, codes.cols, {}));

  std::vector<Implementation> result;
  for (const std::string& kernel : kernels) {
    const auto y = std::make_shared<Matrix>(floats_, tokens, codes.rows);
    y->poison();
    // `floats` and `quantized` own the memory of x.
    const auto call = [this, floats, quantized, x, y, kernel](int copy, void* /*stream*/) {
      linear(x, packed(copy), y->view(), {}, {.kernel = kernel});
    };
    const std::string ran = kernel_name(Operation::linear, packed(0), x, y->view(), {}, {.kernel = kernel});
    result.push_back({{kernel.empty() ? "halftile" : kernel, ran}, {call, rotation_.copies()}, y});
    result.back().check(reference);
  }
  return result;
}

}  // namespace halftile::bench
