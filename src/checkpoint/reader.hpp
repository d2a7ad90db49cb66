#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <halftile/checkpoint.hpp>

#include "checkpoint/config.hpp"
#include "checkpoint/safetensors.hpp"

namespace halftile::checkpoint {

/// An open file or model folder, whose headers have passed their checks.
class Reader {
 public:
  struct Shard {
    fs::path name;  ///< Relative to the folder; empty for a bare file.
    File file;
    Metadata metadata;
  };

  explicit Reader(const fs::path& path);

  [[nodiscard]] const fs::path& path() const { return path_; }
  [[nodiscard]] bool is_folder() const { return !shards_.front().name.empty(); }
  [[nodiscard]] const std::vector<Shard>& shards() const { return shards_; }
  /// Relative to the folder; empty unless it is sharded.
  [[nodiscard]] const fs::path& index_name() const { return index_name_; }
  [[nodiscard]] const std::optional<Config>& config() const { return config_; }
  /// Empty without a config.
  [[nodiscard]] std::string model_type() const { return config_ ? config_->model_type : ""; }

  /// Sorted by name.
  [[nodiscard]] const std::vector<TensorInfo>& tensors() const { return tensors_; }
  /// The shard that holds a tensor's elements or kept values.
  [[nodiscard]] std::size_t shard_of(const TensorInfo& tensor) const;
  [[nodiscard]] Tensor read(std::string_view name) const;
  /// Whether a dense float matrix is 2:4. One that is not is seldom read past its first rows.
  [[nodiscard]] bool holds_two_of_four(const TensorInfo& matrix, bool transposed) const;

 private:
  struct Stored : Entry {
    std::size_t shard;
  };

  void open_folder();
  void open_index();
  void add_shard(const fs::path& name);
  void list_tensors();
  [[nodiscard]] bool is_sparse_module(const std::string& module) const;
  [[nodiscard]] TensorInfo describe_sparse(const std::string& module) const;
  [[nodiscard]] Shape read_shape(const Stored& entry) const;
  void read_entry(const std::string& name, std::span<std::byte> bytes) const;

  fs::path path_;
  fs::path index_name_;
  std::optional<Config> config_;
  std::vector<Shard> shards_;
  std::map<std::string, Stored> entries_;
  std::vector<TensorInfo> tensors_;
};

}  // namespace halftile::checkpoint
