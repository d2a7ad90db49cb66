#include "checkpoint/rewrite.hpp"

#include <algorithm>

#include "checkpoint/index.hpp"
#include "checkpoint/parts.hpp"
#include "checkpoint/staging.hpp"
#include "checkpoint/writer.hpp"

namespace halftile::checkpoint {
namespace {

fs::path with_parents(const fs::path& path) {
  fs::create_directories(path.parent_path());
  return path;
}

std::string index_for(const Reader& input, const Contents& contents, std::span<const TensorInfo> tensors) {
  WeightMap shards;
  std::uint64_t bytes = 0;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    for (const Entry& part : parts_of(tensors[i])) {
      shards[part.name] = contents.shards[input.shard_of(input.tensors()[i])];
      bytes += part.bytes();
    }
  }
  return index_text(input.path() / input.index_name(), shards, bytes);
}

/// The input's, without the marks that describe how it was stored.
Metadata metadata_for(const Reader::Shard& shard, const WeightNames& names) {
  Metadata metadata = shard.metadata;
  std::erase_if(metadata, [](const auto& item) { return item.first.starts_with(kOwnMetadata); });
  if (names.packed && names.stem != kUsualStem && !shard.name.empty()) metadata[kStemKey] = names.stem;
  return metadata;
}

/// Names are checked across all shards, as a writer sees only its own.
void check_names(std::span<const TensorInfo> tensors) {
  std::vector<std::string> names;
  for (const TensorInfo& tensor : tensors) {
    for (const Entry& part : parts_of(tensor)) names.push_back(part.name);
  }
  std::ranges::sort(names);
  const auto twin = std::ranges::adjacent_find(names);
  if (twin != names.end()) fail(Error::Kind::value, "the tensor name ", quote(*twin), " is taken");
}

}  // namespace

void inherit_access(const Reader& input, const Contents& contents, const fs::path& root, bool fills_folder) {
  if (!input.is_folder()) {
    limit_access(root, input.path());
    return;
  }
  for (const fs::path& name : contents.shards) {
    if (name.empty()) continue;
    // A weight's parts and masks may come from any shard.
    for (const Reader::Shard& shard : input.shards()) limit_access(root / name, shard.file.path());
  }
  if (!contents.index.empty()) {
    const bool had_one = !input.index_name().empty();
    limit_access(root / contents.index,
                 had_one ? input.path() / input.index_name() : input.shards().front().file.path());
  }
  if (contents.has_config) limit_access(root / kConfigName, input.path() / kConfigName);
  for (const fs::path& name : contents.copied) limit_access(root / name, input.path() / name);
  for (const fs::path& name : contents.files()) {
    fs::path folder = name;
    do {
      folder = folder.parent_path();
      // An existing folder keeps its own permissions, so there each file must shut out whom the input's folders did.
      limit_access(root / folder, input.path() / folder);
      if (fills_folder) limit_access(root / name, input.path() / folder);
    } while (!folder.empty());
  }
}

OldFiles rewrite(const Reader& input, const Destination& output, std::span<const TensorInfo> tensors,
                 std::optional<DType> dtype, const std::function<Tensor(std::size_t)>& produce) {
  const Contents contents(input, std::ranges::any_of(tensors, &TensorInfo::sparse));
  check_destination(input, contents, output);
  check_names(tensors);
  Staging staging(output.path, input.is_folder() ? Staging::Kind::folder : Staging::Kind::file, output.overwrite);
  const fs::path root = staging.path();
  if (input.is_folder()) fs::create_directory(root);

  std::vector<std::vector<std::size_t>> members(input.shards().size());
  for (std::size_t i = 0; i < tensors.size(); ++i) members[input.shard_of(input.tensors()[i])].push_back(i);
  for (std::size_t s = 0; s < members.size(); ++s) {
    if (input.is_folder() && contents.shards[s].empty()) continue;
    std::vector<TensorInfo> declared;
    for (const std::size_t i : members[s]) declared.push_back(tensors[i]);
    Writer writer(input.is_folder() ? root / contents.shards[s] : root, declared,
                  metadata_for(input.shards()[s], contents.names));
    for (const std::size_t i : members[s]) {
      writer.write(produce(i));
      output.check_wanted();
    }
  }

  if (!contents.index.empty()) File::create(root / contents.index).write_text(0, index_for(input, contents, tensors));
  if (const auto& config = input.config()) {
    const std::string weights = contents.index.empty() ? contents.names.single() : contents.names.index();
    File::create(root / kConfigName).write_text(0, config->text_for(contents.names.packed ? weights : "", dtype));
  }
  for (const fs::path& name : contents.copied) {
    fs::copy_file(input.path() / name, with_parents(root / name));
    output.check_wanted();
  }
  inherit_access(input, contents, root, fs::is_directory(output.path));
  staging.finish();
  output.check_wanted();
  OldFiles old = check_destination(input, contents, output);  // It may have changed meanwhile.
  staging.commit(old.leaving, contents.files());
  return old;
}

}  // namespace halftile::checkpoint
