// Words and numbers for people.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace halftile::cli {

/// "35.7 MB"
std::string size_text(std::uint64_t bytes);

/// "1 tensor", "2 tensors"
std::string count_text(std::size_t count, std::string_view noun);

/// "384x1536", or "scalar"
std::string shape_text(std::span<const std::int64_t> shape);

/// The first few names between commas, and how many more there are.
std::string list_text(std::span<const std::string> names);

}  // namespace halftile::cli
