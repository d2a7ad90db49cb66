// Tensor names that differ only in the numbers of their blocks.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace halftile::cli {

/// "layers.3.mlp.weight" is the texts "layers." and ".mlp.weight" around the number 3.
struct NumberedName {
  explicit NumberedName(std::string_view name);

  std::vector<std::string> texts{""};
  std::vector<std::uint32_t> numbers;
};

/// Names with the same texts.
class NameGroup {
 public:
  void add(const NumberedName& name);

  /// "layers.{0-2,5}.mlp.weight"
  [[nodiscard]] std::string text() const;

 private:
  std::vector<std::string> texts_;
  std::vector<std::set<std::uint32_t>> numbers_;
};

}  // namespace halftile::cli
