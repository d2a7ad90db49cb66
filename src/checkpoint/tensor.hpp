// Changes of form and type on tensors in host memory. `transposed` says that a dense weight is in x out, so that its
// groups of four run down the columns.
#pragma once

#include <optional>
#include <string_view>

#include <halftile/checkpoint.hpp>

namespace halftile::checkpoint {

/// The type that safetensors spells so, if it is a float that we compute with.
std::optional<DType> float_type(std::string_view spelling);

std::string_view spelling_of(DType dtype);

/// Of codes in a byte each.
std::string_view code_spelling(DType dtype);

bool is_float_matrix(const TensorInfo& info);

/// What `to_sparse` and `to_dense` make of a tensor. One that has that form already stays as it is.
TensorInfo sparse_info(TensorInfo info, bool transposed);
TensorInfo dense_info(TensorInfo info);

/// Uninitialised.
Tensor allocate(const TensorInfo& info);

/// A dense weight as out x in.
MatrixView weight_view(Tensor& dense, bool transposed);

bool is_two_of_four(ConstMatrixView weight);
bool is_two_of_four(const QuantizedView& weight);

/// Says what is outside int4's range, if anything is.
const char* range_fault(const QuantizedView& weight);

/// A quantised tensor's values in this type, as its model holds the dense weight. Any other tensor stays as it is.
TensorInfo dequantized_info(TensorInfo info, DType dtype);
Tensor dequantized(Tensor tensor, DType dtype);

/// Keeps the two largest of each group.
void prune_in_place(Tensor& dense, bool transposed);

/// Throws, naming the tensor, row and columns, unless each group has two bits set.
void check_bitmask(const Tensor& sparse);

/// Throws unless the weight is 2:4.
Tensor to_sparse(Tensor tensor, bool transposed);
Tensor to_dense(Tensor tensor);

/// Rounds a float tensor, dense or sparse. Throws if a finite value would become infinite.
Tensor convert(Tensor tensor, DType dtype);

}  // namespace halftile::checkpoint
