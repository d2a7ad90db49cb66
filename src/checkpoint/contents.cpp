#include "checkpoint/contents.hpp"

#include <algorithm>

namespace halftile::checkpoint {
namespace {

/// What the model's dense weights are called.
std::string dense_stem(const Reader& input) {
  const Reader::Shard& first = input.shards().front();
  if (const auto noted = first.metadata.find(kStemKey); noted != first.metadata.end()) {
    return stem_of(concat(noted->second, kDenseSuffix));
  }
  // The output's config names no dense file, so transformers will look for the usual one.
  if (input.config() && !input.config()->weights_name.empty()) return kUsualStem;
  return stem_of((input.index_name().empty() ? first.name : input.index_name()).string());
}

std::vector<fs::path> name_shards(const Reader& input, const WeightNames& names) {
  if (input.index_name().empty()) return {names.single()};
  std::set<std::size_t> used;
  for (const TensorInfo& tensor : input.tensors()) used.insert(input.shard_of(tensor));
  std::vector<fs::path> shards(input.shards().size());
  std::size_t number = 0;
  for (const std::size_t shard : used) shards[shard] = names.shard(number++, used.size());
  return shards;
}

bool is_rewritten(const Reader& input, const fs::path& name) {
  return name == kConfigName || name == input.index_name() ||
         std::ranges::count(input.shards(), name, &Reader::Shard::name) != 0;
}

/// No output is quantised.
bool describes_quantization(const Reader& input, const fs::path& name) {
  return input.is_quantized() && (name == kGptqConfigName || name == kAwqConfigName);
}

bool is_record(const fs::path& name) {
  return name == ".git" || name == ".cache" || name.filename().string().starts_with(kPartialPrefix);
}

}  // namespace

CopyFinder copies_of(const Reader& input, const fs::path& folder) {
  CopyFinder finder{folder, {dense_stem(input)}, {}};
  for (const TensorInfo& tensor : input.tensors()) finder.tensor_names.insert(tensor.name);
  return finder;
}

Contents::Contents(const Reader& input, bool packed)
    : names{dense_stem(input), packed}, has_config(input.config().has_value()) {
  if (!input.is_folder()) return;
  shards = name_shards(input, names);
  if (!input.index_name().empty()) index = names.index();

  const CopyFinder copies = copies_of(input, input.path());
  // llama.cpp names its conversion after the folder.
  const CopyFinder conversions{input.path(), {fs::canonical(input.path()).filename()}, {}};
  fs::recursive_directory_iterator entry(input.path(), fs::directory_options::follow_directory_symlink);
  for (; entry != fs::recursive_directory_iterator(); ++entry) {
    const fs::path name = entry->path().lexically_relative(input.path());
    if (is_record(name)) {
      left_out.push_back(name);
      entry.disable_recursion_pending();
    } else if (entry->is_directory() || is_rewritten(input, name)) {
      continue;
    } else if (describes_quantization(input, name) ||
               (name.extension() == ".gguf" ? conversions : copies).is_copy(name)) {
      left_out.push_back(name);
    } else {
      File::open(entry->path());  // A broken link or a pipe is reported before any work is done.
      copied.push_back(name);
    }
  }
  std::ranges::sort(copied);
  std::ranges::sort(left_out);
}

std::vector<fs::path> Contents::files() const {
  std::vector<fs::path> all = copied;
  if (has_config) all.emplace_back(kConfigName);
  all.push_back(index);
  all.insert(all.end(), shards.begin(), shards.end());
  std::erase(all, fs::path());
  return all;
}

}  // namespace halftile::checkpoint
