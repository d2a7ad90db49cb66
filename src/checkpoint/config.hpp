// The JSON files of a model folder: config.json and the index of its shards.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>

#include <halftile/checkpoint.hpp>

#include "checkpoint/file.hpp"

namespace halftile::checkpoint {

constexpr const char* kConfigName = "config.json";

struct Config {
  /// Refuses a model that is quantised, or compressed in a form other than ours.
  static Config read(const fs::path& path);

  /// The config of this model once it holds `tensors`, with its floats in `dtype` if given. The sparsity config is
  /// set or removed; every other member stays as it was typed.
  [[nodiscard]] std::string text_for(std::span<const TensorInfo> tensors, std::optional<DType> dtype) const;

  fs::path path;
  std::string text;
  std::string model_type;
  bool declares_bitmask = false;
};

/// From the names of stored tensors to their shards' paths, relative to the folder. As text, since a path takes memory
/// for each of its parts.
using WeightMap = std::map<std::string, std::string>;

/// Refuses a shard outside the folder.
WeightMap read_index(const fs::path& path);

/// The index at `path`, with new tensors of `total_bytes` in all.
std::string index_text(const fs::path& path, const WeightMap& shards, std::uint64_t total_bytes);

}  // namespace halftile::checkpoint
