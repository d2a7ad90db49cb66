// Checkpoints made and read by hand, sharing no code with the library.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include <halftile/dtype.hpp>

namespace halftile::test {

namespace fs = std::filesystem;

/// A new folder that is removed with its content. Its name needs quoting and is not ASCII.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  [[nodiscard]] fs::path operator/(const fs::path& name) const { return path_ / name; }

  /// Creates the folders on the way.
  void write(const fs::path& name, const std::string& content) const;
  [[nodiscard]] std::string read(const fs::path& name) const;
  /// The sorted names in a folder, hidden ones too.
  [[nodiscard]] std::vector<std::string> list(const fs::path& folder = {}) const;

 private:
  fs::path path_;
};

struct RawTensor {
  std::string dtype;
  std::vector<std::int64_t> shape;
  std::string bytes;

  friend bool operator==(const RawTensor&, const RawTensor&) = default;
};

using RawTensors = std::map<std::string, RawTensor>;

RawTensor floats(DType dtype, std::vector<std::int64_t> shape, const std::vector<double>& values);
/// Small integers, none of them zero unless `pruned`, which gives every 2:4 mask along the rows.
RawTensor weight(DType dtype, std::int64_t rows, std::int64_t cols, bool pruned, std::uint64_t seed = 1);
RawTensor transposed(const RawTensor& matrix);
/// The `shape` part of the bitmask form.
RawTensor shape_part(std::int64_t rows, std::int64_t cols);

/// A file's content from a header, right or wrong, and its data.
std::string with_header(const std::string& header, const std::string& data);
/// The tensors lie in the order of their names, with no regard for alignment.
std::string to_safetensors(const RawTensors& tensors);
/// Throws if a tensor is not aligned to its type.
RawTensors from_safetensors(const std::string& content);

/// Writes a model folder with a shard for each element, and their index.
void write_shards(const Scratch& scratch, const fs::path& folder, const std::vector<RawTensors>& shards);

}  // namespace halftile::test
