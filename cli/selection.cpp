#include "selection.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "checkpoint/parts.hpp"
#include "checkpoint/tensor.hpp"

namespace halftile::cli {
namespace {

using checkpoint::quote;
using checkpoint::Reader;
using checkpoint::refuse;
using checkpoint::Role;

/// A pattern may name the tensor or its module.
bool matches(const std::string& pattern, const TensorInfo& tensor) {
  const std::string module(checkpoint::module_of(tensor.name));
  return fnmatch(pattern.c_str(), tensor.name.c_str(), 0) == 0 || fnmatch(pattern.c_str(), module.c_str(), 0) == 0;
}

bool any_matches(const std::vector<std::string>& patterns, const TensorInfo& tensor) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) { return matches(pattern, tensor); });
}

/// A misspelt pattern would silently prune the wrong layers.
void check_patterns(const Reader& input, const char* option, const std::vector<std::string>& patterns) {
  for (const std::string& pattern : patterns) {
    if (std::ranges::any_of(input.tensors(), [&](const TensorInfo& tensor) { return matches(pattern, tensor); })) {
      continue;
    }
    refuse(input.path(), option, " ", quote(pattern),
           " matches no tensor; a pattern must match a whole name, as '*.q_proj' does, and `halftile inspect` lists "
           "the names");
  }
}

[[noreturn]] void ask_for_patterns(const Reader& input) {
  const std::string type = input.model().type();
  refuse(input.path(),
         !input.is_folder()         ? "a file without its model's folder does not say"
         : type.empty()             ? "no config.json with a model_type says"
         : input.model().is_known() ? "no tensor has a usual name for model type " + quote(type) + " to say"
                                    : "model type " + quote(type) + " is unknown, so nothing says",
         " which tensors are linear weights; name them with --include, such as --include '*_proj.weight'");
}

}  // namespace

void Selection::declare(Arguments& arguments) {
  arguments.patterns("--include", include_, "Take these matrices, in place of the model type's linear layers");
  arguments.patterns("--exclude", exclude_, "Leave these alone");
  arguments.patterns("--transposed", transposed_, "These are stored in x out, as in a GPT-2 file without its folder");
}

Role Selection::role_of(const Reader& input, const TensorInfo& tensor) const {
  const bool is_packed = tensor.sparse || tensor.quantized;
  if (!(is_packed || checkpoint::is_float_matrix(tensor)) || any_matches(exclude_, tensor)) return Role::other;
  const Role usual = input.model().role_of(tensor.name);
  if (include_.empty() ? usual == Role::other && !is_packed : !any_matches(include_, tensor)) return Role::other;
  const bool transposed =
      is_packed ? tensor.transposed : usual == Role::transposed_linear || any_matches(transposed_, tensor);
  return transposed ? Role::transposed_linear : Role::linear;
}

std::vector<Role> Selection::roles(const Reader& input) const {
  check_patterns(input, "--include", include_);
  check_patterns(input, "--exclude", exclude_);
  check_patterns(input, "--transposed", transposed_);
  std::vector<Role> roles;
  for (const TensorInfo& tensor : input.tensors()) roles.push_back(role_of(input, tensor));
  if (std::ranges::count(roles, Role::other) == std::ssize(roles)) {
    const bool needs_patterns = exclude_.empty() || !input.model().is_known();
    if (include_.empty() && needs_patterns) ask_for_patterns(input);
    refuse(input.path(), "the patterns leave no matrix of F16, BF16 or F32");
  }
  return roles;
}

}  // namespace halftile::cli
