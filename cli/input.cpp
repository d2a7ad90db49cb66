#include "input.hpp"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "checkpoint/folder.hpp"
#include "text.hpp"

namespace halftile::cli {
namespace {

/// A reader gives such codes back as the plain tensors that they are stored as.
void refuse_undescribed_codes(const checkpoint::Reader& input) {
  const auto has = [&](const std::string& name) {
    return std::ranges::binary_search(input.tensors(), name, {}, &TensorInfo::name);
  };
  for (const TensorInfo& tensor : input.tensors()) {
    const std::string& name = tensor.name;
    const bool is_bytes = tensor.dtype == "I8" || tensor.dtype == "U8" || tensor.dtype.starts_with("F8");
    if (tensor.quantized || (!is_bytes && tensor.dtype != "I32")) continue;
    const bool has_scales = name.ends_with(".weight") && (has(name + "_scale") || has(name + "_scale_inv"));
    if (!has_scales && !name.ends_with(".weight_packed") && !name.ends_with(".qweight")) continue;
    checkpoint::refuse(input.path(), "tensor ", checkpoint::quote(name), " holds quantised codes, ",
                       input.is_folder()
                           ? "but no config.json has their quantization_config; restore that, or save the model again"
                           : "which only its model's config.json describes; name the model's folder");
  }
}

}  // namespace

checkpoint::Reader open_model(const std::string& path) {
  checkpoint::Reader input(path, {.apply_masks = true});
  refuse_undescribed_codes(input);
  return input;
}

void refuse_adapter(const checkpoint::Reader& input) {
  if (!input.has_adapter()) return;
  checkpoint::refuse(input.path(), "it also holds a PEFT adapter (", checkpoint::kAdapterConfigName,
                     "), which changes the weights; merge it with PEFT's merge_and_unload() and save the result, or ",
                     "move the adapter's files away to use the base model");
}

void report_masks(const checkpoint::Reader& input, Report& report) {
  std::vector<std::string> masks;
  for (const auto& [name, factors] : input.masked())
    masks.insert(masks.end(), factors.masks.begin(), factors.masks.end());
  report.json["applied_masks"] = masks;
  if (masks.empty()) return;
  report.text += detail::concat("Applied ", count_text(masks.size(), "pruning mask"), ": ", list_text(masks), ".\n");
}

}  // namespace halftile::cli
