// What a quantization_config says of each layer, whichever tool wrote it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include <halftile/checkpoint.hpp>

#include "checkpoint/json.hpp"

namespace halftile::checkpoint {

/// How each refusal of a quantised model ends.
constexpr const char* kUseUnquantised = "use the unquantised model that it was made from";

enum class Method : std::uint8_t { compressed_tensors, fp8, gptq, awq };

/// The first GPTQ format stores each zero point less one, and its writers differ where that is below zero.
enum class Decrement : std::uint8_t {
  none,
  each_field,  ///< AutoGPTQ: the field wraps around.
  whole_word,  ///< GPTQModel: the field borrows from the next.
};

struct Scheme {
  Method method = Method::compressed_tensors;
  /// Only the tensors tell the type of the scales.
  QuantizedFormat weights{};
  /// A static scale is 1 here, as each layer stores its own.
  std::optional<InputQuantization> inputs{};
  Decrement decrement = Decrement::none;

  friend bool operator==(const Scheme&, const Scheme&) = default;
};

class Schemes {
 public:
  /// Adds those of a quantization_config, and refuses by name what we cannot run.
  void add(const Json& config, const fs::path& source);

  [[nodiscard]] bool empty() const { return by_target_.empty(); }
  /// A target is the name of a layer or of its class, or "re:" and a pattern.
  [[nodiscard]] const std::map<std::string, Scheme>& by_target() const { return by_target_; }

  /// Of a layer whose tensors show that it is quantised. `steps_left` is for `matches_start`.
  [[nodiscard]] const Scheme& of(const std::string& module, std::int64_t& steps_left, const fs::path& source) const;

 private:
  std::map<std::string, Scheme> by_target_;
  bool all_alike_ = true;
};

/// Why no product takes such inputs with such weights; null if one does.
const char* misfit(const QuantizedFormat& weights, const InputQuantization& inputs);

}  // namespace halftile::checkpoint
