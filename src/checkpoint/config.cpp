#include "checkpoint/config.hpp"

#include <algorithm>
#include <string_view>

#include <nlohmann/json.hpp>

#include "checkpoint/json.hpp"
#include "core/types.hpp"

namespace halftile::checkpoint {
namespace {

constexpr const char* kFormat = "sparse-24-bitmask";
constexpr const char* kOwnMethod = "halftile";
constexpr const char* kUnstructuredFormat = "sparse-bitmask";
constexpr const char* kWeightsKey = "transformers_weights";
constexpr const char* kCompressionKeys[] = {"quantization_config", "compression_config"};

/// Checks a quantization_config apart from its schemes, and says whether it declares a bitmask form.
bool check_compression(const Json& compression, const fs::path& path) {
  const std::string method = string_at(compression, "quant_method");
  if (!member(compression, "transform_config").empty()) {
    refuse(path, "the model's weights are transformed (transform_config), as by rotations, which halftile cannot run; ",
           kUseUnquantised);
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

bool is_storage_key(const std::string& key) {
  return key == kWeightsKey || std::ranges::count(kCompressionKeys, key) != 0;
}

/// The text of an object with each member as `change(key, member)` gives it, or dropped if that is empty, and `added`
/// at its end. Members are copied as text, because parsing and printing would reorder labels and lose Python's
/// Infinity.
template <class Change>
std::string edit_object(std::string_view text, const fs::path& path, const Change& change,
                        const std::string& added = "") {
  std::string members;
  const auto add = [&](const std::string& member) {
    if (!member.empty()) members.append(members.empty() ? "" : ",").append(member);
  };
  for (const Member& old : split_object(text, path)) add(change(Json::parse(old.key).get<std::string>(), old));
  add(added);
  return concat('{', members, text.substr(text.find_last_not_of(" \t\r\n", text.rfind('}') - 1) + 1));
}

/// A submodel's member without its own sparsity config, which transformers would act on too.
std::string without_storage_keys(const Member& submodel, const fs::path& path) {
  const std::size_t start = submodel.text.find_first_not_of(": \t\r\n", submodel.key.size());
  if (submodel.text[start] != '{') return std::string(submodel.text);  // A key may occur twice.
  const auto keep = [](const std::string& key, const Member& old) {
    return std::string(is_storage_key(key) ? "" : old.text);
  };
  return concat(submodel.text.substr(0, start), edit_object(submodel.text.substr(start), path, keep));
}

/// PyTorch spells types as NumPy does.
const char* torch_name(DType dtype) { return detail::info_of(dtype).numpy_name; }

}  // namespace

Config Config::read(const fs::path& path) {
  std::string text = read_json_text(path);
  const Json object = parse_python_object(text, path);
  Config config{path, std::move(text), Model(string_at(object, "model_type")), string_at(object, kWeightsKey)};
  const auto check = [&](const Json& model) {
    for (const char* key : kCompressionKeys) {
      config.schemes.add(member(model, key), path);
      config.declares_bitmask |= check_compression(member(model, key), path);
    }
    detail::for_each_dtype([&](DType dtype) {
      const bool is_named =
          string_at(model, member(model, "dtype").is_string() ? "dtype" : "torch_dtype") == torch_name(dtype);
      if (is_named && detail::is_standard_float(dtype) && !config.dtype) config.dtype = dtype;
    });
  };
  check(object);
  for (const auto& [key, value] : object.get_ref<const Json::object_t&>()) {
    if (!is_submodel(value)) continue;
    config.model.add_submodel(key, string_at(value, "model_type"));
    check(value);
  }
  return config;
}

void Config::add_gptq_config() {
  const fs::path own = path.parent_path() / kGptqConfigName;
  if (!fs::exists(own)) return;
  Json object = parse_python_object(read_json_text(own), own);
  object.emplace("quant_method", "gptq");
  schemes.add(object, own);
}

std::string Config::text_for(const std::string& packed_weights, std::optional<DType> dtype) const {
  const Json object = parse_python_object(text, path);
  const auto change = [&](const std::string& key, const Member& old) -> std::string {
    if (is_storage_key(key)) return "";
    if (dtype && (key == "dtype" || key == "torch_dtype")) return concat(old.key, ": \"", torch_name(*dtype), '"');
    return is_submodel(object.at(key)) ? without_storage_keys(old, path) : std::string(old.text);
  };
  if (packed_weights.empty()) return edit_object(text, path, change);
  // transformers only warns of an unknown method, but it refuses such a file by name, and tries no other.
  return edit_object(text, path, change,
                     concat(member_text(kCompressionKeys[0], {{"quant_method", kOwnMethod}, {"format", kFormat}}), ',',
                            member_text(kWeightsKey, packed_weights)));
}

}  // namespace halftile::checkpoint
