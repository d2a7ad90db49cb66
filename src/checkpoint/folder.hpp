// The names in a model folder: which files are the weights, and what new ones are called.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "checkpoint/file.hpp"

namespace halftile::checkpoint {

constexpr const char* kUsualStem = "model";
constexpr std::string_view kDenseSuffix = ".safetensors";
constexpr std::string_view kDenseIndexSuffix = ".safetensors.index.json";
// Other loaders search for the suffixes above, and would fill each packed layer at random.
constexpr std::string_view kPackedSuffix = ".halftile";
constexpr std::string_view kPackedIndexSuffix = ".halftile.json";
/// The metadata key under which packed weights remember a stem other than "model", such as diffusers' own.
constexpr const char* kStemKey = "halftile.stem";

/// PEFT's files. transformers applies the adapter of any folder that has this config.
constexpr const char* kAdapterConfigName = "adapter_config.json";
constexpr const char* kAdapterWeightNames[] = {"adapter_model.safetensors", "adapter_model.bin"};

/// An output is built in a folder whose name starts so. While it replaces files, they wait in this subfolder.
constexpr std::string_view kPartialPrefix = ".halftile-partial-";
constexpr const char* kReplacedFolder = "replaced";

/// The name of a folder's weights, or of their index, which ends in ".json". `configured` is the config's
/// transformers_weights. It and `variant` may be empty.
fs::path find_weights(const fs::path& folder, const std::string& configured, const std::string& variant);

/// Refuses a folder that has dense weights of this stem beside the `packed` ones. A later save into a compressed folder
/// leaves both, and nothing says which is the newer.
void refuse_second_model(const fs::path& folder, const std::string& stem, const fs::path& packed);

/// What the weights of an output are called.
struct WeightNames {
  /// Of dense weights only: packed ones are always "model".
  std::string stem;
  bool packed;

  [[nodiscard]] std::string single() const;
  /// `shard` counts from 0.
  [[nodiscard]] std::string shard(std::size_t shard, std::size_t count) const;
  [[nodiscard]] std::string index() const;
};

/// "diffusion_pytorch_model" of diffusion_pytorch_model.safetensors or its index. "model" for transformers' names, with
/// or without a variant, and for anything that is not a plain file name.
std::string stem_of(std::string_view weights_name);

}  // namespace halftile::checkpoint
