// The index of a model's shards.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "checkpoint/file.hpp"

namespace halftile::checkpoint {

/// From the names of stored tensors to their shards' paths, relative to the folder. As text, since a path takes memory
/// for each of its parts.
using WeightMap = std::map<std::string, std::string>;

/// Refuses a shard outside the folder.
WeightMap read_index(const fs::path& path);

/// The index at `path`, with new tensors of `total_bytes` in all.
std::string index_text(const fs::path& path, const WeightMap& shards, std::uint64_t total_bytes);

}  // namespace halftile::checkpoint
