#include "text.hpp"

#include "checkpoint/file.hpp"
#include "core/fail.hpp"
#include "core/join.hpp"
#include "measure/table.hpp"

namespace halftile::cli {

using detail::concat;

std::string size_text(std::uint64_t bytes) {
  if (bytes < 1000) return concat(bytes, " B");
  double size = static_cast<double>(bytes) / 1000;
  const char* prefix = "kMGT";
  for (; size >= 999.95 && prefix[1] != '\0'; ++prefix) size /= 1000;
  return concat(measure::fixed(size, 1), ' ', *prefix, 'B');
}

std::string count_text(std::size_t count, std::string_view noun) {
  return concat(count, ' ', noun, count == 1 ? "" : "s");
}

std::string shape_text(std::span<const std::int64_t> shape) {
  return shape.empty() ? "scalar" : detail::join(shape, "x");
}

std::string list_text(std::span<const std::string> names) {
  const std::size_t shown = names.size() <= 5 ? names.size() : 4;
  const std::string text = checkpoint::printable(detail::join(names.first(shown)));
  return shown == names.size() ? text : concat(text, " and ", names.size() - shown, " more");
}

}  // namespace halftile::cli
