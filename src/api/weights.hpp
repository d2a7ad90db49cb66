// A weight of any format, or a stack of them, as the checks of batches and layers need it.
#pragma once

#include <halftile/batch.hpp>

#include "api/arguments.hpp"
#include "core/problem.hpp"

namespace halftile::detail {

/// Its data, shape and device. A packed one has no strides.
ConstMatrixView outline_of(const Weight& weight);

/// Returns the memory of all its weights.
Argument check_stack(const char* name, const StackView& stack, Device device);

/// The problem of one weight, from the overload of `make_problem` for its format.
Problem make_problem_of(Operation operation, const Weight& weight, const Activations& activations, MatrixView out,
                        const Epilogue& epilogue, const Context& context);

}  // namespace halftile::detail
