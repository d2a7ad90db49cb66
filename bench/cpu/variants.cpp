#include "variants.hpp"

#include <cmath>

#include "measure/random.hpp"

namespace halftile::bench {
namespace {

using measure::Matrix;

struct Variant {
  const char* name;
  bool addend = false;
  bool bias = false;
  Activation activation = Activation::none;
  bool column_major_a = false;
  bool column_major_b = false;
  bool sparse = false;
  int threads = 1;
};

constexpr std::array<Variant, 10> kVariants{{
    {.name = "plain"},
    {.name = "addend", .addend = true},
    {.name = "addend, bias, ReLU", .addend = true, .bias = true, .activation = Activation::relu},
    {.name = "bias, GELU", .bias = true, .activation = Activation::gelu},
    {.name = "column-major A", .column_major_a = true},
    {.name = "column-major B", .column_major_b = true},
    {.name = "column-major A and B", .column_major_a = true, .column_major_b = true},
    {.name = "two threads", .threads = 2},
    {.name = "sparse A", .sparse = true},
    {.name = "sparse A, two threads", .sparse = true, .threads = 2},
}};

/// The variants share their memory, so that none is luckier with the caches.
struct Operands {
  Operands(DType dtype, Shape shape)
      : a(measure::random_normal(dtype, shape.m, shape.k, 1, scale(shape))),
        pruned_a(measure::random_sparse(dtype, shape.m, shape.k, 1, scale(shape))),
        packed_a(compress(pruned_a.view())),
        b(measure::random_normal(dtype, shape.k, shape.n, 2)),
        addend(measure::random_normal(dtype, shape.m, shape.n, 3)),
        bias(measure::random_normal(dtype, 1, shape.n, 4)),
        d(dtype, shape.m, shape.n) {}

  static float scale(Shape shape) { return 1 / std::sqrt(static_cast<float>(shape.k)); }

  Matrix a;
  Matrix pruned_a;
  SparseMatrix packed_a;
  Matrix b;
  Matrix addend;
  Matrix bias;
  Matrix d;
};

/// The same memory, read in either order.
ConstMatrixView laid_out(const Matrix& matrix, bool column_major) {
  const ConstMatrixView view = matrix.view();
  return column_major ? ConstMatrixView{view.data, view.dtype, view.cols, view.rows}.transposed() : view;
}

Implementation implementation_of(const Variant& variant, const std::shared_ptr<Operands>& operands) {
  const ConstMatrixView dense_a = laid_out(variant.sparse ? operands->pruned_a : operands->a, variant.column_major_a);
  const Operand a = variant.sparse ? Operand(operands->packed_a) : Operand(dense_a);
  const ConstMatrixView b = laid_out(operands->b, variant.column_major_b);
  Epilogue epilogue{.activation = variant.activation};
  if (variant.addend) epilogue.addend = operands->addend.view();
  if (variant.bias) epilogue.bias = operands->bias.view();
  const Context context{.threads = variant.threads};
  Implementation implementation{
      {variant.name, kernel_name(Operation::matmul, a, b, operands->d.view(), epilogue, context)},
      {[=](int /*copy*/, void* /*stream*/) { matmul(a, b, operands->d.view(), epilogue, context); }},
      {operands, &operands->d}};
  operands->d.poison();
  implementation.check(measure::Reference(dense_a, b, epilogue));
  return implementation;
}

}  // namespace

std::vector<Implementation> variant_implementations(DType dtype, Shape shape) {
  const auto operands = std::make_shared<Operands>(dtype, shape);
  std::vector<Implementation> implementations;
  implementations.reserve(kVariants.size());
  for (const Variant& variant : kVariants) implementations.push_back(implementation_of(variant, operands));
  return implementations;
}

}  // namespace halftile::bench
