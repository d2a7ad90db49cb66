// A model folder's config.json.
#pragma once

#include <optional>
#include <string>

#include <halftile/dtype.hpp>

#include "checkpoint/file.hpp"
#include "checkpoint/models.hpp"
#include "checkpoint/schemes.hpp"

namespace halftile::checkpoint {

constexpr const char* kConfigName = "config.json";
/// Where GPTQ's and AWQ's tools repeat the quantization_config. Older GPTQ folders have it only there.
constexpr const char* kGptqConfigName = "quantize_config.json";
constexpr const char* kAwqConfigName = "quant_config.json";

struct Config {
  /// Refuses a model that is quantised or compressed in a form that cannot be read.
  static Config read(const fs::path& path);

  /// Takes the schemes from the file of GPTQ's tools, if the folder has one.
  void add_gptq_config();

  /// The config of this model with its floats in `dtype` if given. `packed_weights` names their file or index, and is
  /// empty for a dense model. The members that say how weights are stored are set or removed; the rest stay as typed.
  [[nodiscard]] std::string text_for(const std::string& packed_weights, std::optional<DType> dtype) const;

  fs::path path;
  std::string text;
  Model model;
  /// The file that transformers_weights names in place of model.safetensors; empty if there is none.
  std::string weights_name;
  bool declares_bitmask = false;
  Schemes schemes{};
  /// The type of the model's floats.
  std::optional<DType> dtype{};
};

}  // namespace halftile::checkpoint
