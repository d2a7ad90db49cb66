// JSON from strangers: limits are checked in one quick pass, before anything is built from it.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include "checkpoint/file.hpp"

namespace halftile::checkpoint {

using Json = nlohmann::json;

constexpr std::size_t kMaxJsonBytes = 100'000'000;  // safetensors' own limit on a header.
constexpr std::size_t kMaxJsonValues = 2'000'000;
constexpr int kMaxJsonDepth = 64;

/// One `"key": value` of the outermost object as it was typed, with the blanks before it.
struct Member {
  std::string_view key;
  std::string_view text;
};

/// Checks the limits, and finds the members. They mean something only if the text also parses.
std::vector<Member> split_object(std::string_view text, const fs::path& source);

Json parse_object(std::string_view text, const fs::path& source);

/// As `parse_object`, but the NaN and Infinity that Python writes are read as 0.
Json parse_python_object(std::string_view text, const fs::path& source);

std::string read_json_text(const fs::path& path);

/// The member of that name, or null if there is none or `object` is no object.
const Json& member(const Json& object, const char* key);

/// Empty unless that member is a string.
std::string string_at(const Json& object, const char* key);

/// `"key": value` on a line of its own, as a member of an outermost object that is indented by two.
std::string member_text(const std::string& key, const Json& value);

/// A Git checkout made without Git LFS has small text files in place of the large ones.
void refuse_lfs_pointer(std::string_view start, const fs::path& source);

}  // namespace halftile::checkpoint
