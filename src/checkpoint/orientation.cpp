#include "checkpoint/orientation.hpp"

#include <algorithm>
#include <optional>
#include <set>
#include <vector>

#include "checkpoint/parts.hpp"

namespace halftile::checkpoint {
namespace {

/// Whether the rows are the outputs, as the length of the layer's bias shows unless the weight is square.
std::optional<bool> rows_are_outputs(const TensorInfo& weight, std::span<const TensorInfo> tensors) {
  const std::string name = concat(module_of(weight.name), ".bias");
  const auto bias = std::ranges::lower_bound(tensors, name, {}, &TensorInfo::name);
  if (bias == tensors.end() || bias->name != name || bias->shape.size() != 1) return {};
  const bool rows = bias->shape[0] == weight.shape[0];
  const bool cols = bias->shape[0] == weight.shape[1];
  return rows == cols ? std::nullopt : std::optional(rows);
}

/// Every release packs the weights of these models as out x in.
bool is_always_turned(const Model& model) {
  return model.type() == "gpt2" || model.type() == "openai-gpt" || model.type() == "imagegpt";
}

}  // namespace

void orient_unmarked(std::span<TensorInfo> tensors, const Model& model, bool own_header, const fs::path& source) {
  // In the other models, release 0.1.0 left two kinds unmarked: save_pretrained turned a weight to out x in, while
  // `compress --include` packed it as it lay.
  std::vector<TensorInfo*> undecided;
  std::set<bool> seen;
  for (TensorInfo& tensor : tensors) {
    if (!tensor.sparse) continue;
    const bool unmarked = !tensor.transposed && model.role_of(tensor.name) == Role::transposed_linear;
    if (is_always_turned(model)) {
      tensor.transposed |= unmarked;
      // c_attn widens its input. If it narrows, another tool packed GPT-2's weights as they lay, along the outputs.
      if (tensor.transposed && model.type() == "gpt2" && module_of(tensor.name).ends_with(".c_attn") &&
          tensor.shape[0] < tensor.shape[1]) {
        refuse(source, "tensor ", quote(tensor.name),
               " was packed along its outputs, not its inputs; decompress the model with the tool that packed it");
      }
    } else if (unmarked) {
      const std::optional<bool> turned = rows_are_outputs(tensor, tensors);
      if (turned) {
        tensor.transposed = *turned;
        seen.insert(*turned);
      } else {
        undecided.push_back(&tensor);
      }
    }
  }
  for (TensorInfo* tensor : undecided) {
    if (seen.size() != 1 && own_header) {
      refuse(source, "nothing says which way round tensor ", quote(tensor->name),
             " was packed. If `halftile compress` ",
             "packed it, decompress each weight file by its own name; if save_pretrained did, use the folder that ",
             "save_pretrained wrote");
    }
    tensor->transposed = seen.size() != 1 || *seen.begin();
  }
}

}  // namespace halftile::checkpoint
