#include "checkpoint/rewrite.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "checkpoint/index.hpp"
#include "checkpoint/parts.hpp"
#include "checkpoint/staging.hpp"
#include "checkpoint/writer.hpp"

namespace halftile::checkpoint {
namespace {

// Only in these places: elsewhere, as in sentence-transformers' 2_Dense, such files are other modules. What lies beside
// them stays, such as the tokenizer in Llama's "original".
constexpr const char* kLeftOut[] = {".git",
                                    ".cache",
                                    ".halftile-partial-*",
                                    "pytorch_model*.bin*",
                                    "tf_model*.h5*",
                                    "flax_model*.msgpack*",
                                    "rust_model.ot",
                                    "consolidated*.pth",
                                    "consolidated*.safetensors*",
                                    "model-*-of-*.safetensors",
                                    "model.safetensors.index.json",
                                    "*.gguf",
                                    "*.onnx",
                                    "*.onnx_data",
                                    "*.tflite",
                                    "onnx/*.onnx*",
                                    "openvino/*.bin",
                                    "openvino/*.xml",
                                    "coreml",
                                    "original/consolidated*"};

bool is_left_out(const fs::path& name) {
  return std::ranges::any_of(kLeftOut,
                             [&](const char* glob) { return fnmatch(glob, name.c_str(), FNM_PATHNAME) == 0; });
}

bool is_rewritten(const Reader& input, const fs::path& name) {
  return name == kConfigName || name == input.index_name() ||
         std::ranges::count(input.shards(), name, &Reader::Shard::name) != 0;
}

bool contains(const fs::path& outer, const fs::path& inner) {
  return std::mismatch(outer.begin(), outer.end(), inner.begin(), inner.end()).first == outer.end();
}

Staging::Kind kind_of(const Reader& input) { return input.is_folder() ? Staging::Kind::folder : Staging::Kind::file; }

fs::path with_parents(const fs::path& path) {
  fs::create_directories(path.parent_path());
  return path;
}

void write_index(const Reader& input, const fs::path& folder, std::span<const TensorInfo> tensors) {
  WeightMap shards;
  std::uint64_t bytes = 0;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    for (const Entry& part : parts_of(tensors[i])) {
      shards[part.name] = input.shards()[input.shard_of(input.tensors()[i])].name;
      bytes += part.bytes();
    }
  }
  File::create(folder / input.index_name()).write_text(0, index_text(input.path() / input.index_name(), shards, bytes));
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

OtherFiles other_files(const Reader& input) {
  OtherFiles files;
  if (!input.is_folder()) return files;
  fs::recursive_directory_iterator entry(input.path(), fs::directory_options::follow_directory_symlink);
  for (; entry != fs::recursive_directory_iterator(); ++entry) {
    const fs::path name = entry->path().lexically_relative(input.path());
    if (is_rewritten(input, name)) continue;
    if (is_left_out(name)) {
      files.left_out.push_back(name);
      entry.disable_recursion_pending();
    } else if (!entry->is_directory()) {
      File::open(entry->path());  // A broken link or a pipe is reported before any work is done.
      files.copied.push_back(name);
    }
  }
  std::ranges::sort(files.copied);
  std::ranges::sort(files.left_out);
  return files;
}

void check_destination(const Reader& input, const Destination& output) {
  const fs::path target = resolve_output(output.path);
  std::vector<fs::path> sources{input.path()};
  for (const Reader::Shard& shard : input.shards()) sources.push_back(shard.file.path());
  for (const fs::path& name : other_files(input).copied) sources.push_back(input.path() / name);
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
  Staging::check(output.path, kind_of(input), output.overwrite);
}

void rewrite(const Reader& input, const Destination& output, std::span<const TensorInfo> tensors,
             std::optional<DType> dtype, const std::function<Tensor(std::size_t)>& produce) {
  check_destination(input, output);
  check_names(tensors);
  Staging staging(output.path, kind_of(input), output.overwrite);
  const fs::path root = staging.path();

  std::vector<std::vector<std::size_t>> members(input.shards().size());
  for (std::size_t i = 0; i < tensors.size(); ++i) members[input.shard_of(input.tensors()[i])].push_back(i);
  for (std::size_t s = 0; s < members.size(); ++s) {
    if (members[s].empty() && !input.index_name().empty()) continue;  // It held only bitmasks and shapes.
    const Reader::Shard& shard = input.shards()[s];
    std::vector<TensorInfo> declared;
    for (const std::size_t i : members[s]) declared.push_back(tensors[i]);
    Writer writer(input.is_folder() ? with_parents(root / shard.name) : root, declared, shard.metadata);
    for (const std::size_t i : members[s]) {
      writer.write(produce(i));
      output.check_wanted();
    }
  }

  if (!input.index_name().empty()) write_index(input, root, tensors);
  if (const auto& config = input.config()) {
    File::create(root / kConfigName).write_text(0, config->text_for(tensors, dtype));
  }
  for (const fs::path& name : other_files(input).copied) {
    fs::copy_file(input.path() / name, with_parents(root / name));
    output.check_wanted();
  }
  staging.commit(output.check_wanted);
}

}  // namespace halftile::checkpoint
