#include "checkpoint/copies.hpp"

#include <algorithm>
#include <regex>

#include "checkpoint/reader.hpp"
#include "core/join.hpp"

namespace halftile::checkpoint {
namespace {

std::regex names_of_copies() {
  const std::string shard = R"((-\d+-of-\d+)?)";
  const std::string variant = R"((\.[\w-]+)?)";
  const std::string piece = variant + shard + variant;
  // What exporters append for a type or a level of optimisation.
  const std::string tags = R"(([._-](merged|quantized|optimized|O[1-4]|bnb4|[bB]?[fF]p?(16|32)|)"
                           R"(q?u?int[48](_arm64|_avx\d+|_vnni)*|[iI]?[qQ]\d(f16)?(_[01kmslxKMSLX]+)*))*)";
  const std::string exported = "(encoder_|decoder_|decoder_with_past_)?model" + tags;
  const std::vector<std::string> names{"(model|consolidated)" + piece + R"(\.(safetensors|halftile))",
                                       R"(model\.halftile\.json)",
                                       "((pytorch_|tf_|flax_)?model|consolidated)" + variant +
                                           R"(\.(safetensors|bin|h5|msgpack)\.index)" + variant + R"(\.json)",
                                       "pytorch_model" + piece + R"(\.bin)",
                                       "tf_model" + shard + R"(\.h5)",
                                       "flax_model" + shard + R"(\.msgpack)",
                                       R"(rust_model\.ot)",
                                       R"(consolidated(\.\d+)?\.pth)",
                                       exported + R"(\.onnx([._]data(_\d+)?)?)",
                                       "openvino_" + exported + R"(\.(bin|xml))",
                                       "(ggml-)?model" + tags + shard + R"(\.(gguf|tflite))"};
  return std::regex(detail::join(names, "|"), std::regex::nosubs);
}

bool is_name_of_copy(const std::string& file) {
  static const std::regex kNames = names_of_copies();
  return std::regex_match(file, kNames);
}

/// Elsewhere, as in sentence-transformers' 2_Dense, files of these names are other modules.
bool is_place_of_copies(const fs::path& place) {
  return place.empty() || place == "onnx" || place == "openvino" || place == "original";
}

bool is_in_core_ml_model(const fs::path& name) {
  return *name.begin() == "coreml" && std::any_of(name.begin(), name.end(), [](const fs::path& part) {
    return part.extension() == ".mlpackage" || part.extension() == ".mlmodelc" || part.extension() == ".mlmodel";
  });
}

/// A file that cannot be read is left to be judged by its name.
bool holds_other_tensors(const fs::path& file, const std::set<std::string>& names) {
  try {
    const Reader reader(file);
    return std::ranges::none_of(reader.tensors(),
                                [&](const TensorInfo& tensor) { return names.contains(tensor.name); });
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

bool may_hold_copies(const fs::path& subfolder) {
  return is_place_of_copies(subfolder) || *subfolder.begin() == "coreml";
}

bool CopyFinder::is_copy(const fs::path& name) const {
  if (is_in_core_ml_model(name)) return true;
  if (!is_place_of_copies(name.parent_path())) return false;
  const std::string file = name.filename();
  const auto is_copy_of = [&](const std::string& alias) {
    if (!file.starts_with(alias)) return false;
    const std::string rest = file.substr(alias.size());
    if (!is_name_of_copy("model" + rest)) return alias != "model" && is_name_of_copy("pytorch_model" + rest);
    const bool is_variant =
        rest != ".safetensors" && rest.ends_with(".safetensors") && rest.find("-of-") == std::string::npos;
    return !is_variant || !holds_other_tensors(folder / name, tensor_names);
  };
  return (file.starts_with("model") ? is_copy_of("model") : is_name_of_copy(file)) ||
         std::ranges::any_of(aliases, is_copy_of);
}

}  // namespace halftile::checkpoint
