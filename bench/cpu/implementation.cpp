#include "implementation.hpp"

#include <cmath>

#include <halftile/kernel/element.hpp>

#include "measure/random.hpp"

namespace halftile::bench {

using measure::Matrix;
using measure::Rotation;

Weights::Weights(DType dtype, Weight shape, bool is_layer, bool sparse)
    : matrix((sparse ? measure::random_sparse : measure::random_normal)(dtype, is_layer ? shape.out : shape.in,
                                                                        is_layer ? shape.in : shape.out, 1,
                                                                        1 / std::sqrt(static_cast<float>(shape.in)))),
      is_layer(is_layer),
      sparse(sparse) {}

Workload::Workload(Weights& weights, std::int64_t rows)
    : weights(weights),
      x(measure::random_normal(weights.in_by_out().dtype, rows, weights.in_by_out().rows, 2)),
      addend(measure::random_normal(x.view().dtype, weights.is_layer ? 0 : rows, weights.in_by_out().cols, 3)),
      reference(x.view(), weights.in_by_out(), weights.is_layer ? Epilogue{} : Epilogue{.addend = addend.view()}) {}

std::shared_ptr<Matrix> Workload::new_result(DType dtype) const {
  if (!weights.is_layer) return std::make_shared<Matrix>(converted(addend, dtype));
  auto result = std::make_shared<Matrix>(dtype, x.view().rows, weights.in_by_out().cols);
  result->poison();
  return result;
}

const Rotation& Workload::rotation(const std::string& key, const std::function<Rotation()>& make) const {
  const auto found = weights.rotations.find(key);
  return found != weights.rotations.end() ? found->second : weights.rotations.emplace(key, make()).first->second;
}

void Implementation::check(const measure::Reference& reference) {
  job.call(0, nullptr);
  const measure::Verdict verdict = reference.check(result->view());
  entry.failed = !verdict.passed();
  if (entry.failed) entry.note += ": " + verdict.failure;
}

Implementation halftile_implementation(const Workload& workload, const std::string& kernel) {
  const Weights& weights = workload.weights;
  const Rotation& rotation = workload.rotation("halftile", [&] {
    return weights.sparse ? Rotation(compress(weights.matrix.view())) : Rotation(weights.matrix, {});
  });
  const ConstMatrixView x = workload.x.view();
  const auto result = workload.new_result(x.dtype);
  const auto call = [&rotation, x, y = result->view(), kernel, is_layer = weights.is_layer](int copy,
                                                                                            void* /*stream*/) {
    if (is_layer) {
      linear(x, rotation.operand(copy), y, {}, {.kernel = kernel});
    } else {
      matmul(x, std::get<ConstMatrixView>(rotation.operand(copy)), y, {.addend = y}, {.kernel = kernel});
    }
  };
  const Operation operation = weights.is_layer ? Operation::linear : Operation::matmul;
  return {{kernel.empty() ? "halftile" : kernel,
           kernel_name(operation, x, rotation.operand(0), result->view(), {}, {.kernel = kernel})},
          {call, workload.copies(rotation)},
          result};
}

Matrix converted(const Matrix& matrix, DType dtype) {
  const ConstMatrixView from = matrix.view();
  if (from.dtype == dtype) return matrix.to({});
  Matrix result(dtype, from.rows, from.cols);
  const MatrixView to = result.view();
  for (std::int64_t row = 0; row < from.rows; ++row) {
    for (std::int64_t col = 0; col < from.cols; ++col)
      kernel::store_float(to, row, col, kernel::load_float(from, row, col));
  }
  return result;
}

}  // namespace halftile::bench
