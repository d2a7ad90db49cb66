// The header of one safetensors file: a little-endian u64 length, that much JSON, then the tensors' bytes.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/file.hpp"

namespace halftile::checkpoint {

constexpr std::size_t kMaxRank = 64;

using Shape = std::vector<std::int64_t>;
using Metadata = std::map<std::string, std::string>;

/// A tensor as the file holds it.
struct Entry {
  std::string name;
  std::string dtype;
  Shape shape;
  std::uint64_t offset = 0;  ///< From the start of the file.

  /// Throws on an unknown type, or a shape that is negative or too large.
  [[nodiscard]] std::uint64_t bytes() const;
};

/// Throws on an unknown type.
int element_bits(const Entry& entry);

struct Header {
  std::vector<Entry> entries;
  Metadata metadata;
  /// `write_header` made it. It sorts each entry's fields, whereas the safetensors library starts with "dtype".
  bool is_own = false;
};

/// The entries come in file order, and cover the data exactly. A file of another kind is named for what it is.
Header read_header(const File& file);

/// Sorts the entries so that each is aligned to its type, gives them their offsets, and writes the header.
void write_header(const File& file, Header& header);

/// "[3, 4]"
std::string to_string(std::span<const std::int64_t> shape);

}  // namespace halftile::checkpoint
