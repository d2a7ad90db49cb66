#include "checkpoint/folder.hpp"

#include <algorithm>
#include <initializer_list>
#include <iomanip>
#include <set>

#include "checkpoint/config.hpp"
#include "checkpoint/safetensors.hpp"

namespace halftile::checkpoint {
namespace {

using Names = std::set<std::string>;

/// Empty if the folder has none of them.
std::string first_present(const Names& names, std::initializer_list<std::string> candidates) {
  const auto* found = std::ranges::find_if(candidates, [&](const std::string& name) { return names.contains(name); });
  return found == candidates.end() ? "" : *found;
}

fs::path find_variant(const fs::path& folder, const Names& names, const std::string& variant) {
  const std::string single = concat("model.", variant, kDenseSuffix);
  const std::string index = concat("model.safetensors.index.", variant, ".json");
  std::string found = first_present(names, {single, index});
  if (!found.empty()) return found;
  const std::string pickle = concat("pytorch_model.", variant, ".bin");
  if (names.contains(pickle)) read_header(File::open(folder / pickle));  // Throws, to say what it is.
  refuse(folder, "no variant ", quote(variant), ": there is neither ", quote(single), " nor ", quote(index));
}

fs::path find_configured(const fs::path& folder, const std::string& configured) {
  const auto wrong = [&](const char* why) {
    refuse(folder / kConfigName, "transformers_weights names ", quote(configured), ", which ", why);
  };
  if (configured.size() > kMaxFileNameBytes || configured.find('\0') != std::string::npos) wrong("is no file's name");
  fs::path name = fs::path(configured).lexically_normal();
  if (name.is_absolute() || *name.begin() == "..") wrong("lies outside the model's folder");
  if (!fs::exists(fs::symlink_status(folder / name))) wrong("is missing");
  return name;
}

/// The folder's only index or safetensors file, whatever it is called.
fs::path find_only_weights(const fs::path& folder, Names names) {
  for (const std::string& name : names) {
    if (!name.starts_with(kPartialPrefix) || !fs::exists(folder / name / kReplacedFolder)) continue;
    refuse(folder, "an output to this folder was cut short, and the files that it replaced are in ", quote(name),
           "; move them back or write the output again, then delete that folder");
  }
  // macOS leaves a hidden "._" twin of each file in archives and on shared disks.
  std::erase_if(names, [](const std::string& name) { return name.starts_with('.'); });
  bool has_adapter = names.contains(kAdapterConfigName);
  for (const char* name : kAdapterWeightNames) has_adapter |= names.erase(name) != 0;

  for (const std::string_view suffix : {".halftile", ".safetensors.index.json", ".safetensors"}) {
    const auto matches = [&](const std::string& name) { return name.ends_with(suffix); };
    const auto first = std::ranges::find_if(names, matches);
    if (first == names.end()) continue;
    const bool packed = suffix == kPackedSuffix;
    if (packed || std::ranges::count_if(names, matches) > 1 || first->find("-of-0") != std::string::npos) {
      refuse(folder, WeightNames{kUsualStem, packed}.index(), " is missing, which says what belongs with ",
             quote(*first), "; download it, or name one file");
    }
    return *first;
  }
  for (const char* suffix : {".gguf", ".bin", ".pt", ".pth"}) {
    // Trainer leaves its own pickles, such as training_args.bin, beside an adapter.
    const auto first = std::ranges::find_if(names, [&](const std::string& name) {
      return name.ends_with(suffix) && (!has_adapter || name.starts_with("pytorch_model"));
    });
    if (first != names.end()) read_header(File::open(folder / *first));  // Throws, to say what it is.
  }
  if (has_adapter) {
    refuse(folder, "a PEFT adapter (", kAdapterConfigName, ", adapter_model.*) without its base model; merge the two ",
           "with PEFT's merge_and_unload() and save the result, or name the adapter's file to read that alone");
  }
  refuse(folder, "no .safetensors file in this folder");
}

}  // namespace

fs::path find_weights(const fs::path& folder, const std::string& configured, const std::string& variant) {
  Names names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) names.insert(entry.path().filename());
  if (!variant.empty()) {
    fs::path found = find_variant(folder, names, variant);
    if (configured.empty() || configured == found) return found;
    refuse(folder / kConfigName, "transformers_weights names ", quote(configured), ", so the variant ", quote(variant),
           " cannot be chosen");
  }

  const auto usual = [&](bool packed) {
    const WeightNames kind{kUsualStem, packed};
    return first_present(names, {kind.single(), kind.index()});  // In transformers' order.
  };
  const std::string dense = usual(false);
  const std::string packed = usual(true);
  if (!packed.empty()) refuse_second_model(folder, kUsualStem, packed);
  if (!configured.empty()) return find_configured(folder, configured);
  if (dense.empty() && packed.empty()) return find_only_weights(folder, std::move(names));
  return dense.empty() ? packed : dense;
}

void refuse_second_model(const fs::path& folder, const std::string& stem, const fs::path& packed) {
  const WeightNames dense{stem, false};
  for (const std::string& name : {dense.single(), dense.index()}) {
    if (!fs::exists(fs::symlink_status(folder / name))) continue;
    refuse(folder, "it holds two models, ", name, " and ", packed.string(), "; remove one, or name one file");
  }
}

std::string WeightNames::single() const {
  return packed ? concat(kUsualStem, kPackedSuffix) : concat(stem, kDenseSuffix);
}

std::string WeightNames::shard(std::size_t shard, std::size_t count) const {
  return concat(packed ? kUsualStem : stem, '-', std::setfill('0'), std::setw(5), shard + 1, "-of-", std::setw(5),
                count, packed ? kPackedSuffix : kDenseSuffix);
}

std::string WeightNames::index() const {
  return packed ? concat(kUsualStem, kPackedIndexSuffix) : concat(stem, kDenseIndexSuffix);
}

std::string stem_of(std::string_view weights_name) {
  constexpr std::size_t kMaxStemBytes = 200;  // Leaves room for a shard's number in a file name of 255 bytes.
  for (const std::string_view suffix : {kDenseSuffix, kDenseIndexSuffix}) {
    if (!weights_name.ends_with(suffix)) continue;
    std::string stem(weights_name.substr(0, weights_name.size() - suffix.size()));
    const bool plain = !stem.empty() && stem.size() <= kMaxStemBytes && stem == printable(stem) &&
                       stem.find('/') == std::string::npos && !stem.starts_with('.');
    if (plain && !stem.starts_with("model.") && stem != "adapter_model") return stem;
  }
  return kUsualStem;
}

}  // namespace halftile::checkpoint
