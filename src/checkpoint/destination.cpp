#include "checkpoint/destination.hpp"

#include <algorithm>
#include <iterator>
#include <set>

#include "checkpoint/index.hpp"
#include "checkpoint/staging.hpp"

namespace halftile::checkpoint {
namespace {

using Paths = std::set<fs::path>;

bool contains(const fs::path& outer, const fs::path& inner) {
  return std::mismatch(outer.begin(), outer.end(), inner.begin(), inner.end()).first == outer.end();
}

bool is_present(const fs::path& path) { return fs::exists(fs::symlink_status(path)); }

template <class... Parts>
[[noreturn]] void in_the_way(const Destination& output, const Parts&... why) {
  fail(Error::Kind::io, concat("the output ", output.path.string(), " ", why...));
}

void protect_input(const Reader& input, const Contents& contents, const Destination& output) {
  const fs::path target = resolve_output(output.path);
  std::vector<fs::path> sources{input.path()};
  for (const Reader::Shard& shard : input.shards()) sources.push_back(shard.file.path());
  for (const fs::path& name : contents.copied) sources.push_back(input.path() / name);
  for (const fs::path& name : contents.left_out) {
    if (fs::is_regular_file(input.path() / name)) sources.push_back(input.path() / name);
  }
  if (!input.index_name().empty()) sources.push_back(input.path() / input.index_name());
  if (input.config()) sources.push_back(input.path() / kConfigName);
  for (const fs::path& source : sources) {
    // Both the name and what it links to must survive.
    for (const fs::path& place : {resolve_output(source), fs::canonical(source)}) {
      if (!contains(place, target) && !contains(target, place)) continue;
      fail(Error::Kind::value, "the output ", output.path.string(),
           place == target           ? " is"
           : contains(place, target) ? " lies inside"
                                     : " holds",
           " the input ", source.string(), ", which is never changed; choose another place");
    }
  }
}

/// The first of a name's folders that is a link or a file; empty if there is none. What lies behind a link belongs to
/// some other folder.
fs::path blocking_parent(const fs::path& folder, const fs::path& name) {
  fs::path parent;
  for (const fs::path& part : name.parent_path()) {
    parent /= part;
    if (is_present(folder / parent) && !fs::is_directory(fs::symlink_status(folder / parent))) return parent;
  }
  return {};
}

/// Runs `read`, which adds what it learns from the folder's old files. They may be damaged, and then tell nothing.
template <class Read>
void learn(const Read& read) {
  try {
    with_io_errors(read);
  } catch (const Error&) {
    return;
  }
}

bool is_loaded_as_the_model(const fs::path& name) {
  constexpr std::string_view kSuffixes[] = {kDenseSuffix, kPackedSuffix, ".json", ".bin", ".h5", ".msgpack"};
  return !name.has_parent_path() && !name.string().starts_with("openvino") &&
         std::ranges::count(kSuffixes, name.extension().string()) != 0;
}

Paths find_old_weights(const Reader& input, const fs::path& folder) {
  CopyFinder copies = copies_of(input, folder);
  learn([&] {
    const Reader old(folder);
    for (const TensorInfo& tensor : old.tensors()) copies.tensor_names.insert(tensor.name);
  });
  Paths found;
  fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied);
  for (; entry != fs::recursive_directory_iterator(); ++entry) {
    const fs::path name = entry->path().lexically_relative(folder);
    // Weights that call themselves the original do not go stale.
    if (!may_hold_copies(name) || name == "original") entry.disable_recursion_pending();
    if (!entry->is_directory() && copies.is_copy(name)) found.insert(name);
  }

  // A config and an index may give the weights any name, but only a file of weights is ever removed.
  const auto add = [&](const fs::path& name) {
    const bool is_weights = name.extension() == kDenseSuffix || name.extension() == kPackedSuffix ||
                            name.string().ends_with(kDenseIndexSuffix);
    if (is_weights && blocking_parent(folder, name).empty() && fs::is_regular_file(folder / name)) found.insert(name);
  };
  learn([&] {
    const std::string configured = Config::read(folder / kConfigName).weights_name;
    if (!configured.empty()) add(find_weights(folder, configured, ""));
  });
  for (const fs::path& index : Paths(found)) {
    if (index.extension() != ".json") continue;
    learn([&] {
      for (const auto& [tensor, shard] : read_index(folder / index)) add(index.parent_path() / shard);
    });
  }
  // With no model beside it, an export is a copy of nothing here, and may be all that its owner has.
  return std::ranges::any_of(found, is_loaded_as_the_model) ? found : Paths{};
}

/// These are not ours to delete, but a loader would combine them with the new weights.
void refuse_strays(const fs::path& folder, const Paths& written, const Destination& output) {
  std::vector<const char*> names{kConfigName, kAdapterConfigName};
  if (written.contains(kAdapterConfigName)) names.push_back(kAdapterWeightNames[0]);  // PEFT's first choice.
  for (const char* name : names) {
    if (!is_present(folder / name) || written.contains(name)) continue;
    in_the_way(output, "holds ", name, ", which a loader would apply to the new weights; move it away, or choose ",
               "another name");
  }
}

/// Loaders fall back on copies, so those go first, with the shards. An index without its shards opens nothing. The
/// config and the like go only when no weights are left.
std::vector<fs::path> order_of_leaving(const OldFiles& old, const Paths& weights) {
  const auto turn = [&](const fs::path& name) {
    if (!weights.contains(name)) return 3;
    if (name.stem() == kUsualStem && (name.extension() == kDenseSuffix || name.extension() == kPackedSuffix)) return 2;
    return name.extension() == ".json" ? 1 : 0;
  };
  std::vector<fs::path> names = old.removed;
  names.insert(names.end(), old.replaced.begin(), old.replaced.end());
  std::ranges::stable_sort(names, {}, turn);
  return names;
}

OldFiles survey_folder(const Reader& input, const Contents& contents, const Destination& output) {
  const fs::path folder = resolve_output(output.path);
  const std::vector<fs::path> files = contents.files();
  const Paths written(files.begin(), files.end());
  OldFiles old;
  for (const fs::path& name : written) {
    if (const fs::path parent = blocking_parent(folder, name); !parent.empty()) {
      in_the_way(output, "holds a file or link ", quote(parent.string()), " where it needs a folder; move it away");
    }
    if (fs::is_directory(fs::symlink_status(folder / name))) {
      in_the_way(output, "holds a folder ", quote(name.string()), " where it needs a file; move it away");
    }
    if (is_present(folder / name)) old.replaced.push_back(name);
  }
  refuse_strays(folder, written, output);
  const Paths weights = find_old_weights(input, folder);
  std::ranges::set_difference(weights, written, std::back_inserter(old.removed));
  old.leaving = order_of_leaving(old, weights);

  // A new mount point or Git clone is as good as empty.
  bool has_content = !old.leaving.empty();
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(kPartialPrefix) || name == "lost+found") continue;
    has_content |= !name.starts_with('.');
    if (!written.contains(name) && !weights.contains(name)) old.kept.emplace_back(name);
  }
  std::ranges::sort(old.kept);
  if (has_content && !output.overwrite) {
    in_the_way(output, "exists and is not empty; choose another name, or add --force, which replaces the model there ",
               "and keeps all other files");
  }
  return old;
}

}  // namespace

void refuse_standard_name(const Destination& output) {
  const fs::path file = resolve_output(output.path);
  const std::string name = file.filename();
  const bool is_standard = (name.starts_with("model.") || name.starts_with("model-0")) && name.ends_with(kDenseSuffix);
  if (!is_standard || !is_present(file.parent_path() / kConfigName)) return;
  in_the_way(output, "lies beside a ", kConfigName, ", so other loaders would take it for dense weights; compress the ",
             "whole folder, or choose another name, such as model.halftile");
}

OldFiles check_destination(const Reader& input, const Contents& contents, const Destination& output) {
  protect_input(input, contents, output);
  Staging::check(output.path, input.is_folder() ? Staging::Kind::folder : Staging::Kind::file, output.overwrite);
  if (!input.is_folder() && contents.names.packed) refuse_standard_name(output);
  return input.is_folder() && fs::exists(output.path) ? survey_folder(input, contents, output) : OldFiles{};
}

}  // namespace halftile::checkpoint
