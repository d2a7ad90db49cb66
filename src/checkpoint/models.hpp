// Which tensors of a model are linear weights, and which way round. Neither a name nor a shape alone can tell.
#pragma once

#include <cstdint>
#include <string_view>

namespace halftile::checkpoint {

enum class Role : std::uint8_t {
  other,              ///< Embeddings, heads, norms, biases, routers, and all of an unknown model.
  linear,             ///< out x in
  transposed_linear,  ///< in x out
};

/// `model_type` is the config's.
bool is_known_model(std::string_view model_type);

Role role_of(std::string_view model_type, std::string_view tensor_name);

}  // namespace halftile::checkpoint
