#include "input.hpp"

#include <nlohmann/json.hpp>

#include "checkpoint/folder.hpp"
#include "text.hpp"

namespace halftile::cli {

checkpoint::Reader open_model(const std::string& path) { return checkpoint::Reader(path, {.apply_masks = true}); }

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
