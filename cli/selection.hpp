#pragma once

#include <string>
#include <vector>

#include "checkpoint/models.hpp"
#include "checkpoint/reader.hpp"
#include "parser.hpp"

namespace halftile::cli {

/// Which weights a command works on: the model type's linear layers, or what the user's patterns say.
class Selection {
 public:
  void declare(Arguments& arguments);

  /// The role of each of the input's tensors; `other` if it is not chosen. A sparse or quantised tensor counts as
  /// linear. Throws if a pattern matches nothing, or nothing is chosen.
  [[nodiscard]] std::vector<checkpoint::Role> roles(const checkpoint::Reader& input) const;

 private:
  [[nodiscard]] checkpoint::Role role_of(const checkpoint::Reader& input, const TensorInfo& tensor) const;

  std::vector<std::string> include_;
  std::vector<std::string> exclude_;
  std::vector<std::string> transposed_;
};

}  // namespace halftile::cli
