#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <halftile/checkpoint.hpp>

#include "checkpoint/config.hpp"
#include "checkpoint/masks.hpp"
#include "checkpoint/parts.hpp"
#include "checkpoint/quantized_reader.hpp"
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

  explicit Reader(const fs::path& path, const ReadOptions& options = {});

  [[nodiscard]] const fs::path& path() const { return path_; }
  [[nodiscard]] bool is_folder() const { return !shards_.front().name.empty(); }
  [[nodiscard]] const std::vector<Shard>& shards() const { return shards_; }
  /// Relative to the folder; empty unless it is sharded.
  [[nodiscard]] const fs::path& index_name() const { return index_name_; }
  [[nodiscard]] const std::optional<Config>& config() const { return config_; }
  /// Unknown without a config.
  [[nodiscard]] const Model& model() const;
  /// The folder also holds a PEFT adapter, which `tensors` leaves out.
  [[nodiscard]] bool has_adapter() const { return has_adapter_; }
  [[nodiscard]] bool is_quantized() const { return !quantized_.empty(); }

  /// Sorted by name.
  [[nodiscard]] const std::vector<TensorInfo>& tensors() const { return tensors_; }
  /// Those of the tensors that are read through masks.
  [[nodiscard]] const std::map<std::string, Masked>& masked() const { return masked_; }
  /// The shard that holds a tensor's elements or kept values.
  [[nodiscard]] std::size_t shard_of(const TensorInfo& tensor) const;
  /// The size of a tensor's parts.
  [[nodiscard]] std::uint64_t bytes_of(const TensorInfo& tensor) const;
  [[nodiscard]] Tensor read(std::string_view name) const;
  /// Whether a dense float matrix is 2:4. One that is not is seldom read past its first rows.
  [[nodiscard]] bool holds_two_of_four(const TensorInfo& matrix, bool transposed) const;

 private:
  struct Stored : Entry {
    std::size_t shard;
  };

  void open_folder(const std::string& variant);
  void open_index();
  void add_shard(const fs::path& name);
  void list_tensors();
  [[nodiscard]] EntrySource entry_source() const;
  /// Both return the names of the entries that became parts.
  std::set<std::string> join_by_config(const Schemes& schemes);
  std::set<std::string> join_by_headers();
  const StoredWeight& add_quantized(const std::string& module, const Scheme& scheme, std::set<std::string>& parts);
  [[nodiscard]] bool is_sparse_module(const std::string& module) const;
  [[nodiscard]] const Stored& part_of(const std::string& module, Part part, const std::string& tensor) const;
  [[nodiscard]] TensorInfo describe_sparse(const std::string& module) const;
  void add_unstructured(const std::set<std::string>& modules, bool has_dense_entries);
  [[nodiscard]] Shape read_sizes(const Stored& entry) const;
  [[nodiscard]] Tensor read_stored(std::string_view name) const;
  [[nodiscard]] Buffer read_entry(const std::string& name) const;
  void read_entry(const std::string& name, std::span<std::byte> bytes) const;

  fs::path path_;
  fs::path index_name_;
  std::optional<Config> config_;
  bool has_adapter_ = false;
  bool own_header_ = false;
  std::vector<Shard> shards_;

  // Entries are joined into stored tensors, and those, once their masks are applied, are the model's tensors.
  std::map<std::string, Stored> entries_;
  std::vector<TensorInfo> stored_;
  std::vector<TensorInfo> tensors_;
  /// From a stored tensor in the unstructured form to P, the name that its parts share.
  std::map<std::string, std::string> unstructured_;
  std::map<std::string, StoredWeight> quantized_;
  std::map<std::string, Masked> masked_;
};

}  // namespace halftile::checkpoint
