// Quantised weights in the current forms of compressed-tensors.
#pragma once

#include <span>
#include <string>
#include <vector>

#include <halftile/checkpoint.hpp>

#include "checkpoint/safetensors.hpp"

namespace halftile::checkpoint {

/// `parts_of` for a quantised tensor. The codes come first.
std::vector<Entry> quantized_parts_of(const TensorInfo& tensor);

/// The content of those parts, from values in host memory that must be as `tensor` describes them.
std::vector<Tensor> encode_parts(const TensorInfo& tensor, const QuantizedView& values);

/// The JSON of a quantization_config, with a group for each format that targets its layers by name.
std::string describe_quantization(std::span<const TensorInfo> tensors);

}  // namespace halftile::checkpoint
