#pragma once

#include <halftile/matmul.hpp>

#include "core/problem.hpp"

namespace halftile::detail {

/// Checks a call and reduces it to the canonical form, whose result may still be empty.
Problem make_problem(Operation operation, const Operand& first, const Operand& second, MatrixView out,
                     const Epilogue& epilogue, const Context& context);
Problem make_problem(Operation operation, const QuantizedMatrixView& weight, const Activations& activations,
                     MatrixView out, const Epilogue& epilogue, const Context& context);

}  // namespace halftile::detail
