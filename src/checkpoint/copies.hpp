// Which files of a model folder hold its weights again, in another format or type.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "checkpoint/file.hpp"

namespace halftile::checkpoint {

/// Goes by the names that exporters give a whole model. Any other file may be another model, so it is not a copy.
struct CopyFinder {
  fs::path folder;
  /// Names that the model goes by besides "model".
  std::vector<std::string> aliases;
  /// A safetensors file that has none of these tensors is not a copy, even if it is named like a variant.
  std::set<std::string> tensor_names;

  /// `name` is a file's, relative to the folder. The usual names of the weights themselves count too.
  [[nodiscard]] bool is_copy(const fs::path& name) const;
};

/// Whether copies are looked for in this subfolder.
bool may_hold_copies(const fs::path& subfolder);

}  // namespace halftile::checkpoint
