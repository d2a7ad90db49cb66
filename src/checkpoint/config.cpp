#include "checkpoint/config.hpp"

#include <algorithm>
#include <vector>

#include <nlohmann/json.hpp>

#include "checkpoint/json.hpp"
#include "checkpoint/parts.hpp"

namespace halftile::checkpoint {
namespace {

constexpr const char* kMethod = "compressed-tensors";
constexpr const char* kFormat = "sparse-24-bitmask";
constexpr const char* kOwnMethod = "halftile";
constexpr const char* kUnstructuredFormat = "sparse-bitmask";
constexpr const char* kWeightsKey = "transformers_weights";
constexpr const char* kCompressionKeys[] = {"quantization_config", "compression_config"};
constexpr const char* kFormatVersion = "0.14.0.1";  // The release of compressed-tensors that our files follow.

std::string string_at(const Json& object, const char* key) {
  const Json& value = member(object, key);
  return value.is_string() ? value.get<std::string>() : "";
}

/// Checks a quantization_config, and says whether it declares a bitmask form.
bool check_compression(const Json& compression, const fs::path& path) {
  const std::string method = string_at(compression, "quant_method");
  const bool ours = method.empty() || method == kMethod || method == kOwnMethod || method == "sparseml";
  const bool has_bits = compression.contains("bits") || compression.contains("load_in_8bit");
  if (!ours || has_bits || !member(compression, "config_groups").empty()) {
    const std::string format = string_at(compression, "format");
    refuse(path, "the model is quantised", method.empty() ? "" : " by " + quote(method),
           format.empty() ? "" : " as " + quote(format), "; use the unquantised model that it was made from");
  }
  if (!member(compression, "transform_config").empty()) {
    refuse(path, "the model's weights are transformed (transform_config); use the model that it was made from");
  }
  const std::string format =
      string_at(method == kOwnMethod ? compression : member(compression, "sparsity_config"), "format");
  if (format.empty() || format == "dense") return false;
  if (format != kFormat && format != kUnstructuredFormat) {
    refuse(path, "the weights are stored as ", quote(format), ", but only dense, ", kFormat, " and ",
           kUnstructuredFormat, " can be read");
  }
  return true;
}

bool is_submodel(const Json& value) { return member(value, "model_type").is_string(); }

/// Null if no tensor is sparse. It has no other member, as compressed-tensors takes any for quantisation.
Json compression_for(std::span<const TensorInfo> tensors) {
  std::vector<std::string> targets;
  double pruned = 0;
  double elements = 0;
  for (const TensorInfo& tensor : tensors) {
    double count = 1;
    for (const std::int64_t size : tensor.shape) count *= static_cast<double>(size);
    elements += count;
    if (!tensor.sparse) continue;
    pruned += count / 2;
    targets.emplace_back(module_of(tensor.name));
  }
  if (targets.empty()) return nullptr;
  return {{"quant_method", kMethod},
          {"version", kFormatVersion},
          {"sparsity_config",
           {{"format", kFormat},
            {"sparsity_structure", "2:4"},
            {"global_sparsity", pruned / std::max(elements, 1.0)},
            {"targets", targets},
            {"ignore", Json::array()}}}};
}

const char* torch_name(DType dtype) {
  return dtype == DType::f16 ? "float16" : dtype == DType::bf16 ? "bfloat16" : "float32";
}

}  // namespace

Config Config::read(const fs::path& path) {
  std::string text = read_json_text(path);
  const Json object = parse_python_object(text, path);
  Config config{path, std::move(text), Model(string_at(object, "model_type")), string_at(object, kWeightsKey)};
  const auto check = [&](const Json& model) {
    for (const char* key : kCompressionKeys) config.declares_bitmask |= check_compression(member(model, key), path);
  };
  check(object);
  for (const auto& [key, value] : object.get_ref<const Json::object_t&>()) {
    if (!is_submodel(value)) continue;
    config.model.add_submodel(key, string_at(value, "model_type"));
    check(value);
  }
  return config;
}

std::string Config::text_for(std::span<const TensorInfo> tensors, std::optional<DType> dtype) const {
  // Members are copied as text, because parsing and printing would reorder labels and lose Python's Infinity.
  std::string members;
  const auto add = [&](std::string_view text) { members.append(members.empty() ? "" : ",").append(text); };
  for (const Member& old : split_object(text, path)) {
    const auto key = Json::parse(old.key).get<std::string>();
    if (key == "quantization_config" || key == "compression_config") continue;
    const bool retyped = dtype && (key == "dtype" || key == "torch_dtype");
    add(retyped ? concat(old.key, ": \"", torch_name(*dtype), '"') : std::string(old.text));
  }
  if (const Json compression = compression_for(tensors); !compression.is_null()) {
    add(member_text("quantization_config", compression));
  }
  return "{" + members + text.substr(text.find_last_not_of(" \t\r\n", text.rfind('}') - 1) + 1);
}

}  // namespace halftile::checkpoint
