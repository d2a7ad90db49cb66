#include "product.hpp"

namespace halftile::cli {

measure::Rotation rotate(const measure::Matrix& weight, bool packed, Device device) {
  if (!packed) return {weight, device};
  const measure::Matrix dense = weight.to(device);
  return measure::Rotation(compress(dense.view()));
}

Product::Product(Operation operation, const measure::Rotation& weights, ConstMatrixView input, MatrixView result,
                 const Epilogue& epilogue, const Context& context)
    : operation_(operation), weights_(weights), input_(input), result_(result), epilogue_(epilogue), context_(context) {
  Operand first = weights.operand(0);
  Operand second = input;
  if (operation == Operation::linear) std::swap(first, second);
  kernel_ = kernel_name(operation, first, second, result, epilogue, context);
  workspace_ = Buffer(workspace_bytes(operation, first, second, result, epilogue, context), result.device);
  context_.workspace = workspace_.bytes();
}

void Product::queue(int copy, void* stream) const {
  Context context = context_;
  context.stream = stream;
  if (operation_ == Operation::linear) {
    linear(input_, weights_.operand(copy), result_, epilogue_, context);
  } else {
    matmul(weights_.operand(copy), input_, result_, epilogue_, context);
  }
}

void Product::run_and_wait() const {
  queue(0, nullptr);
  synchronize(result_.device);
}

measure::Contender Product::contender() const {
  return {[this](int copy, void* stream) { queue(copy, stream); }, weights_.copies()};
}

}  // namespace halftile::cli
