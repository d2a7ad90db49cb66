// A model folder's config.json.
#pragma once

#include <optional>
#include <span>
#include <string>

#include <halftile/checkpoint.hpp>

#include "checkpoint/file.hpp"
#include "checkpoint/models.hpp"

namespace halftile::checkpoint {

constexpr const char* kConfigName = "config.json";

struct Config {
  /// Refuses a model that is quantised, or compressed in a form that cannot be read.
  static Config read(const fs::path& path);

  /// The config of this model once it holds `tensors`, with its floats in `dtype` if given. The sparsity config is
  /// set or removed; every other member stays as it was typed.
  [[nodiscard]] std::string text_for(std::span<const TensorInfo> tensors, std::optional<DType> dtype) const;

  fs::path path;
  std::string text;
  Model model;
  /// The file that transformers_weights names in place of model.safetensors; empty if there is none.
  std::string weights_name;
  bool declares_bitmask = false;
};

}  // namespace halftile::checkpoint
