#include "checkpoint/reader.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "checkpoint/index.hpp"
#include "checkpoint/models.hpp"
#include "checkpoint/parts.hpp"
#include "checkpoint/tensor.hpp"

namespace halftile::checkpoint {
namespace {

/// The name of a folder's weights or of their index. As in transformers, an unsharded model comes first.
fs::path find_weights(const fs::path& folder) {
  std::set<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    // macOS leaves a hidden "._" twin of each file in archives and on shared disks.
    if (std::string name = entry.path().filename(); !name.starts_with('.')) names.insert(std::move(name));
  }
  for (const char* usual : {"model.safetensors", "model.safetensors.index.json"}) {
    if (names.contains(usual)) return usual;
  }
  for (const char* suffix : {".safetensors.index.json", ".safetensors", ".gguf", ".bin", ".pt", ".pth"}) {
    const auto matches = [&](const std::string& name) { return name.ends_with(suffix); };
    const auto first = std::ranges::find_if(names, matches);
    if (first == names.end()) continue;
    if (!std::string_view(suffix).starts_with(".safetensors")) {
      read_header(File::open(folder / *first));  // Throws, to say what it is.
      break;
    }
    if (std::ranges::count_if(names, matches) > 1 || first->find("-of-0") != std::string::npos) {
      refuse(folder, "model.safetensors.index.json is missing, which says what belongs with ", quote(*first),
             "; download it, or name one file");
    }
    return *first;
  }
  refuse(folder, "no .safetensors file in this folder");
}

}  // namespace

Reader::Reader(const fs::path& path) : path_(path) {
  if (fs::is_directory(path)) {
    open_folder();
  } else {
    add_shard({});
  }
  list_tensors();
}

void Reader::open_folder() {
  if (fs::exists(fs::symlink_status(path_ / kConfigName))) config_ = Config::read(path_ / kConfigName);
  const fs::path name = find_weights(path_);
  if (name.extension() == ".json") {
    index_name_ = name;
    open_index();
  } else {
    add_shard(name);
  }
}

void Reader::open_index() {
  const WeightMap weight_map = read_index(path_ / index_name_);
  std::set<std::string> names;
  for (const auto& [tensor, shard] : weight_map) names.insert(shard);
  for (const std::string& name : names) add_shard(name);
  for (const auto& [tensor, shard] : weight_map) {
    if (!entries_.contains(tensor)) {
      refuse(path_ / shard, "lacks the tensor ", quote(tensor), ", which the index places there");
    }
  }
}

void Reader::add_shard(const fs::path& name) {
  File file = File::open(name.empty() ? path_ : path_ / name);
  Header header = read_header(file);
  for (const Entry& entry : header.entries) {
    const auto [stored, is_new] = entries_.emplace(entry.name, Stored{entry, shards_.size()});
    if (!is_new) {
      refuse(file.path(), "tensor ", quote(entry.name), " is also in ", shards_[stored->second.shard].name.string());
    }
  }
  shards_.push_back({name, std::move(file), std::move(header.metadata)});
}

void Reader::list_tensors() {
  std::set<std::string> sparse_modules;
  for (const auto& [name, entry] : entries_) {
    const std::size_t dot = std::min(name.rfind('.'), name.size());
    const bool may_be_part = std::ranges::count(kPartSuffixes, name.substr(dot)) != 0;
    if (may_be_part && is_sparse_module(name.substr(0, dot))) {
      sparse_modules.insert(name.substr(0, dot));
    } else {
      tensors_.push_back({name, entry.dtype, entry.shape});
    }
  }
  for (const std::string& module : sparse_modules) tensors_.push_back(describe_sparse(module));
  std::ranges::sort(tensors_, {}, &TensorInfo::name);
  const auto twin = std::ranges::adjacent_find(tensors_, {}, &TensorInfo::name);
  if (twin != tensors_.end()) refuse(path_, "tensor ", quote(twin->name), " is stored twice, dense or sparse");
}

/// One such name alone may be chance, unless the config says that the model is sparse.
bool Reader::is_sparse_module(const std::string& module) const {
  const auto has = [&](std::string_view suffix) { return entries_.contains(module + std::string(suffix)); };
  return std::ranges::count_if(kPartSuffixes, has) >= (config_ && config_->declares_bitmask ? 1 : 2);
}

TensorInfo Reader::describe_sparse(const std::string& module) const {
  const auto wrong = [&](const auto&... why) { refuse(path_, "tensor ", quote(module + ".weight"), " ", why...); };
  const auto stored = [&](Part part) -> const Stored& {
    const std::string name = module + std::string(kPartSuffixes[part]);
    if (!entries_.contains(name))
      wrong("lacks its part ", quote(name), is_folder() ? "" : "; of a shard, name its folder");
    return entries_.at(name);
  };
  const Stored& values = stored(kData);
  if (!float_type(values.dtype) || entries_.contains(module + ".weight_scale")) {
    wrong("is quantised (", values.dtype, " values); use the unquantised model that it was made from");
  }
  if (entries_.contains(module + ".row_offsets")) wrong("is stored as unstructured sparse-bitmask, not as 2:4");

  TensorInfo info{module + ".weight", values.dtype, read_shape(stored(kShape)), true};
  const std::vector<Entry> expected = parts_of(info);
  for (const Part part : {kData, kBitmask}) {
    const Entry& found = stored(part);
    if (found.dtype == expected[part].dtype && found.shape == expected[part].shape) continue;
    wrong("is ", to_string(info.shape), ", so ", quote(found.name), " must be ", expected[part].dtype, " ",
          to_string(expected[part].shape), ", not ", found.dtype, " ", to_string(found.shape));
  }

  const Metadata& metadata = shards_[values.shard].metadata;
  info.transposed =
      metadata.contains(concat(kTransposedKey, module)) || role_of(model_type(), info.name) == Role::transposed_linear;
  // c_attn widens its input. If it narrows, another tool packed GPT-2's weights as they lay, along the outputs.
  if (info.transposed && model_type() == "gpt2" && module.ends_with(".c_attn") && info.shape[0] < info.shape[1]) {
    wrong("was packed along its outputs, not its inputs; decompress the model with the tool that packed it");
  }
  if (metadata.contains(concat(kUnsuffixedKey, module)) && module_of(module) == module) info.name = module;
  return info;
}

Shape Reader::read_shape(const Stored& entry) const {
  Shape shape(2);
  const std::span bytes = std::as_writable_bytes(std::span(shape));
  if (entry.dtype != "I64" || entry.bytes() != bytes.size()) {
    refuse(path_, "tensor ", quote(entry.name), " must be I64 [2, 1], not ", entry.dtype, " ", to_string(entry.shape));
  }
  read_entry(entry.name, bytes);
  return shape;
}

void Reader::read_entry(const std::string& name, std::span<std::byte> bytes) const {
  const Stored& entry = entries_.at(name);
  shards_[entry.shard].file.read(entry.offset, bytes);
}

std::size_t Reader::shard_of(const TensorInfo& tensor) const { return entries_.at(parts_of(tensor)[kData].name).shard; }

Tensor Reader::read(std::string_view name) const {
  const auto info = std::ranges::lower_bound(tensors_, name, {}, &TensorInfo::name);
  if (info == tensors_.end() || info->name != name) refuse(path_, "no tensor named ", quote(name));
  const std::vector<Entry> parts = parts_of(*info);
  Tensor tensor = allocate(*info);
  read_entry(parts[kData].name, tensor.data.bytes());
  if (info->sparse) {
    read_entry(parts[kBitmask].name, tensor.bitmask.bytes());
    check_bitmask(tensor);
  }
  return tensor;
}

bool Reader::holds_two_of_four(const TensorInfo& matrix, bool transposed) const {
  const auto starts_so = [&](std::int64_t rows) {
    Tensor start = allocate({matrix.name, matrix.dtype, {std::min(rows, matrix.shape[0]), matrix.shape[1]}});
    read_entry(matrix.name, start.data.bytes());
    return is_two_of_four(weight_view(start, transposed));
  };
  return starts_so(4) && starts_so(matrix.shape[0]);
}

}  // namespace halftile::checkpoint
