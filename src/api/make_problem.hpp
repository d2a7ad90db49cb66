#pragma once

#include <halftile/batch.hpp>

#include "core/problem.hpp"

namespace halftile::detail {

/// Checks a call and reduces it to the canonical form, whose result may still be empty.
Problem make_problem(Operation operation, const Operand& first, const Operand& second, MatrixView out,
                     const Epilogue& epilogue, const Context& context);
Problem make_problem(Operation operation, const QuantizedMatrixView& weight, const Activations& activations,
                     MatrixView out, const Epilogue& epilogue, const Context& context);
Problem make_problem(const ArrayOperand& left, const ConstArrayView& right, const ArrayView& out,
                     const ArrayEpilogue& terms, const Context& context);
Problem make_problem(const Activations& x, const Layer& layer, MatrixView y, Epilogue epilogue, const Context& context);

/// Refuses an epilogue or a batch that the device lacks.
void check_supported(const Problem& problem);

/// What a call and its two queries do with their problem.
void run(Problem problem, const Context& context);
std::size_t workspace_for(const Problem& problem, const Context& context);
std::string kernel_for(const Problem& problem, const Context& context);

}  // namespace halftile::detail
