#include "text.hpp"

#include <algorithm>

#include "fail.hpp"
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
  std::string text;
  for (const std::int64_t size : shape) text += concat(text.empty() ? "" : "x", size);
  return shape.empty() ? "scalar" : text;
}

std::string list_text(std::span<const std::string> names) {
  const std::size_t shown = names.size() <= 5 ? names.size() : 4;
  std::string text;
  for (const std::string& name : names.first(shown)) text += (text.empty() ? "" : ", ") + printable(name);
  return shown == names.size() ? text : concat(text, " and ", names.size() - shown, " more");
}

std::string printable(std::string_view name) {
  std::string text(name);
  std::replace_if(
      text.begin(), text.end(), [](unsigned char c) { return c < ' '; }, '?');
  return text;
}

}  // namespace halftile::cli
