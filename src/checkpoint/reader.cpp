#include "checkpoint/reader.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include <nlohmann/json.hpp>

#include "checkpoint/folder.hpp"
#include "checkpoint/index.hpp"
#include "checkpoint/name_pattern.hpp"
#include "checkpoint/orientation.hpp"
#include "checkpoint/tensor.hpp"
#include "checkpoint/unstructured.hpp"

namespace halftile::checkpoint {
namespace {

const TensorInfo& find_tensor(const std::vector<TensorInfo>& sorted, std::string_view name, const fs::path& source) {
  const auto info = std::ranges::lower_bound(sorted, name, {}, &TensorInfo::name);
  if (info == sorted.end() || info->name != name) refuse(source, "no tensor named ", quote(name));
  return *info;
}

}  // namespace

Reader::Reader(const fs::path& path, const ReadOptions& options) : path_(path) {
  if (fs::is_directory(path)) {
    open_folder(options.variant);
  } else {
    add_shard({});
    if (!options.variant.empty()) refuse(path, "a file has no variant ", quote(options.variant), "; name its folder");
  }
  list_tensors();
  orient_unmarked(stored_, model(), own_header_, path_);
  tensors_ = stored_;
  if (options.apply_masks) masked_ = fold_masks(tensors_, model(), path_);
}

const Model& Reader::model() const {
  static const Model kUnknown;
  return config_ ? config_->model : kUnknown;
}

void Reader::open_folder(const std::string& variant) {
  if (fs::exists(fs::symlink_status(path_ / kConfigName))) config_ = Config::read(path_ / kConfigName);
  has_adapter_ = fs::exists(fs::symlink_status(path_ / kAdapterConfigName));
  const fs::path name = find_weights(path_, config_ ? config_->weights_name : "", variant);
  if (name.extension() == ".json") {
    index_name_ = name;
    open_index();
  } else {
    add_shard(name);
  }
  const Metadata& metadata = shards_.front().metadata;
  if (metadata.contains(kStemKey) && shards_.front().name.extension() == kPackedSuffix) {
    refuse_second_model(path_, stem_of(concat(metadata.at(kStemKey), kDenseSuffix)), name);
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
  own_header_ |= header.is_own;
  shards_.push_back({name, std::move(file), std::move(header.metadata)});
}

EntrySource Reader::entry_source() const {
  const auto find = [this](const std::string& name) -> const Entry* {
    const auto found = entries_.find(name);
    return found == entries_.end() ? nullptr : &found->second;
  };
  return {find, [this](const Entry& entry) { return read_entry(entry.name); }, path_};
}

const StoredWeight& Reader::add_quantized(const std::string& module, const Scheme& scheme,
                                          std::set<std::string>& parts) {
  StoredWeight weight(module, scheme, entry_source());
  for (const Entry& part : weight.parts()) parts.insert(part.name);
  TensorInfo info = weight.info();
  const Metadata& metadata = shards_[entries_.at(weight.parts().front().name).shard].metadata;
  info.transposed = metadata.contains(concat(kTransposedKey, module));
  if (metadata.contains(concat(kUnsuffixedKey, module)) && module_of(module) == module) info.name = module;
  if (!info.transposed && model().role_of(info.name) == Role::transposed_linear) {
    if (scheme.method != Method::gptq && scheme.method != Method::awq) {
      refuse(path_, "tensor ", quote(info.name), " is a Conv1D's, and nothing says which way round it was quantised; ",
             kUseUnquantised);
    }
    info.transposed = true;
  }
  stored_.push_back(info);
  return quantized_.emplace(info.name, std::move(weight)).first->second;
}

std::set<std::string> Reader::join_by_config(const Schemes& schemes) {
  std::set<std::string> modules;
  for (const auto& [name, entry] : entries_) modules.emplace(quantized_module(name));
  modules.erase("");
  std::set<std::string> parts;
  std::int64_t steps_left = kMaxPatternSteps;
  for (const std::string& module : modules) add_quantized(module, schemes.of(module, steps_left, path_), parts);

  std::set<std::string> others;
  for (const auto& [name, entry] : entries_) {
    if (parts.contains(name)) continue;
    refuse_stray_part(entry, entry_source());
    if (!name.ends_with(".bias")) others.insert(name);
  }
  for (const std::string& module : modules) {
    const auto other = others.lower_bound(module + '.');
    if (other == others.end() || !other->starts_with(module + '.')) continue;
    refuse(path_, "tensor ", quote(*other), " may change the meaning of a quantised layer, but halftile cannot ",
           "apply it; ", kUseUnquantised);
  }
  return parts;
}

/// Our writer names each quantised layer, so other tensors stay plain whatever they are called.
std::set<std::string> Reader::join_by_headers() {
  Schemes schemes;
  for (const Shard& shard : shards_) {
    const auto config = shard.metadata.find(kQuantizationKey);
    if (config != shard.metadata.end()) schemes.add(parse_object(config->second, shard.file.path()), shard.file.path());
  }
  std::set<std::string> parts;
  for (const auto& [module, scheme] : schemes.by_target()) {
    const StoredWeight& weight = add_quantized(module, scheme, parts);
    const std::vector<Entry> written = parts_of(weight.info());
    for (const Entry& part : weight.parts()) {
      if (std::ranges::count(written, part.name, &Entry::name) != 0) continue;
      refuse(path_, "tensor ", quote(part.name), " is named as a part of the quantised ", quote(module));
    }
  }
  return parts;
}

void Reader::list_tensors() {
  const auto is_gptq = [](const auto& entry) { return entry.first.ends_with(".qweight"); };
  if (config_ && config_->schemes.empty() && std::ranges::any_of(entries_, is_gptq)) config_->add_gptq_config();
  const bool by_config = config_ && !config_->schemes.empty();
  const std::set<std::string> quantized_parts = by_config ? join_by_config(config_->schemes) : join_by_headers();
  std::set<std::string> sparse_modules;
  std::set<std::string> unstructured_modules;
  for (const auto& [name, entry] : entries_) {
    if (quantized_parts.contains(name)) continue;
    const std::size_t dot = std::min(name.rfind('.'), name.size());
    const std::string module = name.substr(0, dot);
    const std::string suffix = name.substr(dot);
    const bool may_be_part = std::ranges::count(kPartSuffixes, suffix) != 0 || suffix == kRowOffsetsSuffix;
    if (!may_be_part || !is_sparse_module(module)) {
      stored_.push_back({name, entry.dtype, entry.shape});
    } else {
      (entries_.contains(concat(module, kRowOffsetsSuffix)) ? unstructured_modules : sparse_modules).insert(module);
    }
  }
  add_unstructured(unstructured_modules, !stored_.empty());
  for (const std::string& module : sparse_modules) stored_.push_back(describe_sparse(module));
  std::ranges::sort(stored_, {}, &TensorInfo::name);
  const auto twin = std::ranges::adjacent_find(stored_, {}, &TensorInfo::name);
  if (twin != stored_.end()) refuse(path_, "tensor ", quote(twin->name), " is stored twice, in two forms");
}

/// One such name alone may be chance, unless the config says that the model is sparse.
bool Reader::is_sparse_module(const std::string& module) const {
  const auto has = [&](std::string_view suffix) { return entries_.contains(module + std::string(suffix)); };
  return std::ranges::count_if(kPartSuffixes, has) >= (config_ && config_->declares_bitmask ? 1 : 2);
}

const Reader::Stored& Reader::part_of(const std::string& module, Part part, const std::string& tensor) const {
  const std::string name = module + std::string(kPartSuffixes[part]);
  if (!entries_.contains(name)) {
    refuse(path_, "tensor ", quote(tensor), " lacks its part ", quote(name),
           is_folder() ? "" : "; of a shard, name its folder");
  }
  return entries_.at(name);
}

TensorInfo Reader::describe_sparse(const std::string& module) const {
  const std::string name = module + ".weight";
  const auto wrong = [&](const auto&... why) { refuse(path_, "tensor ", quote(name), " ", why...); };
  const auto stored = [&](Part part) -> const Stored& { return part_of(module, part, name); };
  const Stored& values = stored(kData);
  if (!float_type(values.dtype) || entries_.contains(module + ".weight_scale")) {
    wrong("is quantised (", values.dtype, " values), but no config says how; name its folder, or ", kUseUnquantised);
  }
  const Stored& shape = stored(kShape);
  if (shape.dtype != "I64" || shape.bytes() != 2 * sizeof(std::int64_t)) {
    refuse(path_, "tensor ", quote(shape.name), " must be I64 [2, 1], not ", shape.dtype, " ", to_string(shape.shape));
  }

  TensorInfo info{name, values.dtype, read_sizes(shape), true};
  const std::vector<Entry> expected = parts_of(info);
  for (const Part part : {kData, kBitmask}) {
    const Entry& found = stored(part);
    if (found.dtype == expected[part].dtype && found.shape == expected[part].shape) continue;
    wrong("is ", to_string(info.shape), ", so ", quote(found.name), " must be ", expected[part].dtype, " ",
          to_string(expected[part].shape), ", not ", found.dtype, " ", to_string(found.shape));
  }

  const Metadata& metadata = shards_[values.shard].metadata;
  info.transposed = metadata.contains(concat(kTransposedKey, module));
  if (metadata.contains(concat(kUnsuffixedKey, module)) && module_of(module) == module) info.name = module;
  return info;
}

void Reader::add_unstructured(const std::set<std::string>& modules, bool has_dense_entries) {
  // compressed-tensors 0.8 stores every tensor so, under its whole name. Later releases store only the weights of
  // chosen layers, under the layer's name. A model that has a config always has some tensor named "weight".
  const auto is_weight = [](const std::string& name) { return module_of(name) != name; };
  const bool whole_names = (!has_dense_entries && !config_) || std::ranges::any_of(modules, is_weight);
  for (const std::string& module : modules) {
    const std::string name = whole_names ? module : module + ".weight";
    const Stored& values = part_of(module, kData, name);
    if (entries_.contains(name + "_scale") || modules.contains(name + "_scale")) {
      refuse(path_, "tensor ", quote(name), " is quantised (", values.dtype, " values); ", kUseUnquantised);
    }
    const Stored& shape = part_of(module, kShape, name);
    // A scalar's list of sizes is empty, and then has PyTorch's default type.
    if (shape.shape.size() != 1 || shape.shape[0] > std::int64_t{kMaxRank} ||
        (shape.dtype != "I64" && shape.shape[0] != 0)) {
      refuse(path_, "tensor ", quote(shape.name), " must be a vector of at most ", kMaxRank, " I64, not ", shape.dtype,
             " ", to_string(shape.shape));
    }
    stored_.push_back({name, values.dtype, read_sizes(shape)});
    check_unstructured(stored_.back(), values, part_of(module, kBitmask, name), path_);
    unstructured_[name] = module;
  }
}

Shape Reader::read_sizes(const Stored& entry) const {
  Shape sizes(entry.bytes() / sizeof(std::int64_t));
  read_entry(entry.name, std::as_writable_bytes(std::span(sizes)));
  return sizes;
}

Buffer Reader::read_entry(const std::string& name) const {
  Buffer bytes(entries_.at(name).bytes());
  read_entry(name, bytes.bytes());
  return bytes;
}

void Reader::read_entry(const std::string& name, std::span<std::byte> bytes) const {
  const Stored& entry = entries_.at(name);
  shards_[entry.shard].file.read(entry.offset, bytes);
}

std::size_t Reader::shard_of(const TensorInfo& tensor) const {
  if (tensor.quantized) return entries_.at(quantized_.at(tensor.name).parts().front().name).shard;
  const auto masked = masked_.find(tensor.name);
  const TensorInfo& stored = masked == masked_.end() ? tensor : find_tensor(stored_, masked->second.original, path_);
  const auto module = unstructured_.find(stored.name);
  if (module != unstructured_.end()) return part_of(module->second, kData, stored.name).shard;
  return entries_.at(parts_of(stored)[kData].name).shard;
}

std::uint64_t Reader::bytes_of(const TensorInfo& tensor) const {
  if (!tensor.quantized) return stored_bytes(tensor);
  std::uint64_t bytes = 0;
  for (const Entry& part : quantized_.at(tensor.name).parts()) bytes += part.bytes();
  return bytes;
}

Tensor Reader::read_stored(std::string_view name) const {
  const TensorInfo& info = find_tensor(stored_, name, path_);
  if (info.quantized) {
    Tensor tensor = quantized_.at(info.name).read(entry_source());
    tensor.info = info;
    return tensor;
  }
  if (const auto module = unstructured_.find(info.name); module != unstructured_.end()) {
    const auto part = [&](Part which) { return read_entry(part_of(module->second, which, info.name).name); };
    return expand_unstructured(info, part(kData), part(kBitmask));
  }
  const std::vector<Entry> parts = parts_of(info);
  Tensor tensor{info, read_entry(parts[kData].name), info.sparse ? read_entry(parts[kBitmask].name) : Buffer()};
  if (info.sparse) check_bitmask(tensor);
  return tensor;
}

Tensor Reader::read(std::string_view name) const {
  const TensorInfo& info = find_tensor(tensors_, name, path_);
  const auto masked = masked_.find(info.name);
  if (masked == masked_.end()) return read_stored(name);
  Tensor tensor = to_dense(read_stored(masked->second.original));
  tensor.info = info;
  for (const std::string& mask : masked->second.masks) apply_mask(tensor, to_dense(read_stored(mask)));
  return tensor;
}

bool Reader::holds_two_of_four(const TensorInfo& matrix, bool transposed) const {
  if (masked_.contains(matrix.name) || unstructured_.contains(matrix.name)) {
    Tensor whole = read(matrix.name);
    return is_two_of_four(weight_view(whole, transposed));
  }
  const auto starts_so = [&](std::int64_t rows) {
    Tensor start = allocate({matrix.name, matrix.dtype, {std::min(rows, matrix.shape[0]), matrix.shape[1]}});
    read_entry(matrix.name, start.data.bytes());
    return is_two_of_four(weight_view(start, transposed));
  };
  return starts_so(4) && starts_so(matrix.shape[0]);
}

}  // namespace halftile::checkpoint
