// Which tensors of a model are linear weights, and which way round. Neither a name nor a shape alone can tell.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>

namespace halftile::checkpoint {

enum class Role : std::uint8_t {
  other,              ///< Embeddings, heads, norms, biases, routers, and all of an unknown model.
  linear,             ///< out x in
  transposed_linear,  ///< in x out
};

/// What a config says of a model's architecture.
class Model {
 public:
  Model() = default;
  explicit Model(std::string type) : type_(std::move(type)) {}

  /// A config within the config, such as an encoder-decoder's "decoder".
  void add_submodel(std::string_view config_key, std::string_view type);

  /// The config's model_type; empty if it has none.
  [[nodiscard]] const std::string& type() const { return type_; }
  /// Whether the linear layers of the model, or of a submodel, are known.
  [[nodiscard]] bool is_known() const;
  [[nodiscard]] Role role_of(std::string_view tensor_name) const;

 private:
  std::string type_;
  /// The known ones' types, by the names that their modules may have.
  std::map<std::string, std::string, std::less<>> submodels_;
};

}  // namespace halftile::checkpoint
