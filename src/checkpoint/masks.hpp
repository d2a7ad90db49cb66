// Pruning tools that keep a weight whole, and store a mask beside it. The model computes with their product.
#pragma once

#include <map>
#include <string>
#include <vector>

#include <halftile/checkpoint.hpp>

#include "checkpoint/file.hpp"
#include "checkpoint/models.hpp"

namespace halftile::checkpoint {

/// The stored tensors whose product is one tensor of the model.
struct Masked {
  std::string original;
  std::vector<std::string> masks;
};

/// Puts each product in the place of its factors, and returns the factors by the product's name. `tensors` is sorted by
/// name, before and after. Refuses a mask that does not fit, and a linear weight whose meaning the file leaves open.
std::map<std::string, Masked> fold_masks(std::vector<TensorInfo>& tensors, const Model& model, const fs::path& source);

/// Both are dense and of one shape. Where the mask is 0 the result is 0, whatever the tensor held.
void apply_mask(Tensor& tensor, const Tensor& mask);

}  // namespace halftile::checkpoint
