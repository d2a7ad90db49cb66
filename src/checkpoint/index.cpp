#include "checkpoint/index.hpp"

#include <algorithm>
#include <initializer_list>

#include <nlohmann/json.hpp>

#include "checkpoint/json.hpp"

namespace halftile::checkpoint {
namespace {

/// An object's members but the `dropped` ones, as they were typed, each followed by a comma.
std::string members_except(std::string_view object, std::initializer_list<std::string_view> dropped,
                           const fs::path& path) {
  std::string text;
  for (const Member& old : split_object(object, path)) {
    if (std::ranges::count(dropped, Json::parse(old.key).get<std::string>()) == 0) text.append(old.text).append(",");
  }
  return text;
}

}  // namespace

WeightMap read_index(const fs::path& path) {
  const Json index = parse_python_object(read_json_text(path), path);
  const Json& shards = member(index, "weight_map");
  if (!shards.is_object() || shards.empty()) refuse(path, "no weight_map from tensors to shards");
  WeightMap result;
  for (const auto& [tensor, shard] : shards.get_ref<const Json::object_t&>()) {
    const std::string name = shard.is_string() ? shard.get<std::string>() : "";
    if (name.empty() || name.find('\0') != std::string::npos) refuse(path, "no shard for tensor ", quote(tensor));
    if (name.size() > kMaxFileNameBytes) {
      refuse(path, "the shard of ", quote(tensor), " has a name over the limit of ", kMaxFileNameBytes, " bytes");
    }
    const fs::path relative = fs::path(name).lexically_normal();
    if (relative.is_absolute() || *relative.begin() == "..") {
      refuse(path, "the shard ", quote(name), " lies outside the model's folder");
    }
    result.emplace(tensor, relative.string());
  }
  return result;
}

std::string index_text(const fs::path& path, const WeightMap& shards, std::uint64_t total_bytes) {
  // What stays is copied as text, as in a config.
  const std::string text = read_json_text(path);
  const bool has_metadata = member(parse_python_object(text, path), "metadata").is_object();
  std::string metadata;
  for (const Member& old : split_object(text, path)) {
    if (!has_metadata || Json::parse(old.key) != "metadata") continue;
    metadata = members_except(old.text.substr(old.key.size()), {"total_size"}, path);
  }
  return concat("{", members_except(text, {"metadata", "weight_map"}, path), "\n  \"metadata\": {", metadata,
                "\n    \"total_size\": ", total_bytes, "\n  },", member_text("weight_map", shards), "\n}\n");
}

}  // namespace halftile::checkpoint
