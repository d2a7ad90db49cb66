#include "product.hpp"

namespace halftile::cli {

measure::Rotation rotate(const measure::Matrix& weight, bool sparse, Device device, measure::Fill fill) {
  if (!sparse) return {weight, device, fill};
  const measure::Matrix dense = weight.to(device);
  return measure::Rotation(compress(dense.view()), fill);
}

measure::Rotation rotate(const Quantized& weight, bool sparse, Device device, measure::Fill fill) {
  return measure::Rotation(prepack(weight.to(device), sparse), fill);
}

Product::Product(Operation operation, const measure::Rotation& weights, const Activations& input, MatrixView result,
                 const Epilogue& epilogue, const Context& context)
    : operation_(operation), weights_(weights), input_(input), result_(result), epilogue_(epilogue), context_(context) {
  const auto prepare = [&](const auto& first, const auto& second) {
    kernel_ = kernel_name(operation, first, second, result, epilogue, context);
    workspace_ = Buffer(workspace_bytes(operation, first, second, result, epilogue, context), result.device);
  };
  if (const auto weight = weights.quantized(0)) {
    prepare(*weight, input);
  } else if (operation == Operation::linear) {
    prepare(std::get<ConstMatrixView>(input), weights.operand(0));
  } else {
    prepare(weights.operand(0), std::get<ConstMatrixView>(input));
  }
  context_.workspace = workspace_.bytes();
}

void Product::queue(int copy, void* stream) const {
  Context context = context_;
  context.stream = stream;
  if (quantizing_) quantize_into(quantizing_->floats, quantizing_->codes, {.check_finite = false}, context);
  const auto multiply = [&](const auto& weight, const auto& input) {
    if (operation_ == Operation::linear) return linear(input, weight, result_, epilogue_, context);
    matmul(weight, input, result_, epilogue_, context);
  };
  if (const auto weight = weights_.quantized(copy)) return multiply(*weight, input_);
  multiply(weights_.operand(copy), std::get<ConstMatrixView>(input_));
}

void Product::run_and_wait() const {
  queue(0, nullptr);
  synchronize(result_.device);
}

measure::Job Product::job() const {
  return {[this](int copy, void* stream) { queue(copy, stream); }, weights_.copies()};
}

}  // namespace halftile::cli
